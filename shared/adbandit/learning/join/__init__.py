"""Joining feedback to the decisions it belongs to."""

from adbandit.learning.join.join import Change, Impression, Join

__all__ = ["Change", "Impression", "Join"]
