"""From `Outcomes` to figures: A/B tests, ad stats, off-policy estimates and the publish check."""
