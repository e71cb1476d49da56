"""Sponsored listings: the catalogue, choosing candidates from it, and Topsort's protocol."""
