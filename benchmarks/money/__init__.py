"""Conversions, the contribution cap, retractions, and the world `marketplace`."""
