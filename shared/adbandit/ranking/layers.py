"""A network's layers in compiled loops. Candidates share their context, so many units are off for
all of them, and are skipped. BLAS would spend longer on packing the weights for so few ads.
"""

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.ranking.scores import HEADS, HEADS_VARIANCE, LOGIT, VARIANCE

Layers = tuple[Floats, ...]
_LANES = 32  # numbers that a loop takes at once; a remainder would go one by one


def padded(values: Floats, axes: int) -> Floats:
    """With more units, which are never on, along the last so many axes."""
    more = [-size % _LANES * (i >= values.ndim - axes) for i, size in enumerate(values.shape)]
    return np.pad(np.ascontiguousarray(values, np.float32), [(0, count) for count in more])


@compiled_short
def embed(embeddings: Floats, items: Array, starts: Ints) -> Floats:
    """For each row of tokens, the sum over those that are crossed."""
    sums = np.zeros((len(starts) - 1, embeddings.shape[1]), np.float32)
    for row in range(len(sums)):
        for item in items[starts[row] : starts[row + 1]]:
            if item["crossed"]:
                place = item["key"] & (len(embeddings) - 1)
                for j in range(sums.shape[1]):
                    sums[row, j] += item["value"] * embeddings[place, j]
    return sums


@compiled_short
def first_bias(embeddings: Floats, context: Array, weights: Floats, bias: Floats) -> Floats:
    """The first layer's bias, with what the context adds to it."""
    sums = bias.copy()
    for i, value in enumerate(embed(embeddings, context, np.array([0, len(context)]))[0]):
        for j in range(len(sums)):
            sums[j] += value * weights[i, j]
    return sums


@compiled_short
def last_units(weights: Layers, biases: Layers, first: Floats, ads: Floats) -> Floats:
    """(ads, units). `first` stands in for the first layer's bias."""
    for depth in range(len(weights)):
        ads = _layer(ads, weights[depth], biases[depth] if depth else first)
    return ads


@compiled_short
def outputs(
    units: Floats,
    output: Floats,
    variances: Floats,
    deviations: Floats,
    bias: float,
    unlearnt_variance: float,
    heads_weight: float,
) -> Floats:
    """The network's part of the scores. Its mean and variance are over all possible masks."""
    part = np.zeros((len(units), HEADS + deviations.shape[1]), np.float32)
    for ad in range(len(units)):
        variance, heads = np.float32(0), part[ad, HEADS:]
        for j in range(len(deviations)):
            unit = units[ad, j]
            variance += unit * unit * variances[j]
            for head in range(len(heads)):
                heads[head] += unit * deviations[j, head]
        part[ad, LOGIT] = bias + _dot(units[ad], output)
        part[ad, VARIANCE] = variance + unlearnt_variance
        part[ad, HEADS_VARIANCE] = variance * heads_weight
    return part


@compiled_short
def tangent(
    weights: Layers, biases: Layers, first: Floats, output: Floats, bias: float, ads: Floats
) -> Floats:
    """Forward at the average ad, and back."""
    centre = np.zeros((1, ads.shape[1]), np.float32)
    for ad in ads:
        for j in range(len(ad)):
            centre[0, j] += ad[j] / np.float32(len(ads))
    active = [centre]
    for depth in range(len(weights)):
        active.append(_layer(active[-1], weights[depth], biases[depth] if depth else first))
    slope = output.copy()
    for j in range(len(slope)):
        slope[j] *= active[-1][0, j] > 0
    for depth in range(len(weights) - 1, -1, -1):
        above, slope = slope, np.zeros(len(weights[depth]), np.float32)
        for i, value in enumerate(active[depth][0]):
            if value or not depth:
                slope[i] = _dot(weights[depth][i], above)
    logits = np.empty(len(ads), np.float32)
    at_zero = bias + _dot(active[-1][0], output) - _dot(centre[0], slope)
    for i in range(len(ads)):
        logits[i] = at_zero + _dot(ads[i], slope)
    return logits


@compiled_part
def _layer(inputs: Floats, weights: Floats, bias: Floats) -> Floats:
    """Four inputs of two ads at a time, which keeps the multipliers busy."""
    (count, width), zero = inputs.shape, np.float32(0)
    sizes, units = np.zeros(width, np.float32), np.empty((count, len(bias)), np.float32)
    for ad in range(count):
        for i in range(width):
            sizes[i] += abs(inputs[ad, i])
        for j in range(len(bias)):
            units[ad, j] = bias[j]
    on, used = np.zeros(width + 1, np.uint32), 0
    for i in range(width):
        on[used] = i
        used += sizes[i] != 0
    for first in range(0, used - 3, 4):
        p, q, r, s = on[first], on[first + 1], on[first + 2], on[first + 3]
        for ad in range(0, count - 1, 2):
            other = ad + 1
            a, b, c, d = inputs[ad, p], inputs[ad, q], inputs[ad, r], inputs[ad, s]
            e, f, g, h = inputs[other, p], inputs[other, q], inputs[other, r], inputs[other, s]
            for j in range(len(bias)):
                u, v, w, x = weights[p, j], weights[q, j], weights[r, j], weights[s, j]
                units[ad, j] += a * u + b * v + c * w + d * x
                units[other, j] += e * u + f * v + g * w + h * x
        for ad in range(count - count % 2, count):
            a, b, c, d = inputs[ad, p], inputs[ad, q], inputs[ad, r], inputs[ad, s]
            for j in range(len(bias)):
                u, v, w, x = weights[p, j], weights[q, j], weights[r, j], weights[s, j]
                units[ad, j] += a * u + b * v + c * w + d * x
    for ad in range(count):
        for p in on[used - used % 4 : used]:
            a = inputs[ad, p]
            for j in range(len(bias)):
                units[ad, j] += a * weights[p, j]
        for j in range(len(bias)):
            units[ad, j] = max(units[ad, j], zero)
    return units


@compiled_part
def _dot(one: Floats, other: Floats) -> np.float32:
    total = np.float32(0)
    for i in range(len(one)):
        total += one[i] * other[i]
    return total
