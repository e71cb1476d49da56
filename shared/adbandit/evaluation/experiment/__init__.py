"""A/B tests: the sums of each arm, and the comparison of arms."""
