"""Turning a request into a slate, in NumPy.

Most compiled loops here fill arrays that they are given. To return a new one takes a loop five
times as long as NumPy takes to make it, and a request would do that thirty times.
"""

from adbandit.ranking.ranker import Ranked, Ranker

__all__ = ["Ranked", "Ranker"]
