"""Erasing forgotten users from what an arm has stored, where no trainer is at hand to do it."""

import time
from collections.abc import Callable
from contextlib import closing
from itertools import compress
from pathlib import Path

import numpy as np

from adbandit.attribution.store import FILE_NAME, OutcomeStore
from adbandit.core.arrays import Array
from adbandit.core.forgetting import Forgotten
from adbandit.core.stored import checkpoint
from adbandit.core.stored.checkpoint import State
from adbandit.core.users import id_hash
from adbandit.evaluation.ads.stats import AdStats
from adbandit.evaluation.sample import ImpressionSample
from adbandit.model.features.encoder import SideState
from adbandit.model.features.vocabulary import Vocabulary
from adbandit.storage import ModelRegistry
from adbandit.storage.erasures import Erasures
from adbandit.storage.locks import lock_folder, try_lock

_RANDOM_ID = 32  # characters in a request id that a ranker has made


def erase_records(registry: ModelRegistry, arm: str, forgotten: Forgotten) -> None:
    """From its checkpoint and its ad stats. It needs no lease, as it gives way to any new save."""
    _replace(registry, arm, "checkpoint", lambda data: _checkpoint(data, forgotten))
    erase_ads(registry, arm, forgotten)


def erase_ads(registry: ModelRegistry, arm: str, forgotten: Forgotten) -> None:
    def erased(data: bytes) -> bytes | None:
        stats = AdStats.from_bytes(data)
        return stats.to_bytes() if stats.erase(forgotten) else None

    _replace(registry, arm, "ads", erased)


def with_requests(erasures: Erasures, store: OutcomeStore) -> Forgotten:
    """The list, once it has the requests that named no user and that a forgotten user clicked."""
    known = erasures.known
    # A short id is a caller's own, and might be some user's too.
    requests = [one for one in store.requests_of(known) if len(one) >= _RANDOM_ID]
    listed = known.covers(np.fromiter(map(id_hash, requests), np.uint64))
    if new := list(compress(requests, ~listed)):
        erasures.add(new, time.time())
        erasures.read()
    return erasures.known


def erase_folders(arm: Path, erasures: Erasures) -> None:
    """From the outcome stores in the folder of an arm, but for those that a trainer has."""
    with lock_folder(arm):  # or a trainer that starts now would take another store
        for folder in filter(Path.is_dir, arm.iterdir()):
            if lock := try_lock(folder / "lock"):
                with lock:
                    _erase_folder(folder, erasures)


def erased_dump(dump: Array, forgotten: Forgotten) -> Array:
    """An outcome store as a checkpoint carries it."""
    with closing(OutcomeStore()) as store:
        store.load(dump.tobytes())
        store.erase(forgotten)
        return np.frombuffer(store.dump(), np.uint8)


def _erase_folder(folder: Path, erasures: Erasures) -> None:
    for index in folder.glob("join.db*"):  # of checkpoints in format 1; no trainer reads it
        index.unlink()
    if (path := folder / FILE_NAME).exists():
        with closing(OutcomeStore(path)) as store:
            store.erase_at_rest(with_requests(erasures, store))


def _replace(
    registry: ModelRegistry, arm: str, name: str, change: Callable[[bytes], bytes | None]
) -> None:
    while True:
        catalog, data = (registry.store.get(arm, one) for one in ("catalog", name))
        new = data and change(data)
        if not new or registry.store.swap(arm, {"catalog": catalog}, {name: new}):
            return


def _checkpoint(data: bytes, forgotten: Forgotten) -> bytes | None:
    """None if it has nothing to erase. As `Feed.erase`, which needs the arm's settings."""
    state = checkpoint.load(data)
    if changed := "users" not in state.get("check", {}).get("recent", {}):
        from adbandit.training.migration import upgraded  # it imports the whole learner

        state = upgraded(state)
    parts: list[tuple[State, str, AdStats | ImpressionSample | Vocabulary]] = [
        (state, "ads", AdStats()),
        *((state["check"], kind, ImpressionSample(0)) for kind in ("random", "recent")),
    ]
    if vocabulary := state["learner"]["vocabulary"]:
        parts.append((vocabulary, "contexts", Vocabulary(SideState(), ())))
    for parent, name, part in parts:
        part.restore(parent[name])
        if part.erase(forgotten):
            parent[name], changed = part.state(), True
    if state["store"] is not None:
        state["store"], changed = erased_dump(state["store"], forgotten), True
    return checkpoint.dump(state) if changed else None
