"""The A/B result and the models' health: one `Report`, shown as text, JSON or HTML."""

from adbandit.report.model import ArmReport, Report

__all__ = ["ArmReport", "Report"]
