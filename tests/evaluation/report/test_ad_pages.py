"""Why an ad does not show: in Chromium, as JSON and from `adbandit inspect`."""

import json
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.processes import System, eventually

pytestmark = [pytest.mark.slow, pytest.mark.servers]
SIZES = [{"width": 390, "height": 700}, {"width": 1280, "height": 800}]
ARMS = {
    name: {"model": "blr", "hash_bits": 12, "policy": "greedy"} for name in ("one", "two", "three")
}
LONG = "campaign-2027-spring-sale-" * 3
ANSWERS = {
    "blocked": ("group", "an ad of its own group"),
    "withdrawn": ("not offered", "has not been offered since 20"),
    "sole": ("reserve", "its bid of 0.05 is under the reserve price of 0.1. A bid of 0.1 would"),
    "fallen": ("reserve", "its bid of 0.05 is under the reserve price of 0.1"),
    f"{LONG}a": ("bid", "would have won"),
    f"{LONG}b": ("bid", "would have won"),
}


def requests(later):
    group = [{"id": "blocked", "bid": 2, "group": "g"}, {"id": "other", "bid": 1}]
    group += [{"id": "sibling", "bid": 9, "group": "g"}] if later else [{"id": "withdrawn"}]
    rivals = [{"id": "fallen", "bid": 0.05 if later else 3}, {"id": "other", "bid": 2}]
    yield {"k": 2, "max_per_group": 1, "candidates": group}
    yield {"candidates": [{"id": "sole", "bid": 0.05 if later else 1}]}
    yield {"candidates": [*rivals, {"id": f"{LONG}a", "bid": 0.2}, {"id": f"{LONG}b", "bid": 0.3}]}


def figures(process, path, **query):
    return process.http.get(path, params=query, headers={"accept": "application/json"}).json()


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    """The arm `two` has had all the traffic."""
    with closing(System(tmp_path_factory.mktemp("market"), arms=ARMS, reserve_price=0.1)) as system:
        system.trainer, system.ranker = system.start("trainer"), system.start("ranker")
        for number in range(375):
            for body in requests(later=number >= 75):
                system.ranker.http.post("/rank", json=body | {"arm": "two"}).raise_for_status()
        eventually(lambda: figures(system.ranker, "/ad", id="fallen")["offers"] == 375)
        yield system


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_each_ad_is_told_its_true_reason(browser, market, size):
    page = browser.new_page(viewport=size)
    for name, (cause, sentence) in ANSWERS.items():
        page.goto(f"{market.ranker.url}/ads?q={name}")
        expect(page.locator("#ads td").first).to_have_text(cause)
        for shown in (page.locator("#ads a"), page.locator("#ads td").first):
            expect(shown).to_be_in_viewport(ratio=1)
        page.click("#ads a")
        expect(page.locator("#why")).to_contain_text(sentence)
        expect(page.locator("#why")).to_be_in_viewport(ratio=1)
        assert page.title() == f"Ad {name} - adbandit"
        assert page.locator("#why").inner_text() == figures(market.ranker, "/ad", id=name)["why"]
    page.goto(f"{market.ranker.url}/ads?q=blocked&arm=one")
    page.get_by_text("Found in arm two").click()
    expect(page.locator("#ads a")).to_have_text("blocked")
    page.goto(market.ranker.url)
    ends = page.locator(".arms td").evaluate_all(
        "all => all.map(td => td.getBoundingClientRect().right)"
    )
    assert ends and max(ends) <= size["width"]


def test_the_pages_work_behind_a_proxy_with_a_path_prefix(browser, market):
    page, url = browser.new_page(), market.ranker.url

    def forward(route):
        _, prefix, path = route.request.url.partition("/ranking/")
        route.fulfill(response=route.fetch(url=f"{url}/{path}")) if prefix else route.abort()

    page.route("**/*", forward)
    page.goto(f"{url}/ranking/")
    page.get_by_role("link", name="ads", exact=True).click()
    page.fill("#search [name=q]", "blocked")
    page.click("#search button")
    page.click("#ads a >> text=blocked")
    expect(page.locator("#why")).to_contain_text("its own group")
    expect(page.locator("#state")).to_have_text("live")
    page.unroute_all(behavior="ignoreErrors")


def test_the_command_agrees_the_sums_are_not_exported_and_old_figures_are_called_old(
    browser, market
):
    def output(*args):
        command = market.start(*args)
        assert command.popen.wait(120) == 0
        return command.output

    told = json.loads(output("inspect", "--ad", "fallen", "--json"))
    assert (told["arm"], told["bid"], told["offers"], told["lost"]["reserve"]) == (
        "two",
        0.05,
        375,
        300,
    )
    output("export", "--out", path := market.folder / "events.jsonl")
    assert {json.loads(line)["type"] for line in path.read_text().splitlines()} == {"decision"}
    market.trainer.stop()
    with market.registry() as registry:
        for arm in ARMS:
            old = json.dumps(registry.figures(arm) | {"time": time.time() - 200}).encode()
            registry.amend(arm, lambda catalog: catalog.model_copy(), {"figures": old})
    market.ranker.rank("new", candidates=[{"id": "new"}], arm="two")
    page = browser.new_page()
    for path in ("ad?id=new", "ads?q=new", ""):
        page.goto(f"{market.ranker.url}/{path}")
        expect(page.locator("#figures")).to_contain_text("last reported at")
    assert "Warning: The trainer of two last reported" in output("inspect", "--ad", "new")
