"""The live page, in Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = [pytest.mark.slow, pytest.mark.servers]
MARKUP = '<img src="x" onerror="document.title=1">'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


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


def test_with_an_api_key_the_page_asks_for_it_and_then_says_when_the_ranker_is_gone(
    browser, system
):
    ranker, page = system.start("ranker", api_key="sesame"), browser.new_page()
    page.goto(ranker.url)
    assert "better than" not in page.content()
    page.fill("#key", "guess")
    expect(page.locator("#state")).to_have_text("wrong key")
    page.fill("#key", "sesame")
    expect(page.locator("#verdict")).to_contain_text("better than")
    ranker.stop()
    expect(page.locator("#state")).to_contain_text("does not answer")
