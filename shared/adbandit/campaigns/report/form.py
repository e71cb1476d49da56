"""The form for a campaign: its fields as text, and what was typed as a campaign."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from adbandit.campaigns.accounts import Accounts
from adbandit.campaigns.schema import CampaignFields, CampaignReport
from adbandit.core.errors import InvalidRequest
from adbandit.core.wire.problems import problem, validate

_TYPED = TypeAdapter(dict[str, str | bool])
_NUMBERS = {"bid", "target_roas", "daily_budget", "total_budget", "cap.impressions"}
_LISTS = ("products", "keywords")
_NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)")
_OF_TWO_FIELDS = {"missing": "bid", "value": "bid_per"}  # the input at which such a rule is shown
_MESSAGES = {
    "float_type": "Write a number such as 1200.50, with no comma or currency sign",
    "int_type": "Write a whole number",
}


def texts(fields: CampaignFields | None) -> dict[str, Any]:
    """What each input holds at first."""
    values = dict(fields or CampaignFields.model_construct(advertiser=""))
    cap = fields and fields.cap
    values |= {name: "\n".join(values[name] or ()) for name in _LISTS}
    values["cap.impressions"] = cap and cap.impressions
    values["cap.per"] = cap and (cap.per if isinstance(cap.per, str) else f"{_plain(cap.per)}s")
    return {
        name: "" if value is None else _plain(value) if name in _NUMBERS else value
        for name, value in values.items()
    }


def create(accounts: Accounts, body: bytes) -> CampaignReport:
    """`body` has the inputs by name, as JSON. An id that is taken is refused."""
    typed = validate(_TYPED, body)
    with _at_the_inputs():
        if not (id := str(typed.pop("id", "")).strip()):
            raise InvalidRequest([problem(["id"], "Field required", "missing")])
        return accounts.put(id, _edited({}, typed), replace=False)


def change(accounts: Accounts, id: str, body: bytes) -> CampaignReport:
    """`body` has only the inputs that were changed, so that others' changes stay."""
    typed = validate(_TYPED, body)
    with _at_the_inputs():
        return accounts.change(id, lambda fields: _edited(fields, typed))


def _edited(fields: Mapping[str, Any], typed: Mapping[str, str | bool]) -> dict[str, Any]:
    edited, cap = dict(fields), dict(fields.get("cap") or {})
    if _NUMBER.fullmatch(str(typed.get("cap.per", "")).strip()):  # 1 would be one second
        raise InvalidRequest([problem(["cap", "per"], "Add a unit, as in 1d or 30m", "duration")])
    for name, given in typed.items():
        part, key = (cap, name[4:]) if name.startswith("cap.") else (edited, name)
        if (value := given.strip() if isinstance(given, str) else given) == "":
            part.pop(key, None)
        elif name in _LISTS:
            part[key] = [line.strip() for line in str(value).split("\n") if line.strip()]
        else:
            part[key] = (
                float(value) if name in _NUMBERS and _NUMBER.fullmatch(str(value)) else value
            )
    return edited | {"cap": cap or None}


@contextmanager
def _at_the_inputs() -> Iterator[None]:
    try:
        yield
    except InvalidRequest as error:
        found = []
        for one in error.problems:
            name = ".".join(map(str, one["loc"][1:3])) or _OF_TWO_FIELDS.get(one["type"], "")
            message = _MESSAGES.get(one["type"], one["msg"])
            if isinstance(index := one["loc"][-1], int):  # in one of the lists
                name, message = str(one["loc"][1]), f"Entry {index + 1}: {message}"
            found.append(problem([name], message, one["type"]))
        raise InvalidRequest(found) from None


def _plain(number: float) -> str:
    return f"{Decimal(repr(number)).normalize():f}"
