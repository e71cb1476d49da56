"""Default `adbandit train` against a tuned hashed logistic regression.

python benchmarks/warm_start.py [--adult FOLDER] [--seeds 0 1 2]
"""

import argparse
import csv
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ADBANDIT = [sys.executable, "-m", "adbandit_services"]
BINS = (8, 16, 32, 64, 128, 256)
CS = (0.01, 0.03, 0.1, 0.2, 0.3, 1.0, 3.0, 10.0, 30.0)
HOLDOUT = 0.2


def write_long_tail(path: Path, seed: int, rows: int = 100_000) -> None:
    """Zipf categories, most seen once or twice, with additive effects: the baseline's own model."""
    import numpy as np

    rng = np.random.default_rng(seed)
    logit, columns = np.full(rows, -2.4), {}
    for name, size, spread in [
        ("ad_id", 2_000, 0.5),
        ("user", 200_000, 0.5),
        ("site", 20_000, 0.5),
        ("query", 100_000, 0.3),
        ("session", 500_000, 0.0),
        ("city", 1_000, 0.3),
        ("device", 4, 0.3),
    ]:
        weights = 1 / np.arange(1, size + 1)
        codes = rng.choice(size, rows, p=weights / weights.sum())
        logit += rng.normal(0, spread, size)[codes]
        columns[name] = [f"{name[0]}{code}" for code in codes]
    columns["age"] = age = rng.integers(18, 80, rows)
    columns["spend"] = spend = rng.lognormal(3, 1, rows).round(2)
    logit += 0.4 * np.cos((age - 30) / 12) + 0.3 * (np.log(spend) - 3)
    columns["click"] = (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(int)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def read_rows(paths: list[Path]) -> tuple[list[list[str]], list[bool]]:
    """The baseline reads for itself, so that a fault of the product's reader cannot hide."""
    rows = []
    for path in paths:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            rows += [row for row in csv.reader(file, skipinitialspace=True) if row]
    rows = rows[rows[0][-1] == "click" :]
    return [row[:-1] for row in rows], [row[-1] in ("1", ">50K", ">50K.") for row in rows]


def hashed(rows: list[list[str]], known: int, bins: int) -> Any:
    """One-hot hashed features; numbers by the quantile bins of the first `known` rows."""
    import numpy as np
    from sklearn.feature_extraction import FeatureHasher

    columns = []
    for n, cells in enumerate(zip(*rows, strict=True)):
        if cells[0][0].isdigit() and cells[0][-1].isdigit():
            numbers = np.array(cells, dtype=float)
            # Quantiles of the distinct values, or a column of mostly zeros would get two bins.
            edges = np.quantile(np.unique(numbers[:known]), np.linspace(0, 1, bins + 1)[1:-1])
            cells = np.searchsorted(edges, numbers)
        columns.append([f"{n}={cell}" for cell in cells])
    hasher = FeatureHasher(2**20, input_type="string", alternate_sign=False)
    matrix = hasher.transform(zip(*columns, strict=True))
    return matrix[:, np.unique(matrix.indices)]  # empty columns would only slow the solver


def baseline(paths: list[Path]) -> tuple[str, dict[str, Any]]:
    """Bins and C by log loss on the last fifth of the training rows, then a fit on all of them."""
    from sklearn.linear_model import LogisticRegression

    from adbandit.evaluation.quality import quality

    rows, labels = read_rows(paths)
    train = len(rows) - round(len(rows) * HOLDOUT)
    inner = train - round(train * HOLDOUT)

    def score(matrix: Any, c: float, start: int, stop: int) -> Any:
        model = LogisticRegression(C=c, solver="newton-cg", tol=1e-6, max_iter=200)
        model.fit(matrix[:start], labels[:start])
        return quality(labels[start:stop], model.predict_proba(matrix[start:stop])[:, 1])

    losses = {}
    for bins in BINS:
        matrix = hashed(rows, inner, bins)
        losses |= {(bins, c): score(matrix, c, inner, train).log_loss for c in CS}
    bins, c = min(losses, key=losses.get)
    result = score(hashed(rows, train, bins), c, train, len(rows))
    return f"logistic regression, {bins} bins, C = {c:g}", result._asdict()


def compare(name: str, paths: list[Path], folder: Path) -> None:
    command = [*ADBANDIT, "train", *paths, "--no-publish", "--json", "--data-dir", folder]
    output = subprocess.check_output(command)
    for model, result in [("adbandit train", json.loads(output)), baseline(paths)]:
        figures = f"{result['auc']:.4f} | {result['log_loss']:.4f} | {result['calibration']:.3f}"
        print(f"| {name} | {model} | {figures} |", flush=True)


def measure_quality(args: argparse.Namespace, folder: Path) -> None:
    print("| Data | Model | AUC | Log loss | Predicted / observed |\n|---|---|---|---|---|")
    if args.adult:
        compare("Adult", [args.adult / "adult.data.gz", args.adult / "adult.test.gz"], folder)
    for seed in args.seeds:
        write_long_tail(folder / "tail.csv", seed)
        compare(f"Long tail, seed {seed}", [folder / "tail.csv"], folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--adult", type=Path, help="a folder with adult.{data,test}.gz")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure_quality(args, Path(folder))


if __name__ == "__main__":
    main()
