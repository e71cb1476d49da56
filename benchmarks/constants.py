"""What each of the served model's constants is worth: `python -m benchmarks.constants`.

The model learns uniformly random impressions of three worlds, and predicts each batch before it
learns it. A cell is the change in its log loss above the truth's, as the geometric mean.
"""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from itertools import islice
from unittest.mock import patch

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from adbandit.core.arrays import Floats
from adbandit.core.config import make_settings
from adbandit.core.outcomes import Outcomes
from adbandit.model.features import Example, outcomes_of
from adbandit.simulation.worlds import load_world
from adbandit.training.learner import Learner

_WORLDS, _SEED, _BATCH, _BATCHES = ("turnover", "drift", "nonlinear"), 100, 2500, 16
_CONSTANTS = {
    "bayes.priors": ["_TOTALS", "_ID_VARIANCE", "_LEAST_INFORMATION", "_MOST_INFORMATION"],
    "bayes.drift": ["_RISE", "_RISE_OF_IDS", "_WORTH_WATCHING"],
    "bayes.regression": ["_GROWTH", "_CHEAP_REFIT"],
    "bayes.residual": ["_PACE", "_DECAY", "_JUDGED_CLICKS", "_REPLAYS", "_MOST_DRAWS"],
    "bayes.spells": ["_LEAST_CLICK_SHARE"],
    "deep.network": ["_LAYER_RATE"],
}


def _batches(world: str) -> Iterator[tuple[Outcomes, Floats]]:
    rng, spec = np.random.default_rng(_SEED), load_world(world)
    visits = spec.model_copy(update={"requests": _BATCH * _BATCHES}).build(_SEED).visits()
    for _ in range(_BATCHES):
        examples, truth, times = [], [], []
        for visit in islice(visits, _BATCH):
            pick = rng.integers(len(visit.ids))
            ad, clicked = visit.request["candidates"][pick], visit.coins[pick] < visit.truth[pick]
            examples.append(Example(visit.request["context"], ad["id"], ad["features"], clicked))
            truth.append(visit.truth[pick])
            times.append(visit.time)
        rows = replace(outcomes_of(examples), request_id=np.arange(_BATCH), time=np.array(times))
        yield rows, np.array(truth)


def _excess(batches: list[tuple[Outcomes, Floats]]) -> float:
    learner, losses = Learner("default", make_settings({})), []
    for rows, truth in batches:
        found = learner.predict(rows)
        losses.append(stats.entropy([truth, 1 - truth], [found, 1 - found]).mean())
        learner.learn(rows, rows.time[-1])
        learner.flush()
    return float(np.mean(losses[1:]))


def main() -> None:
    worlds = [list(_batches(world)) for world in _WORLDS]
    usual = stats.gmean(list(map(_excess, worlds)))
    print("| Constant | Halved | Doubled |\n|---|---|---|")
    for place, names in _CONSTANTS.items():
        module = import_module(f"adbandit.training.{place}")
        for name in names:
            cells = []
            for factor in (0.5, 2):
                with patch.object(module, name, getattr(module, name) * factor):
                    cells.append(f"{stats.gmean(list(map(_excess, worlds))) / usual - 1:+.1%}")
            print(f"| {place}.{name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
