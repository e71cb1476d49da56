"""A sample of recent impressions with their raw features, on which the check tries versions."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import msgspec
import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.forgetting import Forgotten
from adbandit.core.hashing import among
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State

Predictor: TypeAlias = Callable[[Outcomes], Floats]
LatePredictor: TypeAlias = Callable[[Outcomes, Callable[[Floats], None]], None]
"""It passes the rates on, at once or later."""
_AWAITED = -1.0
_LARGEST_BYTES, _MOST_BYTES = 16_384, 6 * 2**20  # of one row's features, and of all
_TEXTS = ("context", "ad_id", "ad")
ROW = np.dtype(
    [
        ("key", "<i8"),
        ("time", "<f8"),
        ("position", "<i8"),
        ("clicks", "<f8"),
        ("bytes", "<i8"),
        ("unseen", "<f8"),  # the learner's rate from before it learnt the row, or NaN
        ("reference", "<f8"),  # that of the version to beat, or NaN until it is needed
        ("checks", "<i8"),  # how many versions had been checked when it came
    ]
)


class ImpressionSample:
    def __init__(self, size: int) -> None:
        self._size = size
        self.rows: Array = np.zeros(0, ROW)
        self._texts: Array = np.zeros((0, len(_TEXTS)), object)
        self._users: Ints = np.zeros(0, np.uint64)

    def add(self, new: Outcomes, checks: int, predict: LatePredictor | None = None) -> None:
        """`predict` gives their `unseen` rates."""
        sizes = new.feature_bytes()
        new, sizes = new.take(sizes <= _LARGEST_BYTES), sizes[sizes <= _LARGEST_BYTES]
        rows, texts = np.zeros(len(new), ROW), np.column_stack([vars(new)[n] for n in _TEXTS])
        rows["key"], rows["time"], rows["position"] = new.key, new.time, new.position
        rows["bytes"], rows["reference"], rows["checks"] = sizes, np.nan, checks
        rows["unseen"] = _AWAITED if predict else np.nan
        self.rows = np.concatenate([self.rows, rows])
        self._texts = np.concatenate([self._texts, texts])
        self._users = np.concatenate([self._users, new.user.astype(np.uint64)])
        fitting = self.rows["bytes"][::-1].cumsum().searchsorted(_MOST_BYTES)
        self._keep(np.s_[len(self.rows) - min(int(fitting), self._size) :])
        if predict:
            predict(new, partial(self._set_unseen, new.key))

    def is_renewed(self, checks: int) -> bool:
        """Whether it is full of rows that have come since so many checks."""
        return len(self.rows) == self._size and bool(self.rows["checks"][0] == checks)

    def follow(self, outcomes: Outcomes) -> None:
        """Take in the clicks of its rows, and drop those that are taken back or not trusted."""
        if len(clicked := outcomes.key[outcomes.clicks > 0]):
            self.rows["clicks"][among(self.rows["key"], clicked)] = 1
        if len(gone := outcomes.key[(outcomes.shown < 0) & outcomes.trusted]):
            self._keep(~among(self.rows["key"], gone))

    def drop_after(self, time: float) -> None:
        self._keep(self.rows["time"] <= time)

    def erase(self, forgotten: Forgotten) -> bool:
        """Returns whether it had any of their rows."""
        self._keep(~(theirs := forgotten.covers(self._users, self.rows["time"])))
        return bool(theirs.any())

    def outcomes(self, places: Ints) -> Outcomes:
        texts = dict(zip(_TEXTS, self._texts[places].T, strict=True))
        position = self.rows["position"][places]
        return Outcomes.final(shown=np.ones(len(places)), position=position, **texts)

    def state(self) -> State:
        texts = np.frombuffer(msgspec.msgpack.encode(self._texts.ravel().tolist()), np.uint8)
        return {"rows": self.rows.view(np.uint8), "texts": texts, "users": self._users}

    def restore(self, state: State) -> None:
        self.rows, self._users = state["rows"].view(ROW), state["users"]
        texts = msgspec.msgpack.decode(state["texts"].tobytes())
        self._texts = np.array(texts, object).reshape(-1, len(_TEXTS))

    def _set_unseen(self, keys: Ints, rates: Floats) -> None:
        waiting, order = np.flatnonzero(self.rows["unseen"] == _AWAITED), keys.argsort()
        waiting = waiting[among(self.rows["key"][waiting], keys)]
        places = order[keys.searchsorted(self.rows["key"][waiting], sorter=order)]
        self.rows["unseen"][waiting] = rates[places]

    def _keep(self, rows: Array | slice) -> None:
        self.rows, self._texts, self._users = self.rows[rows], self._texts[rows], self._users[rows]
