"""Matching purchases with clicks, which they may follow by days."""
