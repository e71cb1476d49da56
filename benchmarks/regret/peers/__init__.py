"""Open contextual bandits, behind the simulator's agent protocol."""
