"""One set of impressions, in each form that teams hold them in."""

from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adbandit.datasets.log import ClickLog
from adbandit.datasets.options import FileOptions
from adbandit.datasets.source import FileError
from adbandit.model.features import Encoder, Example, outcomes_of
from adbandit.training.learner import Learner
from adbandit.training.rows import RowEncoder
from tests.support.click_files import examples, opened, write
from tests.support.loop import arm_settings

START = 1_772_323_200  # 1 March 2026


class Shown(NamedTuple):
    request: str
    time: int
    ad: str
    os: str
    click: int

    def when(self, form="%Y-%m-%d %H:%M:%S"):
        return datetime.fromtimestamp(self.time, UTC).strftime(form)


def traffic(seed, requests=1500):
    rng = np.random.default_rng(seed)
    rates = rng.uniform(0.03, 0.3, (4, 2))
    return [
        Shown(f"r{n}", START + 500 * n, f"ad{ad}", f"os{os}", int(rng.random() < rates[ad, os]))
        for n, os in enumerate(rng.integers(2, size=requests))
        for ad in rng.permutation(4)[:2]
    ]


def table(header, rows):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def forms(folder, shown):
    def labelled(rows, form="%Y-%m-%d %H:%M:%S"):
        cells = [(r.request, r.when(form), r.ad, r.os, r.click) for r in rows]
        return opened(folder, table("request_id,time,ad_id,os,click", cells))

    yield "labelled", labelled(shown)
    yield "newest first", labelled(shown[::-1], "%d/%m/%Y %H:%M")
    yield "repeated rows", labelled(shown + shown[::7])
    clicks_first = sorted(shown, key=lambda row: -row.click)
    yield "clicks first, by day", labelled(clicks_first, "%d %b %Y")
    yield "clicks first", opened(folder, table("ad_id,os,click", [r[2:] for r in clicks_first]))
    yield (
        "blanks",
        opened(folder, table("banner_id,os,clicked", [(r.ad, r.os, r.click or "") for r in shown])),
    )

    seen = Counter((r.when("%d %b %Y"), r.ad, r.os) for r in shown)
    clicked = Counter((r.when("%d %b %Y"), r.ad, r.os) for r in shown if r.click)
    report = [(*key, n, clicked[key], clicked[key] / n) for key, n in seen.items()]
    report.append(("Total", "", "", seen.total(), clicked.total(), ""))
    yield "counts", opened(folder, table("Day,Ad,OS,Impr.,Clicks,CTR", report))

    unlabelled = [(r.request, r.time, r.ad, r.os) for r in shown]
    clicks = [(r.request, r.time + 9, r.ad) for r in shown if r.click]
    clicks += [(request, time + 1, ad) for request, time, ad in clicks[::5]]
    second = write(folder, table("request_id,timestamp,ad_id", clicks), "clicks.csv")
    first = table("request_id,timestamp,ad_id,os", unlabelled)
    yield "two files", opened(folder, first, clicks=second)

    events = [(*row, "", "click") for row in clicks] + [(*row, "impression") for row in unlabelled]
    events = sorted(events + events[::9], key=lambda row: row[1])
    yield "events", opened(folder, table("request_id,timestamp,ad_id,os,event", events))


def rates(log, **arm):
    learner = Learner("default", arm_settings(hash_bits=10, **arm))
    learner.survey(log.sample())
    learner.warm_start(log.outcomes, log.length)
    cases = [Example({"os": f"os{n % 2}"}, f"ad{n // 2}", {}, False) for n in range(8)]
    return learner.predict(outcomes_of(cases))


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_every_form_teaches_the_same_rates(tmp_path_factory, seed):
    shown, wanted = traffic(seed), None
    totals = Counter((row.ad, row.os, bool(row.click)) for row in shown)
    for name, log in forms(tmp_path_factory.mktemp("forms"), shown):
        found = Counter()
        for chunk in log.chunks():
            for row, count in zip(chunk.examples, chunk.counts, strict=True):
                found[row.ad_id, *row.context.values(), row.click] += count
        assert found == totals and log.rows == len(shown), name
        wanted = rates(log) if wanted is None else wanted
        assert rates(log) == pytest.approx(wanted, abs=0.02), name


@pytest.mark.parametrize("model", ["hybrid-bayes", "wide-deep"])
def test_large_counts_are_learnt_as_the_rows_that_they_stand_for(tmp_path, model):
    truth = np.array([0.002, 0.004, 0.01, 0.01, 0.03, 0.015, 0.2, 0.1])
    rows = [
        (f"ad{n // 2}", f"os{n % 2}", '"1,000,000"', round(1e6 * p)) for n, p in enumerate(truth)
    ]
    log = opened(tmp_path, table("ad,os,impressions,clicks", rows * 3))
    assert rates(log, model=model) == pytest.approx(truth, rel=0.02 if "bayes" in model else 0.3)


def test_what_was_done_is_said(tmp_path):
    logs = dict(forms(tmp_path, traffic(0, 300)))
    said = {name: " ".join([log.order, *log.warnings]) for name, log in logs.items()}
    assert said["labelled"] == "by time, as in the file"
    assert said["newest first"] == "by time, with the day first; the rows were sorted"
    assert "line 602: repeats an earlier row; 86 such rows count once" in said["repeated rows"]
    assert "shuffled, as the file's order follows the label" in said["clicks first"]
    assert "a blank is taken as no click" in said["blanks"]
    assert "skipped as the total" in said["counts"]
    assert "repeated clicks count once" in said["two files"]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%d %b %Y %H:%M", "%B %d, %Y %I:%M %p"),
        *(
            "%a, %d %b %Y %H:%M:%S +0000",
            "%d-%b-%y %H:%M",
            "%m/%d/%y %H:%M",
            "%d.%m.%Y %H:%M:%S.%f",
        ),
        *("%d/%b/%Y:%H:%M:%S +0000", "%Y%m%d%H%M", "%s000"),
        *("%Y.%m.%d %H:%M", "%Y-%m-%d %H", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %H:%M:%S,123"),
        *("%Y-%m-%d %H:%M:%S +0000 UTC", "%a %b %d %H:%M:%S %Y"),
    ],
)
def test_rows_are_put_in_order_of_time_however_it_is_written(tmp_path, form):
    shown = [Shown("", START - 86400 * 9 + 40_000 * n, f"a{n}", "", n % 2) for n in range(40)]
    rows = [(f'"{row.when(form)}"', row.ad, row.click) for row in shown]
    log = opened(tmp_path, table("date,ad,click", rows[1::2] + rows[::2]))
    assert examples(log) == [Example({}, row.ad, {}, row.click) for row in shown]


def test_a_time_of_the_user_or_the_click_orders_nothing(tmp_path):
    text = "signup_date,clicked_at,ad,click\n2026-03-02,2026-03-09,a,1\n2026-03-01,,b,0\n"
    assert [row.ad_id for row in examples(opened(tmp_path, text))] == ["a", "b"]
    assert [row.ad_id for row in examples(opened(tmp_path, text, time="0"))] == ["b", "a"]


def test_a_count_beside_a_plain_label_stays_a_feature_and_says_so(tmp_path):
    log = opened(tmp_path, "ad,impressions,click\na,7,1\na,3,0\n")
    assert (log.rows, log.context) == (2, ["impressions"]) and "--impressions" in log.warnings[0]
    assert opened(tmp_path, "ad,impressions,clicks\na,7,1\na,3,0\n").rows == 10


def test_equal_rows_of_one_request_may_be_its_slots(tmp_path):
    assert opened(tmp_path, "request_id,os,click\n1,a,0\n1,a,0\n1,a,1\n").rows == 3


SHOWN = "request_id,ad_id,os\nr1,a,ios\nr1,b,ios\nr2,a,web\nr3,a,web\n"


def test_clicks_may_be_a_list_of_ids_and_a_few_may_match_nothing(tmp_path):
    clicks = write(tmp_path, "Request ID\nr2\nr3\nr9\n", "clicks.csv")
    log = ClickLog([write(tmp_path, SHOWN)], FileOptions(clicks=clicks))
    assert [row.click for row in examples(log)] == [False, False, True, True]
    assert "clicks.csv, line 4: this click matches no impression" in log.warnings[0]


@pytest.mark.parametrize(
    ("text", "clicks", "message"),
    [
        (SHOWN, "request_id,time\nr1,5\n", "line 2: this click's id is that of 2 impressions"),
        (SHOWN, "request_id,ad_id\nR2,a\nR3,a\nr1,a\n", "2 of 3 clicks match no impression"),
        (SHOWN, "timestamp,ad_id\n5,a\n", "shares no request_id or impression_id"),
        (SHOWN, None, "name a file of clicks with --clicks"),
        ("request_id,ad,click\nr1,a,0\n", "request_id,ad\nr1,a\n", "has the label 'click' already"),
        ("ad,event\na,impression\na,click\n", None, "no request_id .* --label event"),
        ("request_id,ad,event\n1,a,view\n2,a,click\n", None, "match no impression.*--label event"),
        ("ad,impressions,clicks\na,7,1\na,3,4\n", None, "line 3: 4 clicks on 3 impressions"),
        ("ad,impressions,clicks\na,7,1\na,2.5,1\n", None, "line 3, .* '2.5' is no count"),
        ("ad,seen,clicks\na,7,0\na,7,1\na,9,4\n", None, "name the impressions with --impressions"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_form_that_cannot_be_settled_is_refused(tmp_path, text, clicks, message):
    with pytest.raises(FileError, match=message):
        opened(tmp_path, text, clicks=clicks and write(tmp_path, clicks, "clicks.csv"))


def test_features_by_column_give_the_tokens_of_their_json(tmp_path):
    rng, names = np.random.default_rng(0), ["é", "b c", "", "NA", 'q""t']
    lines = [
        f'{n % 9},"{rng.choice(names)}",{rng.choice(["", n % 5, n / 7])},{n % 2 == 0},'
        f"{'|'.join(rng.choice(list('xyz'), n % 3))},{int(n % 11 == 0)}\n"
        for n in range(12_000)
    ]
    head = "ad_id,site,price,member,tags,click\n"
    parts = [write(tmp_path, head + "".join(lines[n::2]), f"{n}.csv") for n in (0, 1)]
    log = ClickLog(parts, FileOptions(sets=["tags"], ad_features=["tags", "price"]))
    learner = Learner("default", arm_settings(model="blr"))
    learner.survey(log.sample())
    encoder = RowEncoder(Encoder(learner.snapshot(1, 0).encoder))
    for batches in zip(log.outcomes(5), log.outcomes(5, by_column=True), strict=True):
        plain, quick = (encoder.encode(rows, rows.shown)[0] for rows in batches)
        for side in ("contexts", "ads"):
            assert np.array_equal(getattr(plain, side).items, getattr(quick, side).items)
            assert np.array_equal(getattr(plain, side).starts, getattr(quick, side).starts)
