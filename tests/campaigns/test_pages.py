"""The campaigns' pages, in Chromium."""

import time
from contextlib import closing
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from adbandit import Client
from tests.support.books import Books
from tests.support.browser import chromium
from tests.support.processes import System, eventually

pytestmark = [pytest.mark.slow, pytest.mark.servers]
SIZES = [{"width": 390, "height": 700}, {"width": 1280, "height": 800}]
MARKUP = '<img src="x" onerror="document.title=1">'
LONG = "spring-sale-2027-" * 6
KEY = "sésame"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """`adbandit serve` with 210 campaigns that have had a click each. It is noon there."""
    zone = f"Etc/GMT{time.gmtime().tm_hour - 12:+}"
    arms = {"default": {"model": "blr", "hash_bits": 12, "policy": "greedy"}}
    values = {"arms": arms, "api_key": KEY, "timezone": zone}
    with closing(System(tmp_path_factory.mktemp("pages"), **values)) as system:
        with closing(Books(system.settings)) as books:
            books.clock.now = time.time() - 8 * 3600
            for id in (ids := [f"c{number:03}" for number in range(208)]):
                books.put(id)
            books.put(MARKUP, advertiser=f"={MARKUP}")
            books.put(LONG, advertiser=LONG, daily_budget=20, total_budget=1500)
            books.start()
            books.bill([event for id in [*ids, MARKUP] for event in books.clicked(id, campaign=id)])
            for number in range(16):
                books.clock.now += 1700
                events = books.clicked(f"r{number}", campaign=LONG)
                books.bill([*events, books.feedback(events[0], "conversion", value=2.0)])
            books.biller.save(stopping=True)
        system.url = system.start("serve").url
        with Client(system.url, timeout=60, api_key=KEY) as system.client:
            yield system


@pytest.fixture
def page(browser, system):
    """With the key entered. No page may fail, or call another host."""
    page, faults = browser.new_context().new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    page.on("request", lambda sent: system.url in sent.url or faults.append(sent.url))
    page.goto(f"{system.url}/campaign-list")
    assert "acme" not in page.content()
    page.fill("#key", KEY)
    page.click("#login button")
    expect(page.locator("#campaigns")).to_be_visible()
    yield page
    page.context.close()
    assert faults == []


def fill(page, **inputs):
    for name, text in inputs.items():
        page.fill(f"[name='{name.replace('cap_', 'cap.')}']", text)


def fits(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_campaign_is_created_changed_and_paused(page, system, size):
    id = "../new" if size is SIZES[0] else ".."
    page.set_viewport_size(size)
    page.get_by_role("link", name="New campaign").click()
    fill(page, id="c000", advertiser="żółw", bid="1,5", daily_budget="-1", cap_per="1d")
    page.click("#campaign button")
    for name, text in (("bid", "no comma"), ("daily_budget", "0"), ("cap.impressions", "required")):
        expect(page.locator(f"[id='{name}-problem']")).to_contain_text(text)
    expect(page.locator("[name=bid]")).to_be_focused()
    assert fits(page)
    fill(page, bid="1.5", daily_budget="0.000001", cap_impressions="3")
    page.click("#campaign button")
    expect(page.locator("#id-problem")).to_contain_text("already")
    expect(page.locator("#bid-problem")).to_be_empty()
    assert system.client.campaign("c000")["advertiser"] == "acme"
    fill(page, id=id)
    page.click("#campaign button")
    expect(page.locator("#verdict")).to_have_text(f"Campaign {id} is active")
    expect(page.locator("[name=daily_budget]")).to_have_value("0.000001")
    made = system.client.campaign(id)
    assert (made["advertiser"], made["bid"]) == ("żółw", 1.5)
    assert made["cap"] == {"impressions": 3, "per": "1d"}

    # Neither a pause nor another's change loses what is being typed, and saving undoes neither.
    fill(page, daily_budget="", cap_per="2h")
    page.select_option("[name=bid_per]", "impression")
    system.client.put_campaign(id, made | {"bid": 2})
    page.click("#pause")
    expect(page.locator("#verdict")).to_contain_text("is paused")
    page.click("#campaign button")
    expect(page.locator("#saved")).to_contain_text("Saved")
    expect(page.locator("[name=bid]")).to_have_value("2")
    expect(page.locator("[name=bid_per]")).to_have_value("impression")
    changed = {"bid": 2, "bid_per": "impression", "daily_budget": None, "paused": True}
    changed |= {"cap": {"impressions": 3, "per": "2h"}, "state": "paused"}
    assert system.client.campaign(id) == made | changed
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#verdict")).to_contain_text("is active")
    fill(page, bid="")
    page.click("#campaign button")
    expect(page.locator("#bid-problem")).to_contain_text("needs a bid")


def test_what_is_typed_outlasts_an_outage(page, system):
    page.goto(f"{system.url}/campaign?id=c001")
    fill(page, bid="3")
    page.route("**/campaign?*", lambda route: route.abort())
    page.click("#campaign button")
    expect(page.locator("#saved")).to_contain_text("does not answer")
    expect(page.locator("#state")).to_contain_text("figures are old")
    page.unroute_all()
    expect(page.locator("#state")).to_have_text("live")
    page.click("#campaign button")
    expect(page.locator("#saved")).to_contain_text("Saved.")
    assert system.client.campaign("c001")["bid"] == 3


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_campaign_shows_its_plan_its_results_and_why_it_loses(page, system, size):
    def loses_on_its_bid():
        system.client.rank({"candidates": [{"id": "ad", "campaign": LONG}, {"id": "b", "bid": 4}]})
        lost = system.client.campaign(LONG)["lost"]
        return 2 * lost["bid"] > sum(lost.values())

    eventually(loses_on_its_bid)
    page.set_viewport_size(size)
    page.fill("#find input", LONG)
    page.click("#find button")
    expect(page.locator("#spend")).to_contain_text("spent 8.00 today")
    expect(page.locator("#spend")).to_contain_text("20.00 for the whole day")
    expect(page.locator("#today polyline")).to_have_count(2)
    expect(page.locator("#pacing")).to_contain_text("Its pacing multiplier is")
    expect(page.locator("#results")).to_contain_text("Return on spend4.00")
    expect(page.locator("#why")).to_contain_text("its bid was lower")
    expect(page.locator("#why")).to_contain_text("per click would have won")
    assert fits(page)
    page.goto(f"{system.url}/campaign?id=nobody")
    expect(page.locator("#figures")).to_have_text("There is no campaign 'nobody'.")


def test_the_list_is_paged_and_users_text_stays_text(page, system):
    ids = page.locator("#campaigns th a")
    first = ids.all_inner_texts()
    page.get_by_role("link", name="Next").click()
    expect(ids.first).to_have_text(f"c{int(first[-1][1:]) + 1:03}")
    page.get_by_role("link", name="Previous").click()
    expect(ids).to_have_text(first)
    page.set_viewport_size(SIZES[0])
    assert fits(page) and page.locator("img").count() == 0
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("[name=advertiser]")).to_have_value(f"={MARKUP}")
    assert (page.locator("img").count(), page.title()) == (0, f"Campaign {MARKUP} - adbandit")
    page.get_by_role("link", name="Statement", exact=True).click()
    expect(page.locator("#statement td").first).to_have_text(f"={MARKUP}")
    page.goto(f"{system.url}/campaign?id={quote(MARKUP)}x")
    expect(page.locator("#figures")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_the_statement_is_filtered_paged_and_downloaded(page, size):
    page.set_viewport_size(size)
    page.get_by_role("link", name="statement").click()
    expect(page.locator("#total")).to_contain_text("112.50")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#statement tr")).to_have_count(12)
    assert fits(page)
    fill(page, advertiser=f"={MARKUP}", since="last week")
    page.click("#filters button")
    expect(page.locator("#since-problem")).to_contain_text("ISO 8601")
    fill(page, since="2020-01-01")
    page.click("#filters button")
    expect(page.locator("#statement tr")).to_have_count(3)
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.suggested_filename == "statement.csv"
    _, row = download.value.path().read_text(encoding="utf-8-sig").splitlines()
    assert ",\"'=<img" in row and row.endswith(",1,1,0,0.500000,0.000000")
