"""Whether the model gets better with traffic: `python -m benchmarks.learning --help`."""
