"""The manual's links, settings and examples."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from adbandit.core.config import make_settings
from adbandit.simulation.worlds import load_world
from tests.support.node import node_path
from tests.support.processes import Process, System, eventually

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# CI runs these in steps or tests of their own, or they take minutes, or are started here.
NOT_RUN = re.compile(
    r"^(make |scripts/|pg_|python (?!examples/)|adbandit serve|adbandit simulate --paper).*",
    re.M,
)
URL = "http://127.0.0.1:8000"
# A page's examples get a service of their own, unless they need none or can share one.
SERVERLESS = {"billing", "pacing", "simulate", "warm-start"}
SHARING = {
    "README",
    "catalogue",
    "campaigns",
    "evaluate",
    "inspect",
    "integrate",
    "money",
    "monitoring",
    "privacy",
}
# These start services themselves, and have tests of their own.
WALK_THROUGHS = {"marketplace", "sponsored-listings"}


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


def test_the_code_map_names_real_paths_and_every_package():
    library, services = ROOT / "shared/adbandit", ROOT / "services/adbandit_services"
    paths = re.findall(r"`(\w[\w/-]*(?:/|\.py|\.toml|\.yml))`", PAGES["code-map"].read_text())
    for path in paths:
        assert any((base / path).exists() for base in (ROOT, library, services)), path
    for package in [*library.glob("*/__init__.py"), *services.glob("*/__init__.py")]:
        assert f"{package.parent.name}/" in paths


def test_the_code_map_has_the_import_layers_as_they_are():
    linter = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = next(one["layers"] for one in linter["contracts"] if one["type"] == "layers")
    rows = re.findall(r"^\| (\d) \| `(\w+)", PAGES["code-map"].read_text(), re.M)
    assert {name: int(layer) for layer, name in rows} == {
        name: number
        for number, layer in enumerate(reversed(layers), 1)
        for name in re.findall(r"adbandit\.(\w+)", layer)
    }


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\(docs/(.*)\.md\) \|", PAGES["README"].read_text(), re.M)
    assert {"README", *listed} == set(PAGES)


def in_clone(folder):
    """Its folder stands for the root of a clone."""
    (folder / "examples").symlink_to(ROOT / "examples")
    return closing(System(folder, random_share=0.2))


@pytest.fixture
def system(tmp_path):
    with in_clone(tmp_path) as system:
        yield system


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    with in_clone(tmp_path_factory.mktemp("shared")) as system:
        system.configure(storage={"versions": 100})
        yield system, serve_two_versions(system)


def serve_two_versions(system, settings=""):
    """Returns the service's URL."""
    (config := system.folder / "adbandit.toml").write_text(settings)
    server = system.start("serve", "--config", config)
    arm = list(server.http.get("/status").json()["arms"])[-1]
    ads = runpy.run_path(ROOT / "examples/shop.py")["ADS"]
    for version in (1, 2):
        server.play(f"round{version}", 150, arm=arm, candidates=ads[:4])
        eventually(lambda wanted=version: server.arm(arm)["model_version"] >= wanted)
    return server.url


def run(system, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | system.env | {"PATH": path}
    result = subprocess.run(
        command, cwd=system.folder, env=env, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def run_script(system, script, url):
    script = re.sub(r" \[[A-Z]+\]", "", script).replace("curl ", "curl --fail ")
    return run(system, "bash", "-ec", script.replace(URL, url))


def script_of(page):
    return NOT_RUN.sub("", "".join(blocks(page, "sh"))).strip()


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.release] * (page == "simulate"))
        for page in PAGES
        if page not in WALK_THROUGHS and (blocks(page, "python") or script_of(page))
    ],
)
def test_examples_run(page, system, request):
    if page in SERVERLESS:
        url = URL
    elif page in SHARING:
        system, url = request.getfixturevalue("shared_service")
    else:
        url = serve_two_versions(system, "".join(blocks(page, "toml")) if page == "ab-test" else "")
    run_script(system, script_of(page), url)
    for program in blocks(page, "python"):
        run(system, "python", "-c", program.replace(URL, url))


@pytest.mark.slow
def test_the_walk_through_runs_as_written_and_ends_with_a_won_test(system):
    del system.env["ADBANDIT_RANDOM_SHARE"]  # the page's settings decide
    config, server, said = system.folder / "adbandit.toml", None, ""
    page = PAGES["marketplace"].read_text()
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page, re.M | re.S):
        if language == "toml":
            config.write_text(block)
        elif block.startswith("adbandit serve"):
            assert server is None or server.stop() == 0
            server = system.start("serve", "--config", config)
            eventually(lambda new=server: new.arm("bandit")["model_version"])
        elif language == "sh":
            said = run_script(system, f"exec 2>&1\n{block}", server.url if server else URL)
        else:
            assert block in said, "the page shows other output than the last command gave"
    eventually(lambda: "is better" in run(system, "adbandit", "report", "--config", config))


@pytest.mark.slow
@pytest.mark.servers
def test_sponsored_listings_launch_as_written(system):
    path, url = f"{Path(sys.executable).parent}{os.pathsep}{node_path()}", URL
    (system.folder / "variables").touch()

    def in_new_terminal(block):
        env = system.env | {"PATH": path, "PORT": "0", "RANKER_URL": url}
        log = system.folder / f"terminal-{len(system.processes)}.log"
        system.processes.append(Process(["bash", "-ec", block], env, log, system.folder))
        return system.processes[-1]

    def prints(block, shown):
        """The blocks share their variables, and in their output `...` stands for any text."""
        script = f"exec 2>&1; set -a; . ./variables\n{block}export -p > variables"
        print(said := run_script(system, script, url))
        return re.search(".*".join(map(re.escape, shown.split("..."))), said, re.S)

    page = PAGES["sponsored-listings"].read_text()
    for block, shown in re.findall(r"^```sh\n(.*?)^```\n(?:\n```\n(.*?)^```)?", page, re.M | re.S):
        if "adbandit serve" in block:
            url = in_new_terminal(block).url
        elif "npm start" in block:
            shop = in_new_terminal(block)
        else:  # the page tells its reader to ask again
            eventually(partial(prints, block, shown))
    assert "ember-kitchen" in (system.folder / "ember.csv").read_text()
    eventually(lambda: "Sponsored" in shop.http.get("/?q=kettle").text)


@pytest.mark.slow
def test_the_example_goes_from_shadow_calls_to_a_won_test(system):
    system.configure(random_share=0.01)
    config = ROOT / "examples/shadow_to_ab.toml"
    server = system.start("serve", "--config", config)
    said = run(system, "python", ROOT / "examples/shadow_to_ab.py", server.url)
    control, ours = (int(clicks) for clicks in re.findall(r"(\d+) clicks in", said))
    assert ours > 1.3 * control
    eventually(lambda: "better" in run(system, "adbandit", "report", "--config", config))
