"""From the event log to charges and credits (docs/billing.md)."""
