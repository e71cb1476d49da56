"""The A/B result and the models' health: one `Report`, shown as text, JSON or HTML."""

from adbandit.evaluation.report.model import ArmReport, Report

__all__ = ["ArmReport", "Report"]
