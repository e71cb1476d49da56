"""Regret against greedy ranking and open peers: `make bench-regret`."""
