"""Learning from traffic which feature names get a field of their own, and each number's scale.

Fields are numbered in the order of their names, and a number's sample is a function of the values
that it has had. So neither depends on what came first, and odd early traffic is outgrown.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import NoneType

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.config.text import fold
from adbandit.core.forgetting import Forgotten
from adbandit.core.stored.checkpoint import State
from adbandit.core.wire.schema import Features, Value
from adbandit.model.features import lists
from adbandit.model.features.encoder import SideState, folded
from adbandit.model.features.numbers import NumberState, Scale
from adbandit.model.features.tokens import FIRST_NAMED_FIELD, MOST_FIELDS, MOST_NAMES

GONE = -1
_SEVERAL = 0  # in place of a user's hash
_HALF_LIFE = 10_000  # of a name's uses, in rows
_FAR = 4  # times the range of a scale
_FEWEST_VALUES, _SAMPLED_VALUES = 100, 1024
_LARGEST = 1e300  # differences of larger numbers overflow
# A new scale costs what was learnt under the old one. Early on that is little, and chance alone
# seldom gives a misfit of 0.15.
_EARLY_VALUES, _EARLY_MISFIT, _LATER_MISFIT = 5000, 0.15, 0.35


@dataclass
class _Sample:
    """The distinct values with the lowest hashes, and how often each has come."""

    seen: float = 0.0
    values: Floats = field(default_factory=lambda: np.zeros(0))
    counts: Floats = field(default_factory=lambda: np.zeros(0))
    users: Ints = field(default_factory=lambda: np.zeros(0, np.uint64))
    """Whose each value is. One that only a forgotten user has had must go."""

    def add(self, values: Floats, weights: Floats, users: Ints, each: float) -> None:
        self.seen += each * float(weights.sum())
        distinct, places = np.unique(np.append(self.values, values), return_inverse=True)
        counts, bits = (
            np.bincount(places, np.append(self.counts, weights)),
            distinct.view(np.uint64),
        )
        hashes = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        kept = np.sort(hashes.argsort()[:_SAMPLED_VALUES])
        self.values, self.counts = distinct[kept], counts[kept].astype(float)
        users, whose = np.append(self.users, users), np.zeros(len(distinct), np.uint64)
        whose[places] = users
        whose[places[whose[places] != users]] = _SEVERAL
        self.users = whose[kept]

    def erase(self, forgotten: Forgotten) -> bool:
        kept = (self.users == _SEVERAL) | ~forgotten.covers(self.users)
        self.values, self.counts, self.users = (
            self.values[kept],
            self.counts[kept],
            self.users[kept],
        )
        return not kept.all()

    def scale(self, known: Scale | None) -> Scale | None:
        if min(self.seen, self.counts.sum()) < _FEWEST_VALUES or len(self.values) < 2:
            return known
        counts = dict(zip(self.values.tolist(), self.counts.tolist(), strict=True))
        allowed = _EARLY_MISFIT if self.seen < _EARLY_VALUES else _LATER_MISFIT
        return known if known and known.misfit(counts) <= allowed else Scale.fit(counts)


class Vocabulary:
    """The names and scales of one side: contexts, or ads."""

    def __init__(self, fields: SideState, categorical: Iterable[str], learnt: int = 0) -> None:
        """Scales that have served for `learnt` impressions are not doubted until as many more."""
        self.fields = fields
        self._categorical = frozenset(map(fold, categorical))
        self._uses = dict.fromkeys(fields.names, 1.0)
        self._vectors = dict(fields.vectors)
        self.odd_lengths: dict[str, float] = {}
        """For each vector, about how many have lately come with another length than its usual."""
        self._outliers: dict[str, _Sample] = {}
        """The values that lie far outside their number's scale."""
        self._samples = {name: _Sample(-max(learnt, _EARLY_VALUES)) for name in fields.numbers}

    def observe(
        self,
        rows: Sequence[Features],
        weights: Floats,
        each: float = 1,
        users: Ints | None = None,
        total: float | None = None,
    ) -> None:
        """Each row has come as often as its weight says, in a sample of one in `each`.

        If these are only parts of rows, `total` is the weight of the whole ones.
        """
        total = float(weights.sum()) if total is None else total
        users = np.full(len(rows), _SEVERAL, np.uint64) if users is None else users
        kept, plain = 0.5 ** (each * total / _HALF_LIFE), (each * weights).tolist()
        uses = defaultdict(float, {name: count * kept for name, count in self._uses.items()})
        numbers, odd = [], self.odd_lengths.items()
        self.odd_lengths = {name: count * kept for name, count in odd if count * kept >= 0.5}
        for spelt, (values, owners) in _columns(rows).items():
            if kinds := set(map(type, values)) - {NoneType}:
                uses[name := folded(spelt)] += sum(map(plain.__getitem__, owners))
                if not kinds.isdisjoint((int, float)) and name not in self._categorical:
                    numbers.append((name, values, owners))
                if list in kinds:
                    self._note_lists(name, values, [plain[row] for row in owners])
        self._uses = uses
        self._uses = {name: uses[name] for name in self._most_used(2 * MOST_NAMES)}
        self._samples = {name: one for name, one in self._samples.items() if name in self._uses}
        self._vectors = {name: size for name, size in self._vectors.items() if name in self._uses}
        for name, values, owners in numbers:
            if name in self._uses:
                places = [i for i, value in enumerate(values) if type(value) in (int, float)]
                found = np.array([values[i] for i in places], float).clip(-_LARGEST, _LARGEST)
                own = np.array(owners)[places]
                self._add(name, found, weights[own], users[own], each)

    def erase(self, forgotten: Forgotten) -> bool:
        """Returns whether its samples had any value that was theirs alone."""
        samples = [*self._samples.values(), *self._outliers.values()]
        return sum(sample.erase(forgotten) for sample in samples) > 0

    def update(self) -> Ints | None:
        """If any field changes: for each old field its new number, or GONE."""
        old, names = self.fields, sorted(self._most_used(MOST_NAMES))
        known = {name: number.scale for name, number in old.numbers.items()}
        fitted = {n: self._samples[n].scale(known.get(n)) for n in names if n in self._samples}
        scales = {name: scale for name, scale in fitted.items() if scale}
        self._outliers = {n: v for n, v in self._outliers.items() if scales.get(n) == known.get(n)}
        vectors = {name: self._vectors[name] for name in names if name in self._vectors}
        if scales == known and old.names.keys() == set(names) and vectors == old.vectors:
            return None
        first = FIRST_NAMED_FIELD + len(names)
        self.fields = new = SideState(
            vectors=vectors,
            fields=first + 3 * len(scales),
            names={name: FIRST_NAMED_FIELD + i for i, name in enumerate(names)},
            numbers={
                name: NumberState(scale=scale, field=first + 3 * i)
                for i, (name, scale) in enumerate(scales.items())
            },
        )
        moves = np.full(MOST_FIELDS, GONE)
        moves[:FIRST_NAMED_FIELD] = range(FIRST_NAMED_FIELD)
        for name in old.names.keys() & new.names.keys():
            moves[old.names[name]] = new.names[name]
            if name in known and known[name] == scales[name]:
                three = np.arange(3)  # the score, the coarse bin and the fine bin
                moves[old.numbers[name].field + three] = new.numbers[name].field + three
        return moves

    def state(self) -> State:
        parts = {"samples": _state(self._samples), "far": _state(self._outliers)}
        return {"uses": list(self._uses.items()), "vectors": list(self._vectors.items()), **parts}

    def restore(self, state: State) -> None:
        self._uses = dict(state["uses"])
        self._vectors = dict(state["vectors"])
        self._samples, self._outliers = (
            {one["name"]: _Sample(**one["sample"]) for one in state[part].values()}
            for part in ("samples", "far")
        )

    def _note_lists(self, name: str, values: Sequence[Value], weights: Sequence[float]) -> None:
        lengths: defaultdict[int, float] = defaultdict(float)
        known = name in self._vectors
        for value, weight in zip(values, weights, strict=True):
            if isinstance(value, list) and lists.vector(value, known) is not None:
                lengths[len(value)] += weight
        if lengths:
            commonest = max(lengths, key=lengths.__getitem__)
            usual, self._vectors[name] = self._vectors.get(name, commonest), commonest
            if odd := sum(count for length, count in lengths.items() if length != usual):
                self.odd_lengths[name] = self.odd_lengths.get(name, 0) + odd

    def _add(self, name: str, values: Floats, weights: Floats, users: Ints, each: float) -> None:
        sample = self._samples.setdefault(name, _Sample())
        sample.add(values, weights, users, each)
        if name not in self.fields.numbers:
            return
        low, *_, high = self.fields.numbers[name].scale.knots
        if (far := np.abs(values - (low + high) / 2) > _FAR * (high - low)).any():
            outliers = self._outliers.setdefault(name, _Sample())
            outliers.add(values[far], weights[far], users[far], each)
            # A few new values can be most of the rows. One alone may be a code for "unknown".
            if (
                0
                < sample.seen / 2
                < outliers.seen * (1 - outliers.counts.max() / outliers.counts.sum())
            ):
                self._samples[name] = self._outliers.pop(name)

    def _most_used(self, count: int) -> list[str]:
        def claim(name: str) -> tuple[float, str]:
            """A name keeps its field unless another is clearly used more."""
            uses = self._uses[name]
            return 2 * uses + 2 if name in self.fields.names else uses, name

        return heapq.nlargest(count, self._uses, key=claim)


def _state(samples: dict[str, _Sample]) -> State:
    named = ({"name": name, "sample": vars(sample)} for name, sample in samples.items())
    return {str(i): one for i, one in enumerate(named)}


def _columns(rows: Sequence[Features]) -> dict[str, tuple[list[Value], list[int]]]:
    """For each name its values, and the rows that they are in."""
    alike = defaultdict(list)
    for i, row in enumerate(rows):
        alike[tuple(row)].append(i)
    columns: dict[str, tuple[list[Value], list[int]]] = defaultdict(lambda: ([], []))
    for names, owners in alike.items():
        table = zip(*[rows[i].values() for i in owners], strict=True)
        for name, values in zip(names, table, strict=True):
            columns[name][0].extend(values)
            columns[name][1].extend(owners)
    return columns
