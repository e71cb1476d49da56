"""Teaching a model from a `ClickLog`: which rows are new to it, and whether it came out sound."""

from adbandit.training.warm_start.run import TrainingPlan, check_log, learn_log

__all__ = ["TrainingPlan", "check_log", "learn_log"]
