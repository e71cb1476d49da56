"""Giving each column its role: the label, the ad id, the time, a feature, or ignored."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from adbandit.core.config.text import fold
from adbandit.datasets.cells import NUMBERS, Shape
from adbandit.datasets.labels import CLICKS_NAMES, FLAG_NAMES, LABEL_NAMES, is_flag, label_likeness
from adbandit.datasets.options import FileOptions
from adbandit.datasets.profile import Profile
from adbandit.datasets.reports import is_count_of_clicks, named_results
from adbandit.datasets.source import FileError
from adbandit.datasets.table import FileTable

# Each name is a pattern, and the first that a column has wins.
AD_NAMES = (
    r"(.*\.ad\.|ad_?)id",
    "(promoted|sponsored|advertised)_?((ad|item|product|listing|offer)_?)?(id|sku|asin)",
    *("item_?id", "creative_?id", "ad"),
    *(f"{word}_?(id|key)" for word in ("ad", "advert(isement)?", "banner", "listing", "offer")),
    "promo(tion)?_?(id|key)",
    "(banner|creative|advert)(_?name)?|ad_?name",
    # These may as well be the page that the ad is on.
    *(f"{word}_?(id|key)" for word in ("product", "article", "variant")),
)
ID_NAMES = ("imp(ression)?_?id", "req(uest)?_?id", "(auction|page_?view|display|bid)_?id")
CLICK_EVENTS = r"(ad_?)?click(ed|s)?"
SHOWN_EVENTS = r"(ad_?)?(imp|impression|view|show|display|serve)(s|d|n|ed)?"
_EVENT_NAMES = ("event(_?(type|name|kind))?", "type", "action")
_COUNT_NAMES = tuple(
    rf"((n|num|total|ad|sum|gross|paid)_|metrics\.)?({word})s?"
    r"(_\(?(count|cnt|total|sum|served|all)\)?)?\.?"
    for word in ("impres+ion(en|e)?|impr?", "view|show|display")
)
_WEIGHT_NAMES = (
    *_COUNT_NAMES,
    r"(.*_)?imp(r|ression)?s(_.*)?",
    "(row_)?(counts?|cnt)|weight|n|freq",
)
_WRAPPER = r"((event_)?(properties|params)|payload|data)\."  # as analytics services nest an event
_PROPENSITY_NAMES = ("propensity", "propensity_score", "pscore")
_UNIT = "(_?(s|ms|us|ns|sec|millis|micros|utc|unix|epoch))?"
TIME_NAMES = (
    rf"(event|imp(ression)?|request|shown?|served?|view(ed)?)_?(time(stamp)?|at|ts){_UNIT}",
    *(f"((unix|epoch|utc)_?)?{name}{_UNIT}" for name in ("timestamp", "ts", "date_?time", "time")),
    *(f"epoch{_UNIT}", "hour", "((event|impression|report|log)_?)?date", "dt", "day", "logged_at"),
    r"reporting_starts|date_start|segments\.date",
)
_OF_OTHERS = (
    "birth|dob|sign|regist|join|first|last|start|end|expir|updat|click|conver"
    "|creat|publi|modif|launch|install|releas"
)
_NO_FEATURES = {
    r"unnamed:_0(\.\d)?|__index_level_\d+__|index": "a row index",
    r"(request|impression|event|row)_?id": "an id of the row",
    r"timestamp|ts|datetime|event_time|created_at": "a time",
    r"bid": "a bid is no feature in a request",
}
_ROW_IDS = r"_?((record|log|entry|line|transaction)_?)?(id|uuid|guid)"
_PERIODS = ".*(week|month)"
_YEAR_AND_PERIOD = r"(19|20)\d\d\D{0,2}[0-5]\d|[^\W\d]+\.?[- ](19|20)\d\d"
_FIRST_DATE = 19_000_101
_SERIAL_DAYS = range(36_526, 55_000)  # 2000 to 2050, as a spreadsheet counts


class Role(NamedTuple):
    """How one column is read, for telling the user."""

    column: str
    role: str
    detail: str
    """A feature's kind, or why the column is ignored."""


@dataclass
class Roles:
    special: dict[str, Profile]
    """By role, such as label, ad id or time."""
    context: list[Profile] = field(default_factory=list)
    ad: list[Profile] = field(default_factory=list)
    ignored: dict[Profile, str] = field(default_factory=dict)

    def described(self, table: FileTable, first_position: int) -> list[Role]:
        described = {column: ("ignored", why) for column, why in self.ignored.items()}
        described |= {column: ("context", _kind(column)) for column in self.context}
        described |= {column: ("ad feature", _kind(column)) for column in self.ad}
        details = {"position": f"{first_position} is the top slot"}
        described |= {
            c: (role, details.get(role, "")) for role, c in reversed(self.special.items())
        }
        return [Role(column.name, *described[column]) for column in table.columns.values()]


def _kind(column: Profile) -> str:
    fractions = (re.fullmatch(r'\[[^"]*\.\d*[1-9][^"]*', cell) for cell in column.values)
    return "vector" if column.kind == "set" and any(fractions) else column.kind


def assign_roles(table: FileTable, options: FileOptions) -> Roles:
    """The label, the ids and the time. Call `assign_features` once the rows have confirmed them."""
    ignored = [column for name in options.ignore if (column := table.get(name))]
    of_ad = [column for name in options.ad_features if (column := table.get(name))]
    flags = ("label", "ad id", "position", "propensity", "time", "impressions", "event")
    special = {
        role: table.find(name, f"--{role.replace(' ', '-')}")
        for role in flags
        if (name := getattr(options, role.replace(" ", "_"))) is not None
    }
    if options.conversion and (not options.clicks or table.get(options.conversion)):
        special["conversion"] = table.find(options.conversion, "--conversion")
    elif table.is_export and (own := table.get("conversion")) and table.get("conversion_trial"):
        special["conversion"] = own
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
        "time": _find_time(free, gaps=0.5 if "impressions" in special else 0.01),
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
    return roles


def named(columns: Sequence[Profile], names: Sequence[str]) -> Profile | None:
    patterns = [*names, *(f"{_WRAPPER}({name})" for name in names)]
    found = (c for name in patterns for c in columns if re.fullmatch(name, fold(c.name)))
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
    if named([column], TIME_NAMES) and _holds_dates(column):
        return "a time"
    cells = [cell for cell in column.values if cell]
    if named([column], [_PERIODS]) and all(re.fullmatch(_YEAR_AND_PERIOD, one) for one in cells):
        return "a time"  # as a number, its trend would be carried into the future
    name = fold(column.name)
    return next((why for names, why in _NO_FEATURES.items() if re.fullmatch(names, name)), None)


def _find_outcome(
    special: dict[str, Profile], table: FileTable, free: list[Profile], options: FileOptions
) -> None:
    """Clicks come from a label, from counts, from rows of events, or from a second file."""
    forms = {"--label": options.label, "--event": options.event, "--clicks": options.clicks}
    if options.impressions and not options.label:
        forms["--impressions"] = options.impressions
    if len(given := [flag for flag, value in forms.items() if value]) > 1:
        raise FileError(f"{given[0]} and {given[1]} both say where the clicks are; give one")
    if options.event:
        return
    numbers = [column for column in free if column.count(*NUMBERS, Shape.QUOTED)]
    report = special.get("impressions") or named(numbers, _COUNT_NAMES[:1])
    # In a report, `Label` and `Target` are the advertiser's own words.
    own = [c for c in free if report and c.kind in ("category", "empty") and not is_flag(c)]
    likely = [c for c in free if c not in own or "click" in fold(c.name)]
    label = special.get("label") or named(likely, [*LABEL_NAMES, CLICKS_NAMES])
    label = label or named(list(filter(is_flag, free)), [FLAG_NAMES])
    if options.clicks:
        if label and label_likeness(label) == 2:
            cause = f"{table.path} has the label {label.name!r} already"
            raise FileError(f"--clicks: {cause}; leave out the flag, or add --ignore {label.name}")
        return
    events = None if options.label or options.impressions else find_events(free)
    if events and not (label and label_likeness(label) == 2) and _are_events(events, free):
        special["event"] = events
        return
    special["label"] = label = label or _guess_label(table, free, bool(report))
    _check_files_have(label, table)
    counts = named(numbers, _COUNT_NAMES)
    if counts and options.click_value is None and _is_count(label, counts):
        special.setdefault("impressions", counts)


def _are_events(column: Profile, free: Sequence[Profile]) -> bool:
    """Beside a label, a `type` of click or view is how the ad is billed."""
    shown = [fold(cell) for cell in column.values if re.fullmatch(SHOWN_EVENTS, fold(cell))]
    ends = [end for end in (free[0], free[-1]) if label_likeness(end) == 2]
    if ends and fold(column.name) == "type" and not any("imp" in cell for cell in shown):
        return bool(
            shown and named(free, ID_NAMES) and not named(ends, ["outcome|response|result"])
        )
    return bool(shown)


def _is_count(label: Profile, counts: Profile) -> bool:
    by_name = bool(re.search("clicks|count", fold(label.name)) or is_count_of_clicks(label))
    if is_flag(label):  # beside a label, `views` is as likely the item's popularity
        return by_name and bool(named([counts], _COUNT_NAMES[:1]))
    return by_name or bool(label.count(*NUMBERS) and label_likeness(label) != 1)


def _check_files_have(label: Profile, table: FileTable) -> None:
    for source, absent in table.lacking.items():
        # JSON may leave the key out wherever there is no click.
        if label in absent and (source.format != "jsonl" or len(absent) > 1):
            raise FileError(
                f"{source.path} has no column {label.name!r}, the label. Give only the files of "
                "the log; name a file of clicks with --clicks, and one of ads with --ads"
            )


def _holds_dates(column: Profile) -> bool:
    """As text, as digits such as 20260301 or Unix time, or as a spreadsheet's days."""
    if column.count(Shape.TIME) > (column.shapes.total() - column.count(Shape.MISSING)) / 2:
        return True
    cells = [re.split("[.,]", cell)[0] for cell in column.values if cell]
    digits = [cell for cell in cells if cell.isdecimal() and len(cell) < 20]
    if len(digits) <= len(cells) / 2:  # the rest may be a report's totals
        return False
    serial = named([column], ["date|day|date_?time"])
    return all(n > _FIRST_DATE or (serial and n in _SERIAL_DAYS) for n in map(int, digits))


def _find_time(free: Sequence[Profile], gaps: float) -> Profile | None:
    """Not one that more than `gaps` of the rows lack, such as that of the click."""
    filled = [
        column
        for column in free
        if column.count(Shape.MISSING, Shape.BLANK) <= gaps * column.shapes.total()
        and column.name == column.feature
    ]
    dated = list(filter(_holds_dates, filled))
    others = (c for c in dated if c.kind == "time" and not re.search(_OF_OTHERS, fold(c.name)))
    return (
        named(dated, [*TIME_NAMES, "created(_at)?"])
        or named([c for c in filled if why_no_feature(c) == "a time"], [*TIME_NAMES, "created_at"])
        or next(others, None)
    )


def _may_be_slots(column: Profile) -> bool:
    """Warehouses export whole numbers to JSON as strings."""
    quoted = column.count(Shape.QUOTED) == column.shapes.total()
    return quoted or (column.kind == "number" and not column.count(Shape.POINT))


def _check_distinct(given: Sequence[tuple[str, Profile]]) -> None:
    first: dict[Profile, str] = {}
    for role, column in given:
        if first.setdefault(column, role) != role:
            raise FileError(f"column {column.name!r} cannot be both {first[column]} and {role}")


def _guess_label(table: FileTable, free: Sequence[Profile], report: bool) -> Profile:
    filled = [column for column in table.columns.values() if column.kind != "empty"]
    filled = [column for column in filled if why_no_feature(column) != "a row index"]
    outer = [c for c in filled[:1] + filled[-1:] if c in free and not why_no_feature(c)]
    outer = [c for c in outer if not named([c], [*TIME_NAMES, "(day_of_)?week(day)?|month|year"])]
    ends = {c: 2 if "click" in fold(c.name) and is_flag(c) else label_likeness(c) for c in outer}
    counts = list(filter(is_count_of_clicks, free))
    if counts or report:  # two words are then a campaign's status, and 0 or 1 may be a result
        results = named_results(free)
        ends = {c: 2 for c in ends if ends[c] == 2 and (c in counts or c not in results)}
        ends |= dict.fromkeys(counts if report or not ends else (), 2)
    best = [column for column, likeness in ends.items() if likeness == max(ends.values()) > 0]
    # Beside a request id, two words such as ios and android are a feature of unlabelled rows.
    clicks = any(re.fullmatch(CLICK_EVENTS, fold(cell)) for one in best for cell in one.values)
    if len(best) != 1 or (ends[best[0]] == 1 and not clicks and named(free, ID_NAMES)):
        flags = "--label, or name a file of clicks with --clicks"
        hint = f"it may be {' or '.join(repr(one.name) for one in best)}; " * (len(best) > 1)
        raise FileError(f"say which column is the label with {flags}; {hint}{table.listing()}")
    table.warnings.append(f"column {best[0].name!r} is taken as the label; --label says otherwise")
    return best[0]


def assign_features(roles: Roles, table: FileTable, options: FileOptions, of_events: bool) -> None:
    columns, known = list(table.columns.values()), set(map(fold, options.known_ad_features))
    ignored, of_ad, asked = (
        list(map(table.get, names))
        for names in (options.ignore, options.ad_features, options.categorical + options.sets)
    )
    of_ad += [c for c in columns if fold(c.feature) in known and c.name == c.feature]
    markers = [find_events(columns), named(list(filter(is_flag, columns)), _COUNT_NAMES)]
    nested = table.is_export or any(key.startswith("context.") for key in table.columns)
    nested |= {"context", "features"} <= {key.partition(".")[0] for key in table.columns}
    rest = [column for column in columns if column not in (*roles.special.values(), *asked)]
    results = named_results(rest) if "impressions" in roles.special else []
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
        elif of_events and column in markers and column not in asked:
            roles.ignored[column] = "the kind of event"
        elif column in results:
            roles.ignored[column] = "a result of the impressions"
        elif column in rest and named([column], [_ROW_IDS]) and _is_distinct(column):
            roles.ignored[column] = "an id of the row"
        else:
            roles.context.append(column)


def unused_counts(roles: Roles) -> Iterator[str]:
    numbers = [column for column in roles.context if column.count(*NUMBERS, Shape.QUOTED)]
    if "label" not in roles.special or "impressions" in roles.special:
        return
    if weight := named(numbers, _WEIGHT_NAMES):
        yield (
            f"column {weight.name!r} is a feature here; if a row stands for that many "
            f"impressions, make the label their clicks and add --impressions {weight.name}"
        )


def _is_distinct(column: Profile) -> bool:
    """Its first cells hardly recur, though a log may repeat a few rows."""
    return column.values.total() < 1.25 * len(column.values)
