"""The compiled scanner against msgspec, which reads the events that it refuses."""

import json
import math
from random import Random

import msgspec
import numpy as np
import pytest

from adbandit.attribution.window.parsing import Parsed, subject
from adbandit.attribution.window.scanning import Scanner, padded
from adbandit.core import events
from adbandit.core.errors import FormatError
from adbandit.core.events import DecisionEvent, FeedbackEvent, Record, ServedAd
from adbandit.core.outcomes import UNITS, impression_key, request_key, user_hash
from adbandit.core.users import stand_in

IDS = ["a", "", "ad-17", "büro", "商品", "🙂", "x" * 1100, 'say "hi"', "a\\b", "\n", stand_in(77)]
FEATURES = [
    {},
    {"a": "b", "n": -1.5e-7, "t": True, "f": False, "none": None},
    {"q": 'süß "x" \\ \n', "list": [1, "two", [], {}], "deep": {"a": {"b": [0.5]}}},
]
PIECES = [*(bytes([one]) for one in b'"\\,:{}[] \t\n0-9.eE+ntfu\0\x1f\x7f\x80\xc3\xed\xf4'), b""]
PIECES += [b"null", b"true", b"\\u00e9", b"\\ud800", b"\\u12", b"1e999", b"00", b"9" * 20]


def fields_of(kind, without=()):
    return [name for name in kind.__struct_fields__ if name not in without]


ADS = Scanner(ServedAd, fields_of(ServedAd))
DECISIONS = Scanner(DecisionEvent, fields_of(DecisionEvent, ("candidates", "under_reserve")), ADS)
FEEDBACK = Scanner(FeedbackEvent, fields_of(FeedbackEvent))


def features(rng):
    layout = {"ensure_ascii": rng.random() < 0.5, "separators": rng.choice([None, (",", ":")])}
    return msgspec.Raw(json.dumps(rng.choice(FEATURES), **layout).encode())


def decision(rng, ids):
    ads = [
        ServedAd(
            *(rng.choice(ids), slot, *(rng.random() for _ in range(6))),
            *(features(rng), rng.choice([None, "click", *UNITS]), rng.choice([None, 0.25])),
        )
        for slot in range(rng.randint(1, 3))
    ]
    return DecisionEvent(
        time=1.8e9 + rng.random(),
        request_id=rng.choice(ids),
        user_id=rng.choice([None, *ids]),
        arm=rng.choice("ab"),
        model_version=3,
        randomized=rng.random() < 0.5,
        digest=rng.choice([None, 2**52 + 1]),
        context=features(rng),
        ads=ads,
        confirming=rng.choice([msgspec.UNSET, None, True, False]),
    )


def feedback(rng, ids):
    kind = rng.choice(["click", "impression", "dismiss", "conversion", "retract"])
    return FeedbackEvent(
        time=1.8e9 + rng.random(),
        request_id=rng.choice(ids),
        ad_id=rng.choice([*ids, *[None] * 3 * (kind == "retract")]),
        event=kind,
        position=rng.choice([None, 2]),
        price=rng.choice([None, rng.random()]),
        attempt=rng.choice([None, "1"]),
        user_id=rng.choice([msgspec.UNSET, None, *ids]),
    )


def assert_same(found, wanted):
    for name, column in found.numbers.items():
        np.testing.assert_array_equal(column, wanted.numbers[name], name)
    for name, column in found.texts.items():
        assert column.tolist() == wanted.texts[name].tolist(), name


def scanned(scanner, values):
    """How many it has taken, each of which msgspec must read likewise."""
    places, table, ads = scanner.scan(padded(values))
    kind = DecisionEvent if scanner is DECISIONS else FeedbackEvent
    decoded = [msgspec.json.decode(values[place], type=kind) for place in places.tolist()]
    assert all(event.format <= events.FORMAT for event in decoded)
    assert_same(table, scanner.table_of(decoded))
    if scanner is DECISIONS:
        assert_same(ads, ADS.table_of([ad for event in decoded for ad in event.ads]))
    return len(places)


@pytest.mark.parametrize(("scanner", "make"), [(DECISIONS, decision), (FEEDBACK, feedback)])
def test_it_takes_what_rankers_write_and_nothing_that_msgspec_reads_differently(scanner, make):
    rng = Random(0)
    values = [events.encode(make(rng, IDS[:7])).value for _ in range(300)]
    assert scanned(scanner, values) == len(values)
    damaged = []
    for value in values * 60:
        start = rng.randrange(len(value))
        stop = rng.choice([start, start + 1, start + rng.randrange(12), len(value)])
        damaged.append(value[:start] + rng.choice(PIECES) + value[stop:])
    assert 300 < scanned(scanner, damaged) < len(damaged) / 4


def test_numbers_are_rounded_as_msgspec_rounds_them():
    rng = np.random.default_rng(0)
    numbers = (rng.random(20_000) * 10.0 ** rng.integers(-5, 15, 20_000)).tolist()
    texts = [repr(number) for number in numbers] + [f"{number:.17e}" for number in numbers]
    # Halfway between two floats, and at the ends of the range.
    texts += [f"{2**53 + n}" for n in range(9)] + [f"{2**52 + n}.5" for n in range(9)]
    texts += ["0", "-0", "-0.0", "1e-22", "1e-23", "5e-324", "1E+2", "1e308", "0.1e1"]
    event = events.encode(FeedbackEvent(time=0, request_id="r", event="retract", timestamp=7.0))
    values = [event.value.replace(b"7.0", text.encode()) for text in texts]
    assert scanned(FEEDBACK, values) > 0.9 * len(values)


def test_a_batch_has_the_keys_of_its_events_whichever_reader_took_them():
    rng = Random(1)
    values = [events.encode(rng.choice([decision, feedback])(rng, IDS)).value for _ in range(600)]
    values[::50] = [value.replace(b'"format":1', b'"format": 1') for value in values[::50]]
    values[7], values[8] = b"", events.encode(feedback(rng, IDS)).value.replace(b":1,", b":2,", 1)
    records, decoded = [Record("0", i, value, 0.0) for i, value in enumerate(values)], []
    parsed = Parsed(records, 3600)
    for record in records:
        try:
            decoded.append(events.decode(record))
        except FormatError as error:
            assert (record, str(error)) == parsed.malformed.pop(0)
    assert not parsed.malformed and len(decoded) == len(values) - 2
    told = [one for one in decoded if isinstance(one, FeedbackEvent)]
    assert parsed.feedback_keys.tolist() == list(map(subject, told))
    prices = [None if math.isnan(price) else price for price in parsed.feedback["price"]]
    assert prices == [one.price for one in told]
    rows = parsed.impressions.rows
    columns = rows.key, rows.request, rows.user, rows.time, rows.unit, rows.context, rows.ad
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == [
        (
            *(impression_key(one.request_id, ad.id), request_key(one.request_id)),
            *(user_hash(one.user_id, one.request_id), one.time),
            UNITS.index(None if ad.bid_per == "click" else ad.bid_per),
            *(bytes(one.context), bytes(ad.features)),
        )
        for one in decoded
        if isinstance(one, DecisionEvent)
        for ad in one.ads
    ]
