"""`adbandit train` on files, beside Vowpal Wabbit. Start-up counts."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks import criteo
from benchmarks.speed.servers import environment
from benchmarks.table import Line

_ROWS, _LONG, _ROUNDS, _HOLDOUT = 1_000_000, 10_000_000, 3, 0.2
# A child's peak memory starts from its parent's, so a small process stands between.
_METER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(status)
"""


class _Run(NamedTuple):
    seconds: float
    megabytes: float
    log_loss: float


def measure(folder: Path) -> Iterator[Line]:
    path, env, unit = folder / "criteo.txt", default_settings(folder), " rows a CPU second"
    criteo.write(path, _ROWS)
    labels, files = _write_for_vowpal(folder / "criteo.vw"), [path, "--format", "criteo"]
    turns = [(_vowpal(folder, env), run_train(files, env)) for _ in range(_ROUNDS)]
    yield Line("Vowpal Wabbit, on a file", _ROWS / median(peer for peer, _ in turns), unit)
    yield Line("train", _ROWS / median(run.seconds for _, run in turns), unit)
    ratio, own = median(peer / run.seconds for peer, run in turns), turns[0][1]
    yield Line("that over Vowpal Wabbit's", ratio, least=0.6)
    ratio = own.log_loss / _vowpal_loss(folder, env, labels)
    yield Line("log loss over Vowpal Wabbit's", ratio, most=1)


def measure_long(folder: Path) -> Iterator[Line]:
    """Ten million rows, against one million in the same form."""
    env = default_settings(folder)
    for form in ("in order", "newest first", "in two files"):
        short, long = (run_train(_write(form, rows, folder), env) for rows in (_ROWS, _LONG))
        ratio = long.seconds / short.seconds * _ROWS / _LONG
        yield Line(f"{_LONG:,} rows {form}: CPU a row over that at {_ROWS:,}", ratio, most=1.2)
        yield Line("peak memory", long.megabytes, " MB", most=2000)


def default_settings(folder: Path) -> dict[str, str]:
    return {k: v for k, v in environment(folder / "files").items() if not k.endswith("__HIDDEN")}


def _write(form: str, rows: int, folder: Path) -> list[str | Path]:
    log, clicks, size = folder / "log.csv", folder / "clicks.csv", criteo.BLOCK
    with log.open("wb") as first, clicks.open("wb") as second:
        for number in range(rows // size):
            block, counter = criteo.block(number), number * size + np.arange(size)
            options = pyarrow.csv.WriteOptions(include_header=not number, quoting_style="none")
            if form == "in two files":
                block = block.append_column("request_id", pa.array(counter))
                clicked = block.filter(pc.field("label") == 1).select(["request_id"])
                pyarrow.csv.write_csv(clicked, second, options)
                block = block.drop_columns("label")
            else:
                seconds = 1_700_000_000 + (counter if form == "in order" else -counter)
                block = block.append_column("timestamp", pa.array(seconds))
            pyarrow.csv.write_csv(block, first, options)
    return [log, "--clicks", clicks] if form == "in two files" else [log]


def _write_for_vowpal(path: Path) -> np.ndarray:
    """Counts in logarithmic bins, as is usual for these data. Returns the holdout's labels."""
    held, blocks = [], _ROWS // criteo.BLOCK
    with path.open("w") as file:
        for number in range(blocks):
            block = criteo.block(number)
            labels, parts = block["label"].to_numpy(), []
            for name in block.column_names[1:]:
                values = block[name]
                if name.startswith("I"):
                    bins = pc.floor(pc.multiply(pc.ln(pc.add(values, 3)), 3))
                    values = bins.cast(pa.int64()).cast(pa.string())
                parts.append(pc.binary_join_element_wise(f" {name}", values, "=").fill_null(""))
            heads = np.where(labels, "1 |", "-1 |")
            if number >= blocks * (1 - _HOLDOUT):
                heads[:] = "|"
                held.append(labels)
            lines = pc.binary_join_element_wise(pa.array(heads), *parts, "\n", "")
            file.writelines(lines.to_pylist())
    return np.concatenate(held)


def _vowpal(folder: Path, env: dict[str, str], *more: str | Path) -> float:
    """The seconds of one pass, which does not learn the holdout. Of 0.05 to 0.5, 0.2 does best."""
    options = ["-b", "21", "-l", "0.2", "--loss_function", "logistic", "--quiet"]
    return _metered(["vowpalwabbit", "-d", folder / "criteo.vw", *options, *more], env)[1]


def _vowpal_loss(folder: Path, env: dict[str, str], labels: np.ndarray) -> float:
    """A run of its own, as writing predictions nearly doubles its time."""
    _vowpal(folder, env, "-p", folder / "logits")
    logits = np.loadtxt(folder / "logits")[-len(labels) :]
    return float(np.mean(np.logaddexp(0, logits) - labels * logits))


def run_train(files: Sequence[str | Path], env: dict[str, str]) -> _Run:
    command = ["adbandit_services", "train", *files, "--no-publish", "--json"]
    output, seconds, megabytes = _metered(command, env)
    return _Run(seconds, megabytes, json.loads(output)["log_loss"])


def _metered(module: Sequence[str | Path], env: dict[str, str]) -> tuple[str, float, float]:
    """Its output, CPU seconds and peak megabytes."""
    command = [sys.executable, "-c", _METER, sys.executable, "-m", *module]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    *lines, used = done.stdout.splitlines()
    return "\n".join(lines), *map(float, used.split())
