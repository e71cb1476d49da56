"""Rows in the shape of Criteo's display advertising challenge, with a known truth."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from adbandit.core.arrays import Array

# The published numbers of distinct values, of C1 to C26.
_SIZES = [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194]
_SIZES += [27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572]
BLOCK = 100_000
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def block(number: int) -> pa.Table:
    """`label`, 13 counts and 26 Zipf-distributed hex codes, some missing. A quarter are clicks."""
    rng, columns, logit = np.random.default_rng([1, number]), {}, np.full(BLOCK, -1.5)
    for i in range(13):
        counts = (rng.lognormal(1 + i % 5, 1 + i % 3 / 2, BLOCK) - (i == 1) * 2).astype(int)
        gaps = rng.random(BLOCK) < i % 4 * 0.15
        logit += np.where(gaps, 0, 0.25 * np.sin(np.log(counts + 3) + i))
        columns[f"I{i + 1}"] = pa.array(counts, mask=gaps)
    signs = []
    for i, size in enumerate(_SIZES):
        ranks = (size + 1.0) ** rng.random(BLOCK)  # the chance of a rank falls as 1 / rank
        codes = _mixed(ranks.astype(np.uint64) + np.uint64(i << 32))
        gaps = rng.random(BLOCK) < (i % 5 == 3) * 0.3
        effects = np.where(gaps, 0, (codes % 1001) / 500 - 1)
        logit, signs = logit + effects * (0.15, 0.3, 0.45)[i % 3], [*signs, np.sign(effects)]
        digits = _DIGITS[(codes[:, None] >> np.arange(0, 32, 4, dtype=np.uint64)) & np.uint64(15)]
        columns[f"C{i + 1}"] = pa.array(digits.view("S8").ravel(), mask=gaps).cast(pa.string())
    logit += 0.3 * signs[8] * signs[16] + 0.2 * signs[5] * signs[19]
    return pa.table({"label": (rng.random(BLOCK) < 1 / (1 + np.exp(-logit))) * 1} | columns)


def write(path: Path, rows: int) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for number in range(rows // BLOCK):
            pyarrow.csv.write_csv(block(number), file, options)


def _mixed(numbers: Array) -> Array:
    for _ in range(2):
        numbers = (numbers ^ numbers >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    return numbers >> np.uint64(32)
