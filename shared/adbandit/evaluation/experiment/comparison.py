"""Choosing the traffic on which two arms are compared: only what either could have got."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from adbandit.evaluation.report.figures import Period, Traffic

_OWN_SPLIT = 4  # our hash is known to be random, so the caller's choice must say this much more


class Comparison(NamedTuple):
    arm: Traffic
    control: Traffic
    named: bool
    """It rests on requests whose caller named the arm, and not on those that were hashed."""

    @property
    def evidence(self) -> float:
        n, m = self.arm.requests, self.control.requests
        return n * m / max(n + m, 1)


def comparable(periods: Mapping[str, Period], arm: str, control: str) -> Comparison:
    """The two kinds are never pooled: a caller may name the arm for a kind of user."""
    own, other = periods[arm], periods[control]
    hashed = Comparison(_hashed(own), _hashed(other), False)
    named = Comparison(own.named.get(control, Traffic()), other.named.get(arm, Traffic()), True)
    return named if named.evidence > _OWN_SPLIT * hashed.evidence else hashed


def left_out(periods: Mapping[str, Period], arm: str, control: str) -> Iterator[str]:
    """A sentence for each part of the two arms' traffic that their comparison does not use."""
    found = comparable(periods, arm, control)
    reasons: dict[str, list[str]] = {}
    for name, used in ((arm, found.arm), (control, found.control)):
        period = periods[name]
        hashed = _hashed(period).requests
        named = round(period.revenue.base) - hashed - period.mixed
        parts = {"they were counted before named and hashed ones were told apart": period.mixed}
        if found.named:
            parts["the hash chose their arm, and the caller's own split is compared"] = hashed
            reason = "the caller named their arm while the other got none, or changed its shares"
            parts[reason] = named - used.requests
        else:
            parts["the caller named their arm, so the other could not have had them"] = named
        for reason, count in parts.items():
            if count > 0:
                reasons.setdefault(reason, []).append(f"{count:,} requests of {name}")
    for reason, counts in reasons.items():
        yield f"Left out of {arm} against {control}: {' and '.join(counts)}, as {reason}."


def _hashed(period: Period) -> Traffic:
    if period.hashed is not None:
        return period.hashed
    # An older trainer gives only totals.
    requests = round(period.revenue.base)
    return Traffic() if period.assigned else period.model_copy(update={"requests": requests})
