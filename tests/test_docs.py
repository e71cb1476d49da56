"""The manual's links, settings and examples."""

import csv
import os
import random
import re
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from adbandit.core.config import make_settings
from adbandit.simulation.worlds import load_world
from tests.support.processes import System, eventually

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# CI runs these in steps of their own, or they take many minutes, or the test has started them.
NOT_RUN = re.compile(r"^(make |scripts/|python |adbandit serve|adbandit simulate --paper).*", re.M)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_toml_examples_are_accepted(page, tmp_path):
    for block in blocks(page, "toml"):
        (tmp_path / "example.toml").write_text(block)
        if page == "simulate":
            assert load_world(tmp_path / "example.toml")
        else:
            assert make_settings(tomllib.loads(block))


def test_the_reference_lists_the_settings_as_they_are():
    fresh = subprocess.check_output([sys.executable, ROOT / "scripts/write-settings"], text=True)
    assert fresh == PAGES["reference"].read_text(), "run `make format`"


@pytest.fixture
def system(tmp_path):
    with closing(System(tmp_path, random_share=0.2)) as system:
        yield system


def run(system, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | system.env | {"PATH": path}
    result = subprocess.run(
        command, cwd=system.folder, env=env, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def write_clicks(path):
    rng = random.Random(0)
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(
            [
                "creative",
                "category",
                "size",
                "topic",
                "device",
                "propensity",
                "my_probability",
                "click",
            ]
        )
        for ad in rng.choices(range(4), k=600):
            device, click = rng.choice(["ios", "web"]), int(rng.random() < 0.1 + 0.05 * ad)
            about = [f"ad-{ad}", f"c{ad % 2}", "wide", f"topic-{ad % 2}"]
            rows.writerow([*about, device, 0.25, 0.1 * (ad + 1), click])


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p, "python") or NOT_RUN.sub("", "".join(blocks(p, "sh"))).strip()],
)
def test_examples_run(page, system):
    write_clicks(system.folder / "clicks.csv")
    url, script = "http://127.0.0.1:8000", NOT_RUN.sub("", "".join(blocks(page, "sh")))
    (system.folder / "adbandit.toml").write_text(
        "".join(blocks(page, "toml") * (page in ("ab-test", "marketplace")))
    )
    if page == "marketplace":  # it trains before it serves
        before, _, after = "".join(blocks(page, "sh")).partition(
            "adbandit serve --config adbandit.toml"
        )
        run(system, "bash", "-ec", before)
        script = after
    if page not in ("warm-start", "simulate"):
        server = system.start("serve", "--config", system.folder / "adbandit.toml")
        arm, url = list(server.http.get("/status").json()["arms"])[-1], server.url
        for version in (1, 2):
            server.play(f"round{version}", 150, arm=arm)
            eventually(lambda wanted=version: server.arm(arm)["model_version"] >= wanted)
    script = re.sub(r" \[[A-Z]+\]", "", script).replace("curl ", "curl --fail ")
    run(system, "bash", "-ec", script.replace("http://127.0.0.1:8000", url))
    for program in blocks(page, "python"):
        run(system, "python", "-c", program.replace("http://127.0.0.1:8000", url))


@pytest.mark.slow
def test_the_example_goes_from_shadow_calls_to_a_won_test(system):
    system.configure(random_share=0.01)
    config = ROOT / "examples/shadow_to_ab.toml"
    server = system.start("serve", "--config", config)
    said = run(system, "python", ROOT / "examples/shadow_to_ab.py", server.url)
    control, ours = (int(clicks) for clicks in re.findall(r"(\d+) clicks in", said))
    assert ours > 1.3 * control
    eventually(lambda: "better" in run(system, "adbandit", "report", "--config", config))
