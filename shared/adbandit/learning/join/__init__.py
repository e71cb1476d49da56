"""Joining feedback to the decisions it belongs to."""

from adbandit.learning.join.changes import Change, Impression
from adbandit.learning.join.join import Join

__all__ = ["Change", "Impression", "Join"]
