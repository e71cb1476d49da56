"""From budgets and spend to a plan for the rankers (docs/pacing.md)."""
