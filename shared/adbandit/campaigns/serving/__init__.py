"""What a ranker does for the ads of campaigns: bids, allowances, caps and tokens."""
