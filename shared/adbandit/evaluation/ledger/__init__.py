"""Adding up `Outcomes` into an arm's A/B figures."""

from adbandit.evaluation.ledger.ledger import Ledger

__all__ = ["Ledger"]
