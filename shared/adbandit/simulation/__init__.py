"""Worlds that know the true click probabilities, and agents that are played against them."""
