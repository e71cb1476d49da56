"""The trainer service: the log and the registry around `adbandit.learning.Learner`."""
