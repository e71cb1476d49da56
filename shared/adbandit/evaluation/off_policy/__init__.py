"""Estimates of how a policy would have done, from the traffic of another."""
