"""A network's layers in compiled loops. Candidates share their context, so many units are off for
all of them, and are skipped. BLAS would spend longer on packing the weights for so few ads.
"""

import math

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.caches import AHEAD, prefetch
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.core.lanes import LANES, add_product, load, store
from adbandit.ranking.scores import HEADS, HEADS_VARIANCE, LOGIT, VARIANCE

Layers = tuple[Floats, ...]


def padded(values: Floats, axes: int) -> Floats:
    """With more units, which are never on, along the last so many axes."""
    shape = [n + -n % LANES * (i >= values.ndim - axes) for i, n in enumerate(values.shape)]
    room = np.zeros(math.prod(shape) + LANES, np.float32)
    start = -room.ctypes.data // room.itemsize % LANES  # so that no lanes span two cache lines
    larger = room[start : start - LANES].reshape(shape)
    larger[tuple(map(slice, values.shape))] = values
    return larger


@compiled_short
def embed(embeddings: Floats, items: Array, starts: Ints) -> Floats:
    """For each row of tokens, the sum over those that are crossed."""
    places, width = np.empty(len(items), np.uint32), embeddings.shape[1]
    for i, item in enumerate(items):
        places[i] = item["key"] & (len(embeddings) - 1) if item["crossed"] else 0
    sums, ends = np.zeros((len(starts) - 1, width), np.float32), embeddings[:, width - 1 :]
    for row in range(len(sums)):
        for i in range(starts[row], starts[row + 1]):
            prefetch(embeddings, places, i + AHEAD)
            prefetch(ends, places, i + AHEAD)
            place, value = places[i], items[i]["value"]
            for j in range(width if items[i]["crossed"] else 0):
                sums[row, j] += value * embeddings[place, j]
    return sums


@compiled_short
def add_context(embeddings: Floats, context: Array, weights: Floats, sums: Floats) -> None:
    """Adds what the context gives the first layer."""
    for i, value in enumerate(embed(embeddings, context, np.array([0, len(context)]))[0]):
        for j in range(len(sums)):
            sums[j] += value * weights[i, j]


@compiled_short
def forward(
    weights: Layers,
    biases: Layers,
    first: Floats,
    output: Floats,
    variances: Floats,
    deviations: Floats,
    bias: float,
    unlearnt_variance: float,
    heads_weight: float,
    units: Floats,
    part: Floats,
) -> None:
    """From the ads' embeddings, as `units`, to the network's `part` of their scores, from zeros.

    `first` stands in for the first layer's bias. The mean and variance are over all possible masks.
    """
    for depth in range(len(weights)):
        units = _layer(units, weights[depth], biases[depth] if depth else first)
    for ad in range(len(units)):
        variance, heads = np.float32(0), part[ad, HEADS:]
        for j in range(len(deviations)):
            unit = units[ad, j]
            variance += unit * unit * variances[j]
            for head in range(len(heads) if unit else 0):
                heads[head] += unit * deviations[j, head]
        part[ad, LOGIT] = bias + _dot(units[ad], output)
        part[ad, VARIANCE] = variance + unlearnt_variance
        part[ad, HEADS_VARIANCE] = variance * heads_weight


@compiled_short
def tangent(
    weights: Layers,
    biases: Layers,
    first: Floats,
    output: Floats,
    bias: float,
    ads: Floats,
    part: Floats,
) -> None:
    """Forward at the average ad, and back. It fills only the logits of `part`."""
    centre = np.zeros((1, ads.shape[1]), np.float32)
    for ad in range(len(ads)):
        for j in range(ads.shape[1]):
            centre[0, j] += ads[ad, j] * np.float32(1 / len(ads))
    active = [centre]
    for depth in range(len(weights)):
        active.append(_single_layer(active[-1], weights[depth], biases[depth] if depth else first))
    slope = output.copy()
    for j in range(len(slope)):
        slope[j] *= active[-1][0, j] > 0
    for depth in range(len(weights) - 1, -1, -1):
        slope = _back(weights[depth], slope, active[depth], not depth)
    at_zero = bias + _dot(active[-1][0], output) - _dot(centre[0], slope)
    for ad in range(len(ads)):
        part[ad, LOGIT] = at_zero + _dot(ads[ad], slope)


@compiled_part
def _back(weights: Floats, above: Floats, inputs: Floats, linear: bool) -> Floats:
    """The slope at one ad's `inputs`, from that `above`. Four rows at a time, of those in use."""
    on, used = _inputs_in_use(inputs)
    for i in range(len(on) if linear else 0):
        on[i], used = i, i + 1
    slope = np.zeros(len(weights), np.float32)
    for first in range(0, used, 4):
        p, q, r, s = _four_from(first, used)
        p, q, r, s = on[p], on[q], on[r], on[s]
        a = b = c = d = np.float32(0)
        for j in range(len(above)):
            a, b = a + weights[p, j] * above[j], b + weights[q, j] * above[j]
            c, d = c + weights[r, j] * above[j], d + weights[s, j] * above[j]
        slope[p], slope[q], slope[r], slope[s] = a, b, c, d
    return slope


@compiled_part
def _layer(inputs: Floats, weights: Floats, bias: Floats) -> Floats:
    """`LANES` units of four ads at a time, whose sums then stay in registers."""
    count, biases = len(inputs), bias.reshape((1, len(bias)))
    on, used = _inputs_in_use(inputs)
    units = np.empty((count, len(bias)), np.float32)
    for unit in range(0, len(bias), LANES):
        for first in range(0, count, 4):
            p, q, r, s = _four_from(first, count)
            a = b = c = d = load(biases, 0, unit)
            for place in range(used):
                i = on[place]
                lanes = load(weights, i, unit)
                a, b = add_product(a, inputs[p, i], lanes), add_product(b, inputs[q, i], lanes)
                c, d = add_product(c, inputs[r, i], lanes), add_product(d, inputs[s, i], lanes)
            store(units, p, unit, a)
            store(units, q, unit, b)
            store(units, r, unit, c)
            store(units, s, unit, d)
    return _rectified(units)


@compiled_part
def _single_layer(inputs: Floats, weights: Floats, bias: Floats) -> Floats:
    """For one ad, whose time goes on fetching the weights: four whole rows at a time."""
    (on, used), units = _inputs_in_use(inputs), np.empty((1, len(bias)), np.float32)
    for unit in range(len(bias)):
        units[0, unit] = bias[unit]
    for first in range(0, used, 4):
        p, q, r, s = _four_from(first, used)
        p, q, r, s = on[p], on[q], on[r], on[s]
        a, b = inputs[0, p], inputs[0, q] * (q != p)
        c, d = inputs[0, r] * (r != q), inputs[0, s] * (s != r)
        for unit in range(0, len(bias), LANES):
            sums = add_product(load(units, 0, unit), a, load(weights, p, unit))
            sums = add_product(sums, b, load(weights, q, unit))
            sums = add_product(sums, c, load(weights, r, unit))
            store(units, 0, unit, add_product(sums, d, load(weights, s, unit)))
    return _rectified(units)


@compiled_part
def _four_from(first: int, count: int) -> tuple[np.uint32, ...]:
    """The last of `count` stands in for any beyond it. Unsigned indices need no check of sign."""
    last = count - 1
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return np.uint32(first), np.uint32(second), np.uint32(third), np.uint32(fourth)


@compiled_part
def _inputs_in_use(inputs: Floats) -> tuple[Ints, int]:
    """Those that are on for some ad, and how many they are."""
    on, used = np.zeros(inputs.shape[1], np.uint32), 0
    for ad in range(len(inputs)):
        for i in range(len(on)):
            on[i] |= inputs[ad, i] != 0
    for i in range(len(on)):
        is_on, on[used] = on[i], i
        used += is_on
    return on, used


@compiled_part
def _rectified(units: Floats) -> Floats:
    for ad in range(len(units)):
        for unit in range(units.shape[1]):
            units[ad, unit] = max(units[ad, unit], np.float32(0))
    return units


@compiled_part
def _dot(one: Floats, other: Floats) -> np.float32:
    total = np.float32(0)
    for i in range(len(one)):
        total += one[i] * other[i]
    return total
