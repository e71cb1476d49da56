"""Conversions, the bound on one user, retractions, and the world `marketplace`."""
