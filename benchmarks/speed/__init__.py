"""What a request and an impression cost, against baselines in the same run: `make bench`."""
