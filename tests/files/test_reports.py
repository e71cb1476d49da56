"""Reports of counts: their totals, their results, and what only looks like one."""

import numpy as np
import pytest

from adbandit.files.log import ClickLog
from adbandit.files.source import FileError
from tests.support.click_files import opened, write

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


def test_a_click_without_impressions_is_a_fault_of_its_row(tmp_path):
    with pytest.raises(FileError, match=r"line 4: 1 clicks on 0 impressions; remove the row"):
        opened(tmp_path, f"{HEADER}{DAYS[0]}2026-03-02,a,0,1\n")
