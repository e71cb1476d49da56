"""Excess loss at each doubling of uniformly random traffic, beside Vowpal Wabbit's."""

import math
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from adbandit.core.config import make_settings
from adbandit.core.outcomes import Outcomes
from adbandit.model.features import Example, outcomes_of
from adbandit.simulation.world import Visit
from adbandit.simulation.worlds import load_world
from adbandit.training.learner import Learner
from benchmarks.learning.probe import Probe

_SHOWN, _BATCH = 10, 500  # ads of a request, and requests of a batch
_DOUBLINGS = 8
_STEP_SIZES = (0.02, 0.08, 0.3)


def impressions(visits: list[Visit], first: int = 0) -> Outcomes:
    """Every candidate, shown in the top slot."""
    examples = [
        Example(visit.request["context"], ad["id"], ad["features"], click)
        for visit in visits
        for ad, click in zip(visit.request["candidates"], visit.coins < visit.truth, strict=True)
    ]
    times = np.repeat([visit.time for visit in visits], [len(visit.ids) for visit in visits])
    keys = np.random.default_rng(first).integers(2**62, size=len(times))
    return replace(outcomes_of(examples), time=times, request_id=times, key=keys)


def measure(folder: Path, name: str, most: int) -> Iterator[str]:
    visits = load_world(name, candidates=_SHOWN).build(0).visits()
    probe, learner = Probe(visits), Learner("default", make_settings({}))
    peer, done = _Vowpal(folder, probe), 0
    yield f"\n`{name}`, where a constant's excess loss is {probe.constant:.5f}:\n"
    yield "| Impressions | Excess loss | Calibration | Coverage | Vowpal Wabbit's excess loss |"
    yield "|---|---|---|---|---|"
    for mark in (most // _SHOWN >> n for n in reversed(range(_DOUBLINGS))):
        with peer.rows.open("w") as file:
            while batch := list(islice(visits, min(_BATCH, mark - done))):
                learner.learn(impressions(batch, done), batch[-1].time)
                file.writelines(peer.lines(batch))
                done += len(batch)
        figures = probe.score(learner.snapshot(1, 0.0))
        yield f"| {done * _SHOWN:,} | {figures} | {peer.learn():.5f} |"


class _Vowpal:
    """Logistic regression with context x ad crosses, at whichever step size is best by then."""

    def __init__(self, folder: Path, probe: Probe) -> None:
        self._folder, self._probe, self.rows = folder, probe, folder / "rows.vw"
        self._ads: dict[str, str] = {}
        numbers: dict[str, list[float]] = {}
        for request in (visit.request for visit in probe.visits):
            for name, value in (request["context"] | request["candidates"][0]["features"]).items():
                if isinstance(value, float):
                    numbers.setdefault(name, []).append(math.log(max(value, 1e-3)))
        self._scales = {name: (np.mean(logs), np.std(logs)) for name, logs in numbers.items()}
        (folder / "probe.vw").write_text("".join(self.lines(probe.visits)))

    def lines(self, visits: Iterable[Visit]) -> Iterator[str]:
        for visit in visits:
            context = self._text(visit.request["context"])
            for ad, click in zip(
                visit.request["candidates"], visit.coins < visit.truth, strict=True
            ):
                if ad["id"] not in self._ads:
                    self._ads[ad["id"]] = f"{ad['id']} {self._text(ad['features'])}"
                yield f"{1 if click else -1} |U {context} |A {self._ads[ad['id']]}\n"

    def learn(self) -> float:
        """From `rows`. Returns its least excess loss."""
        losses, logits = [], self._folder / "logits"
        for size in _STEP_SIZES:
            model = self._folder / f"model-{size}"
            start = ["-i", model] if model.exists() else ["-q", "UA", "-b", 22, "--constant", -3]
            _run("-d", self.rows, "-f", model, "-l", size, *start)
            _run("-d", self._folder / "probe.vw", "-i", model, "-t", "-p", logits)
            losses.append(self._probe.excess(expit(np.loadtxt(logits))))
        print("Vowpal Wabbit, by step size:", np.round(losses, 5), file=sys.stderr)
        return min(losses)

    def _text(self, features: dict[str, Any]) -> str:
        def term(name: str, value: Any) -> str:
            if name not in self._scales:
                return f"{name}={value}"
            mean, deviation = self._scales[name]
            return f"{name}:{(math.log(max(value, 1e-3)) - mean) / deviation:.2f}"

        return " ".join(term(*item) for item in features.items())


def _run(*options: object) -> None:
    common = [sys.executable, "-m", "vowpalwabbit", "--quiet", "--loss_function=logistic"]
    subprocess.run([*common, *map(str, options)], check=True)
