"""The click window: the recent events of the log, kept so that feedback finds its impression."""
