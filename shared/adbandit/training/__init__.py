"""From `Outcomes` to published models. `pipeline.Pipeline` runs it all for one arm."""
