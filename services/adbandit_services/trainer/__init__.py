"""The trainer service: it feeds the log to each arm's `Pipeline`, and publishes the models."""
