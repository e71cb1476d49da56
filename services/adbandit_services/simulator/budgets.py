"""A world's campaigns on a running service: their budgets for this run, and how they fared."""

import time
from datetime import UTC, datetime
from typing import Any

from rich import box
from rich.console import Console

from adbandit.campaigns.days import DAY
from adbandit.client.clients import Client
from adbandit.core.errors import NotFound
from adbandit.evaluation.report.terminal import as_rich
from adbandit.evaluation.report.wording import TextTable

_SHOWN = 10
_BILLING_SECONDS = 2.0


class LiveCampaigns:
    """The service's days are real ones, whatever the `speed` of the world.

    So in a run of less than a day, a daily budget becomes a total one that ends with the run.
    """

    def __init__(self, client: Client, speed: float, seconds: float) -> None:
        self._client, self._speed, self._seconds = client, speed, seconds
        self._before: dict[str, dict[str, Any]] = {}
        self._budgets: dict[str, float] = {}

    def put(self, name: str, fields: dict[str, Any]) -> None:
        try:
            before = self._client.campaign(name)
        except NotFound:
            before = {"spend_total": 0.0, "clicks": 0}
        if daily := fields.get("daily_budget"):
            fields = fields | {"daily_budget": round(daily * self._speed, 6)}
            if self._seconds < DAY:
                self._budgets[name] = round(fields.pop("daily_budget") * self._seconds / DAY, 2)
                end = datetime.fromtimestamp(time.time() + self._seconds, UTC)
                total = before["spend_total"] + self._budgets[name]
                fields |= {"total_budget": total, "end": end.isoformat()}
        self._before[name] = before
        self._client.put_campaign(name, fields)

    def tell(self) -> None:
        """Print what the campaigns with the largest budgets were billed, and the sums of all."""
        if not self._budgets:
            return
        time.sleep(_BILLING_SECONDS)
        found: list[tuple[str, float, float, int]] = []
        for name, budget in sorted(self._budgets.items(), key=lambda item: -item[1]):
            now, before = self._client.campaign(name), self._before[name]
            spend, clicks = (now[key] - before[key] for key in ("spend_total", "clicks"))
            found.append((name, budget, spend, clicks))
        _, budgets, spends, counts = zip(*found, strict=True)
        total = f"all {len(found)}", sum(budgets), sum(spends), sum(counts)
        rows = [
            [name, f"{budget:,.2f}", f"{spend:,.2f}", f"{spend / (budget or 1):.0%}", f"{clicks:,}"]
            for name, budget, spend, clicks in [*found[:_SHOWN], total]
        ]
        table = TextTable(["Campaign", "Budget", "Billed", "Spent", "Clicks"], rows)
        Console(markup=False, highlight=False, emoji=False).print(as_rich(table, box.SIMPLE))
