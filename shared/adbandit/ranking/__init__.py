"""Turning a request into a slate, in NumPy."""

from adbandit.ranking.ranker import Ranked, Ranker

__all__ = ["Ranked", "Ranker"]
