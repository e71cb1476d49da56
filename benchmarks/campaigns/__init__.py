"""Pacing, bills and their cost, on simulated weeks."""
