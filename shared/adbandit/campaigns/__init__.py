"""Campaigns: their budgets and bills, and the pacing of their bids (docs/campaigns.md)."""
