"""The biller as a process: it reads the log, posts charges, and publishes the plan."""
