"""What rankers and trainers share: how features are encoded, and a published model."""
