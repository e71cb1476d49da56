"""Statistics: the quality of predictions, off-policy estimates and A/B tests."""
