"""Which column is the label, the ad, the position; which are features, and which are none."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from adbandit.config.text import fold
from adbandit.files.cells import Shape
from adbandit.files.labels import LABEL_NAMES, label_likeness
from adbandit.files.options import FileOptions
from adbandit.files.profile import Profile
from adbandit.files.source import FileError
from adbandit.files.table import Table

AD_ID_NAMES = ("ad_id", "adid", "item_id", "itemid", "creative_id", "ad")
_PROPENSITY_NAMES = ("propensity", "propensity_score", "pscore")
_NO_FEATURES = {
    r"unnamed:_0(\.\d)?|__index_level_\d+__|index": "a row index",
    r"(request|impression|event|row)_?id": "an id of the row",
    r"timestamp|ts|datetime|event_time|created_at": "a time",
    r"bid": "a bid is no feature in a request",
}


class Role(NamedTuple):
    """How one column is read, for telling the user."""

    column: str
    role: str
    """label, ad id, position, propensity, context, ad feature, extra or ignored."""
    detail: str
    """A feature's kind, or why the column is ignored."""


@dataclass
class Roles:
    label: Profile
    ad_id: Profile | None
    position: Profile | None
    propensity: Profile | None
    extra: dict[str, Profile]
    context: dict[str, Profile] = field(default_factory=dict)
    """By the name that the feature has in a request, as is `ad`."""
    ad: dict[str, Profile] = field(default_factory=dict)
    told: list[Role] = field(default_factory=list)


def feature_name(column: Profile) -> str:
    return re.sub(r"(?i)^(context|features)\.", "", column.name)


def settle_kinds(table: Table, options: FileOptions) -> None:
    """Decide each column's kind, given the names that are said to be categorical."""
    known = {fold(name) for name in options.known_categorical}
    coded = [column for column in table.columns.values() if fold(feature_name(column)) in known]
    table.settle(coded + [column for name in options.categorical if (column := table.get(name))])


def assign_roles(table: Table, options: FileOptions) -> Roles:
    ignored = [column for name in options.ignore if (column := table.get(name))]
    of_ad = [column for name in options.ad_features if (column := table.get(name))]
    given = {
        role: table.find(name, f"--{role.replace(' ', '-')}")
        for role, name in [
            ("label", options.label),
            ("ad id", options.ad_id),
            ("position", options.position),
            ("propensity", options.propensity),
        ]
        if name is not None
    }
    _check_distinct([*given.items(), *(("ignored", column) for column in ignored)])
    if given.get("label") in of_ad:
        raise FileError(f"the label {given['label'].name!r} cannot be an ad feature too")
    free = [c for c in table.columns.values() if c not in (*ignored, *of_ad, *given.values())]
    roles = Roles(
        label=given.get("label") or _named(free, LABEL_NAMES) or _guess_label(table, free),
        ad_id=given.get("ad id") or _named(free, AD_ID_NAMES),
        position=given.get("position") or _named(list(filter(_may_be_slots, free)), ["position"]),
        propensity=given.get("propensity") or _named(free, _PROPENSITY_NAMES),
        extra={name: table.find(name, "--target") for name in options.extra},
    )
    for role, column in [("label", roles.label), ("ad id", roles.ad_id)]:
        if column and (seen := column.seen(Shape.LIST)) and column.kind == "set":
            raise FileError(f"{seen.place}: the {role} is a list; give each impression its own row")
    _assign_features(roles, table, ignored, of_ad)
    return roles


def _may_be_slots(column: Profile) -> bool:
    """Warehouses export whole numbers to JSON as strings."""
    quoted = column.count(Shape.QUOTED) == column.shapes.total()
    return quoted or (column.kind == "number" and not column.count(Shape.POINT))


def _check_distinct(given: Sequence[tuple[str, Profile]]) -> None:
    first: dict[Profile, str] = {}
    for role, column in given:
        if first.setdefault(column, role) != role:
            raise FileError(f"column {column.name!r} cannot be both {first[column]} and {role}")


def _named(columns: Sequence[Profile], names: Sequence[str]) -> Profile | None:
    by_name = {fold(column.name): column for column in columns}
    return next((by_name[name] for name in names if name in by_name), None)


def _guess_label(table: Table, free: Sequence[Profile]) -> Profile:
    filled = [column for column in table.columns.values() if column.kind != "empty"]
    filled = [column for column in filled if why_no_feature(column) != "a row index"]
    ends = {column: label_likeness(column) for column in filled[:1] + filled[-1:] if column in free}
    best = [column for column, likeness in ends.items() if likeness == max(ends.values()) > 0]
    if len(best) != 1:
        raise FileError(f"say which column is the label with --label; {table.listing()}")
    table.warnings.append(f"column {best[0].name!r} is taken as the label; --label says otherwise")
    return best[0]


def why_no_feature(column: Profile) -> str | None:
    if column.kind in ("time", "empty"):
        return "a time" if column.kind == "time" else "empty"
    name = fold(column.name)
    return next((why for names, why in _NO_FEATURES.items() if re.fullmatch(names, name)), None)


def _assign_features(
    roles: Roles, table: Table, ignored: Sequence[Profile], of_ad: Sequence[Profile]
) -> None:
    special = dict.fromkeys(roles.extra.values(), "extra") | {
        roles.label: "label",
        roles.ad_id: "ad id",
        roles.position: "position",
        roles.propensity: "propensity",
    }
    nested = any(key.startswith("context.") for key in table.columns)
    nested |= {"context", "features"} <= {key.partition(".")[0] for key in table.columns}
    for key, column in table.columns.items():
        if column in special:
            role = Role(column.name, special[column], "")
        elif column in ignored:
            role = Role(column.name, "ignored", "as asked")
        elif column in of_ad or key.startswith("features."):
            role = Role(column.name, "ad feature", column.kind)
            roles.ad[feature_name(column)] = column
        elif nested and not key.startswith("context."):
            role = Role(column.name, "ignored", "outside `context` and `features`")
        elif not nested and (why := why_no_feature(column)):
            role = Role(column.name, "ignored", why)
        else:
            role = Role(column.name, "context", column.kind)
            roles.context[feature_name(column)] = column
        roles.told.append(role)
