"""Reports of counts: their totals, their results, and what only looks like one."""

import numpy as np
import pytest

from adbandit.datasets.log import ClickLog
from adbandit.datasets.source import FileError
from tests.support.click_files import examples, opened, write

HEADER = "day,ad,impressions,clicks\n"
DAYS = ["2026-03-01,a,100,5\n2026-03-01,b,100,5\n", "2026-03-02,a,150,9\n2026-03-02,b,50,1\n"]


@pytest.mark.parametrize(
    "text",
    [
        f"{DAYS[0]}2026-03-02,a,200,10\n",
        f"{DAYS[0]}2026-03-02,Total,90,4\n2026-03-02,a,110,6\n",
        f"{DAYS[0]}2026-03-01,Total,200,10\n{DAYS[1]}2026-03-02,Total,200,10\n",
        f"{DAYS[0]}2026-03-01,,200,10\n{DAYS[1]}2026-03-02,,200,10\n,,400,20\n",
        f"{DAYS[0]}{DAYS[1]}Total: Ads,--,400,20\nTotal: Account,--,470,22\n",
        f"{DAYS[0]}{DAYS[1]}Gesamt,,400,20\n",
        "46082,a,200,10\n46083,a,200,10\nTotal: Account,,470,22\n",
    ],
)
def test_totals_are_left_out_and_data_is_not(tmp_path, text):
    log = opened(tmp_path, HEADER + text)
    assert (log.rows, log.clicks, log.context) == (400, 20, [])
    assert log.order.startswith("by day")


def test_each_file_may_have_its_total(tmp_path):
    for n, day in enumerate(DAYS):
        write(tmp_path, f"{HEADER}{day}Total,,200,10\n", f"{n}.csv")
    assert ClickLog([tmp_path]).rows == 400


def test_results_are_left_out_by_name_and_by_data_unless_named(tmp_path):
    text = "ad,impressions,clicks,Amount spent (USD),Conv. rate,Kosten,price,cost_model\n"
    for shown, clicks, price in np.random.default_rng(0).integers(1, 90, (40, 3)):
        text += f"a,{100 * shown},{clicks},3,1.5%,{0.4 * clicks:.1f},{price},cpc\n"
    assert opened(tmp_path, text).context == ["price", "cost_model"]
    kept = opened(tmp_path, text, ad_features=["Kosten"], categorical=["Conv. rate"])
    assert (kept.ad_features, kept.context[0]) == (["Kosten"], "Conv. rate")


@pytest.mark.parametrize("name", ["impressions", "impressions_total", "ad_impressions"])
def test_clicks_of_0_and_1_beside_impressions_are_counts(tmp_path, name):
    assert opened(tmp_path, f"ad,{name},clicks\na,7,1\na,3,0\n").rows == 10


@pytest.mark.parametrize(
    ("names", "no", "yes"), [("views,label", 1, 2), ("views,clicks", 0, 1), ("cnt,click", 0, 1)]
)
def test_a_label_beside_what_may_be_a_count_gets_a_warning(tmp_path, names, no, yes):
    log = opened(tmp_path, f"ad,{names}\na,7,{yes}\na,3,{no}\na,4,{no}\n")
    assert (log.rows, log.clicks) == (3, 1) and "--impressions" in log.warnings[-1]


def test_clicks_beyond_the_impressions_are_capped_and_counted(tmp_path):
    text = "Ad,Clicks,Impr.\nred,30,900\ngreen,2,1\nblue,3,0\ngrey,8,400\nTotal: Other,40,0\n"
    log = opened(tmp_path, text)
    assert (log.rows, log.clicks) == (1301, 39)
    assert "line 6: skipped as the total" in log.warnings[0]
    assert "line 3: 2 clicks on 1 impressions; 2 such rows are capped" in log.warnings[1]
    assert "leaves out 4 clicks" in log.warnings[1]


@pytest.mark.parametrize(
    "end",
    [
        "Total - filtered,50,2000",
        "Total \N{EN DASH} Search,5,70\nTotal: Other,0, --\nTotal,55,2070",
        "Gesamt: Anzeigen,50,2000\nGesamt: Konto,60,2500",
        "Total for all campaigns,50,2000",
    ],
)
def test_a_platforms_totals_go_and_an_ad_named_like_one_stays(tmp_path, end):
    name = "Total: Wine" if "filtered" in end else "blue"
    log = opened(tmp_path, f"Ad,Clicks,Impressions\nred,30,900\n{name},12,700\ngrey,8,400\n{end}\n")
    assert (log.rows, log.clicks) == (2000, 50)


GOOGLE = """Ad report
"March 1, 2026 - March 2, 2026"
Ad status,Ad ID,Label,Hour of the day,Clicks,Impr.,CTR,Avg. position,Phone calls,Search lost IS
Enabled,71,brand,9,30,"1,900",1.58%,1.2,3,< 10%
Paused,72,generic,10,21,500,4.20%,2.5, --,12.50%
Total: Ads, --, --, --,51,"2,400",2.13%,1.5,3, --
Total: Account, --, --, --,60,"3,000",2.00%,1.5,3, --
Total: Search, --, --, --,51,"2,400",2.13%,1.5,3, --
"""
AMAZON = """\
Date,Targeting,Advertised ASIN,Impressions,Clicks,Total Sales,7 Day Total Units (#),acos7d
"Mar 01, 2026",shoes,B01,1900,30,Rs.40.5,2,0.3
"Mar 02, 2026",boots,B02,500,21,Rs.0,0,
"""
META = """\
Reporting starts,Campaign name,Impressions,Link clicks,Cost per click,Quality ranking,Post saves
2026-03-01,,2400,51,0.4,,1
2026-03-01,red,900,30,0.5,Average,0
2026-03-01,blue,700,,,-,1
2026-03-02,red,800,21,0.3,Above average,0
"""


@pytest.mark.parametrize(
    ("text", "context", "ad"),
    [
        (GOOGLE, ["Ad status", "Label", "Hour of the day"], "71"),
        (AMAZON, ["Targeting"], "B01"),
        (META, ["Campaign name"], None),
    ],
    ids=["Google", "Amazon", "Meta"],
)
def test_a_platforms_export_needs_no_flags(tmp_path, text, context, ad):
    log = opened(tmp_path, text)
    assert (log.rows, log.clicks, log.context) == (2400, 51, context)
    assert examples(log)[0].ad_id == ad


BY_DAY = """Day,Ad name,Impressions,{}
2026-03-01,red,900,30
2026-03-01,blue,700,
2026-03-02,red,800,21
"""


@pytest.mark.parametrize("name", ["Link clicks", "Clicks (all)", "inlineLinkClicks"])
def test_the_one_count_of_clicks_is_the_label(tmp_path, name):
    log = opened(tmp_path, BY_DAY.format(name))
    assert (log.rows, log.clicks) == (2400, 51)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BY_DAY.format("Invalid clicks"), "say which column is the label with --label"),
        ("Status,Impr.,Klicks\nan,9,3\naus,8,2\nan,7,0\n", "--label"),
        ("day,ad,n\n2026-03-01,a,1\n2026-03-02,b,2\n2026-03-02,c,3\n", "--label"),
        ("Day,ad,n\nMon,a,1\nTue,b,2\nTue,c,3\n", "--label"),
        ("Ad,Impressions,Link clicks,Clicks (all)\na,9,2,3\n", r"'Link clicks' or 'Clicks \(all"),
        (f"{HEADER}{DAYS[0]}2026-03-02,a,,1\n", "line 4, column 'impressions': '' is no count"),
    ],
)
def test_no_status_time_or_one_of_several_counts_is_guessed(tmp_path, text, message):
    with pytest.raises(FileError, match=message):
        opened(tmp_path, text)
