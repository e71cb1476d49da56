"""Which column is the label, the ad, the time; which are features, and which are none."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from adbandit.config.text import fold
from adbandit.files.cells import NUMBERS, Shape
from adbandit.files.labels import LABEL_NAMES, is_usual, label_likeness
from adbandit.files.options import FileOptions
from adbandit.files.profile import Profile
from adbandit.files.source import FileError
from adbandit.files.table import Table

# Each name is a pattern, and the first that a column has wins.
AD_NAMES = (
    *("ad_?id", "item_?id", "creative_?id", "ad"),
    *(f"{word}_?(id|key)" for word in ("ad", "advert(isement)?", "banner", "listing", "offer")),
    *(f"{word}_?(id|key)" for word in ("promo(tion)?", "product", "article", "variant")),
    "(banner|creative|advert)(_?name)?|ad_?name",
)
ID_NAMES = ("imp(ression)?_?id", "req(uest)?_?id", "(auction|page_?view|display|bid)_?id")
CLICK_EVENTS = r"(ad_?)?click(ed|s)?"
SHOWN_EVENTS = r"(ad_?)?(imp|impression|view|show|display|serve)(s|d|n|ed)?"
_EVENT_NAMES = ("event(_?(type|name|kind))?", "type", "action")
_COUNT_NAMES = (r"(n_|num_|total_)?(impression|impr?|view|show|display)s?(_count)?\.?",)
_CLICKS_NAMES = ("(n_|num_|total_)clicks|click_count",)
_PROPENSITY_NAMES = ("propensity", "propensity_score", "pscore")
_TIME_NAMES = (
    r"(event|impression|request|shown?|served?)_?(time(stamp)?|at|ts)",
    *("timestamp", "ts", "date_?time", "time", "created_at", "hour", "date", "dt", "day"),
)
_NO_FEATURES = {
    r"unnamed:_0(\.\d)?|__index_level_\d+__|index": "a row index",
    r"(request|impression|event|row)_?id": "an id of the row",
    r"timestamp|ts|datetime|event_time|created_at": "a time",
    r"bid": "a bid is no feature in a request",
}
_RATIOS = r"(.*[\W_])?(ctr|click_?(through_)?rate|cp[cma]|cvr|roas)([\W_].*)?"
_RESULTS = f"{_RATIOS}|cost|spend|revenue|conversions"
_FIRST_DATE = 19_000_101


class Role(NamedTuple):
    """How one column is read, for telling the user."""

    column: str
    role: str
    detail: str
    """A feature's kind, or why the column is ignored."""


@dataclass
class Roles:
    special: dict[str, Profile]
    """By role: label, ad id, request id, time, impressions, event, position, propensity, extra."""
    context: list[Profile] = field(default_factory=list)
    ad: list[Profile] = field(default_factory=list)
    ignored: dict[Profile, str] = field(default_factory=dict)

    def told(self, table: Table) -> list[Role]:
        told = {column: ("ignored", why) for column, why in self.ignored.items()}
        told |= {column: ("context", column.kind) for column in self.context}
        told |= {column: ("ad feature", column.kind) for column in self.ad}
        told |= {column: (role, "") for role, column in reversed(self.special.items())}
        return [Role(column.name, *told[column]) for column in table.columns.values()]


def assign_roles(table: Table, options: FileOptions) -> Roles:
    ignored = [column for name in options.ignore if (column := table.get(name))]
    of_ad = [column for name in options.ad_features if (column := table.get(name))]
    flags = ("label", "ad id", "position", "propensity", "time", "impressions", "event")
    special = {
        role: table.find(name, f"--{role.replace(' ', '-')}")
        for role in flags
        if (name := getattr(options, role.replace(" ", "_"))) is not None
    }
    _check_distinct([*special.items(), *(("ignored", column) for column in ignored)])
    if special.get("label") in of_ad:
        raise FileError(f"the label {special['label'].name!r} cannot be an ad feature too")
    free = [c for c in table.columns.values() if c not in (*ignored, *of_ad, *special.values())]
    _find_outcome(special, table, free, options)
    found = {
        "ad id": named(free, AD_NAMES),
        "request id": named([*free, *ignored], ID_NAMES),
        "position": named(list(filter(_may_be_slots, free)), ["position"]),
        "propensity": named(free, _PROPENSITY_NAMES),
        "time": _find_time(free),
    }
    roles = Roles({role: one for role, one in found.items() if one} | special)
    if options.extra:
        roles.special["extra"] = table.find(options.extra[0], "--target")
    for role in ("label", "ad id"):
        if (
            (one := roles.special.get(role))
            and one.kind == "set"
            and (seen := one.seen(Shape.LIST))
        ):
            raise FileError(f"{seen.place}: the {role} is a list; give each impression its own row")
    known = set(map(fold, options.known_ad_features))
    of_ad += [c for c in free if fold(c.feature) in known and c.name == c.feature]
    _assign_features(roles, table, ignored, of_ad)
    return roles


def named(columns: Sequence[Profile], names: Sequence[str]) -> Profile | None:
    found = (c for name in names for c in columns if re.fullmatch(name, fold(c.name)))
    return next(found, None)


def find_events(columns: Sequence[Profile]) -> Profile | None:
    """A column that says of each row whether it is an impression or a click."""
    for column in filter(None, (named(columns, [name]) for name in _EVENT_NAMES)):
        if any(re.fullmatch(CLICK_EVENTS, fold(cell)) for cell in column.values):
            return column
    return None


def why_no_feature(column: Profile) -> str | None:
    if column.kind in ("time", "empty"):
        return "a time" if column.kind == "time" else "empty"
    name = fold(column.name)
    return next((why for names, why in _NO_FEATURES.items() if re.fullmatch(names, name)), None)


def _find_outcome(
    special: dict[str, Profile], table: Table, free: list[Profile], options: FileOptions
) -> None:
    """Clicks come from a label, from counts, from rows of events, or from a second file."""
    forms = {"--label": options.label, "--event": options.event, "--clicks": options.clicks}
    if options.impressions and not options.label:
        forms["--impressions"] = options.impressions
    if len(given := [flag for flag, value in forms.items() if value]) > 1:
        raise FileError(f"{given[0]} and {given[1]} both say where the clicks are; give one")
    if options.event:
        return
    label = special.get("label") or named(free, [*LABEL_NAMES, *_CLICKS_NAMES])
    if options.clicks:
        if label and label_likeness(label) == 2:
            cause = f"{table.path} has the label {label.name!r} already"
            raise FileError(f"--clicks: {cause}; leave out the flag, or add --ignore {label.name}")
        return
    if not options.label and not options.impressions and (events := find_events(free)):
        shown = any(re.fullmatch(SHOWN_EVENTS, fold(cell)) for cell in events.values)
        if shown and not (label and label_likeness(label) == 2):
            special["event"] = events
            return
    special["label"] = label = label or _guess_label(table, free)
    counts = named([c for c in free if c.count(*NUMBERS, Shape.QUOTED)], _COUNT_NAMES)
    counted = re.search("clicks|count", fold(label.name)) or (
        label.count(*NUMBERS) and not all(is_usual(cell) or not cell for cell in label.values)
    )
    if counts and counted:
        special.setdefault("impressions", counts)
    elif "impressions" not in special and (weight := counts or named(free, ["count|weight|n"])):
        table.warnings.append(
            f"column {weight.name!r} is a feature here; if a row stands for that many "
            "impressions, make the label their clicks and add --impressions " + weight.name
        )


def _find_time(free: Sequence[Profile]) -> Profile | None:
    """Not one that most rows lack, such as that of the click."""

    def is_time(column: Profile) -> bool:
        if column.count(Shape.MISSING, Shape.BLANK) > 0.01 * column.shapes.total():
            return False
        if column.kind == "time" or why_no_feature(column) == "a time":
            return column.name == column.feature
        digits = [cell.partition(".")[0] for cell in column.values if cell]
        return bool(digits) and all(one.isdecimal() and int(one) > _FIRST_DATE for one in digits)

    times = list(filter(is_time, free))
    of_users = r".*(birth|dob|sign|regist|join|first|last|start|end|expir|updat|click|conver).*"
    others = [c for c in times if c.kind == "time" and not re.fullmatch(of_users, fold(c.name))]
    return named(times, _TIME_NAMES) or next(iter(others), None)


def _may_be_slots(column: Profile) -> bool:
    """Warehouses export whole numbers to JSON as strings."""
    quoted = column.count(Shape.QUOTED) == column.shapes.total()
    return quoted or (column.kind == "number" and not column.count(Shape.POINT))


def _check_distinct(given: Sequence[tuple[str, Profile]]) -> None:
    first: dict[Profile, str] = {}
    for role, column in given:
        if first.setdefault(column, role) != role:
            raise FileError(f"column {column.name!r} cannot be both {first[column]} and {role}")


def _guess_label(table: Table, free: Sequence[Profile]) -> Profile:
    filled = [column for column in table.columns.values() if column.kind != "empty"]
    filled = [column for column in filled if why_no_feature(column) != "a row index"]
    ends = {column: label_likeness(column) for column in filled[:1] + filled[-1:] if column in free}
    best = [column for column, likeness in ends.items() if likeness == max(ends.values()) > 0]
    # Beside a request id, two words such as ios and android are a feature of unlabelled rows.
    if len(best) != 1 or (ends[best[0]] == 1 and named(free, ID_NAMES)):
        flags = "--label, or name a file of clicks with --clicks"
        raise FileError(f"say which column is the label with {flags}; {table.listing()}")
    table.warnings.append(f"column {best[0].name!r} is taken as the label; --label says otherwise")
    return best[0]


def _assign_features(
    roles: Roles, table: Table, ignored: Sequence[Profile], of_ad: Sequence[Profile]
) -> None:
    nested = table.ours or any(key.startswith("context.") for key in table.columns)
    nested |= {"context", "features"} <= {key.partition(".")[0] for key in table.columns}
    for key, column in table.columns.items():
        if column in roles.special.values():
            continue
        if column in ignored:
            roles.ignored[column] = "as asked"
        elif column in of_ad or key.startswith("features."):
            roles.ad.append(column)
        elif nested and not key.startswith("context."):
            roles.ignored[column] = "outside `context` and `features`"
        elif not nested and (why := why_no_feature(column)):
            roles.ignored[column] = why
        elif "impressions" in roles.special and re.fullmatch(_RESULTS, key):
            roles.ignored[column] = "a result of the impressions"
        else:
            roles.context.append(column)
