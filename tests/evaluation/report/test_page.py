"""The live page, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from adbandit.evaluation.report.page import render
from tests.support.daemons import free_port
from tests.support.experiment import Experiment

PHONE = {"width": 390, "height": 700}
pytestmark = [pytest.mark.slow, pytest.mark.servers]
MARKUP = '<img src="x" onerror="document.title=1">'


def test_the_page_shows_the_test_follows_it_and_needs_no_other_host(browser, system):
    page, urls, errors = browser.new_page(), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(system.server.url)
    expect(page.locator("#verdict")).to_contain_text("Arm new is better than control")
    expect(page.locator("svg polyline")).to_have_count(4)
    expect(page.locator("#versions")).to_contain_text("serving")
    page.click("#try button")
    expect(page.locator("#answer")).to_contain_text('"propensity"')
    expect(page.locator("#service")).to_contain_text(" ms")
    assert all(url.startswith(system.server.url) for url in urls)
    assert errors == []
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("() => document.documentElement.scrollWidth") == 380


def test_users_text_stays_text(browser, system):
    page = browser.new_page()
    page.goto(system.server.url)
    for body in ({"shadow": True, "candidates": [{"id": MARKUP}]}, {MARKUP: 1}):
        page.fill("#request", json.dumps(body))
        page.click("#try button")
        expect(page.locator("#answer")).to_contain_text("200" if "shadow" in body else "422")
        expect(page.locator("#answer")).to_contain_text("<img src=")
    with system.registry() as registry:
        version = registry.catalog("control").versions[-1].version
        registry.amend("control", lambda catalog: catalog.holding(version, MARKUP))
    expect(page.locator("#versions")).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.title()) == (0, "adbandit")


def enter(page, key):
    page.fill("#key", key)
    page.click("#login button")


def test_an_api_key_is_asked_for_lasts_for_the_tab_and_reaches_links_and_new_tabs(browser, system):
    ranker, page = system.start("ranker", api_key="sésame"), browser.new_context().new_page()
    page.goto(ranker.url)
    assert "better than" not in page.content()
    assert "good" not in ranker.http.get("/ads").text + ranker.http.get("/ad?id=poor").text
    assert ranker.http.get("/ads", headers={"accept": "application/json"}).status_code == 401
    for key, cause in (("", "empty"), ("guess", "not the key"), ("“sésame”", "quotation marks")):
        enter(page, key)
        expect(page.locator("#problem")).to_contain_text(cause)
    enter(page, " sésame ")
    expect(page.locator("#verdict")).to_contain_text("better than")
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("better than")
    for link, text in (("status", '"arms"'), ("metrics", "adbandit_arm_clicks"), ("ads", "good")):
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.locator("body")).to_contain_text(text)
        page.goto(ranker.url)
    tab = page.context.new_page()
    tab.goto(f"{ranker.url}/ad?id=good")
    expect(tab.locator("#why")).to_contain_text("It won")
    assert tab.evaluate("() => localStorage.length + document.cookie.length") == 0


def test_a_stopped_ranker_is_told_in_view_and_a_new_key_brings_the_form(browser, system):
    ranker, page = (
        system.start("ranker", port=(port := free_port())),
        browser.new_page(viewport=PHONE),
    )
    page.goto(ranker.url)
    page.locator("#try button").scroll_into_view_if_needed()
    ranker.stop()
    expect(page.locator("#state")).to_contain_text("does not answer")
    expect(page.locator("#state")).to_be_in_viewport()
    system.start("ranker", port=port, api_key="sesame")
    expect(page.locator("#key")).to_be_visible()


def test_a_refresh_keeps_the_reader_s_place_and_a_pause_is_shown(browser, system):
    page = browser.new_page()
    page.goto(system.server.url)
    page.evaluate("() => document.body.style.width = '300px'")  # so that its tables scroll
    table = page.locator(".scroll").first
    assert table.evaluate("table => table.scrollLeft = 40") == 40
    calls = page.locator("#service dd").first
    before = calls.inner_text()
    system.server.rank("one more", shadow=True)
    expect(calls).not_to_have_text(before)
    assert table.evaluate("table => table.scrollLeft") == 40
    assert table.locator("th").first.bounding_box()["x"] >= table.bounding_box()["x"] - 1
    page.locator("#verdict").select_text()
    expect(page.locator("#state")).to_contain_text("paused")
    page.evaluate("() => getSelection().removeAllRanges()")
    expect(page.locator("#state")).to_have_text("live")


@pytest.mark.parametrize("viewport", [PHONE, {"width": 1280, "height": 800}], ids=str)
def test_an_ad_is_found_and_has_a_page_whatever_its_id(browser, system, viewport):
    page, errors, name = browser.new_page(viewport=viewport), [], f"{MARKUP}&id=#/{'x' * 100}"
    page.on("console", lambda message: errors.append(message.text))
    system.server.rank(
        str(viewport), candidates=[{"id": name, "features": {MARKUP: MARKUP}}], arm="new"
    )
    page.goto(f"{system.server.url}/ads")
    expect(page.locator("#ads tr")).to_have_count(5)
    assert page.evaluate("() => document.documentElement.scrollWidth") == viewport["width"]
    for query, wanted in ((MARKUP, name), ("GOO", "good")):
        page.goto(f"{system.server.url}/ads")
        page.fill("#search [name=q]", query)
        page.click("#search button")
        expect(page.locator("#ads tr")).to_have_count(2)
        page.click("#ads a")
        expect(page.locator("#verdict")).to_have_text(f"Ad {wanted} in arm new")
        assert page.evaluate("() => document.documentElement.scrollWidth") == viewport["width"]
        assert (page.locator("img").count(), page.title()) == (0, f"Ad {wanted} - adbandit")
    assert page.locator("svg text").first.bounding_box()["height"] >= 11
    assert page.locator("svg polygon").count() == 1 and errors == []


def test_a_loss_looks_like_one_and_seven_arms_have_seven_colours(browser):
    test = Experiment({"control": {"policy": "random"}, "new": {"policy": "passthrough"}})
    test.play(1500)
    page = browser.new_page()
    page.set_content(render(test.report()))
    assert "lost" in page.locator("#outcome").get_attribute("class")
    expect(page.locator("#outcome")).to_contain_text("can lapse")
    (test := Experiment({f"arm{n}": {} for n in range(7)})).play(200)
    page.set_content(render(test.report()))
    colours = "lines => lines.map(line => getComputedStyle(line).stroke)"
    assert len(set(page.locator("polyline").evaluate_all(colours))) == 7
    overflows = "boxes => boxes.map(box => box.scrollWidth > box.clientWidth)"
    assert not any(page.locator(".uneven .scroll").evaluate_all(overflows))
