"""Throughput with 1% of records bad, against the same file with none, dead-letter file included."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.datasets import criteo_shaped
from benchmarks.learners import Streamfm
from benchmarks.pinned import load_into_page_cache
from benchmarks.report import describe_machine, print_table

_FAULTS = (
    lambda line: line[: len(line) // 2] + b"\n",
    lambda line: line.replace(b'"click"', b'"clack"'),
    lambda line: line.replace(b'"click":', b'"click":"maybe","was":'),
    lambda line: line.replace(b'"C26":', b'"C26":"\xff","was":'),
)


def _write_spoiled(clean: Path, spoiled: Path) -> None:
    with clean.open("rb") as lines, spoiled.open("wb") as out:
        for number, line in enumerate(lines, 1):
            out.write(line if number % 100 else _FAULTS[number // 100 % len(_FAULTS)](line))


def _seconds(model: str, events: Path) -> float:
    load_into_page_cache(events)
    with tempfile.TemporaryDirectory() as folder:
        learner = Streamfm(f"--model {model} --dead-letters {folder}/rejected.jsonl")
        return learner.train(events, Path(folder)).learning_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    clean, rows = criteo_shaped(options.events).training("jsonl"), []
    with tempfile.TemporaryDirectory() as folder:
        spoiled = Path(folder, "spoiled.jsonl")
        _write_spoiled(clean, spoiled)
        for model in "lr", "ffm":
            ratios = sorted(_seconds(model, clean) / _seconds(model, spoiled) for _ in range(options.repeats))
            spread = f"{ratios[0]:.0%} to {ratios[-1]:.0%}"
            rows.append({"Model": model.upper(), "Throughput": f"{statistics.median(ratios):.0%}", "Range": spread})
    print(f"{options.events:,} Criteo-shaped events, one pinned core, median of {options.repeats} pairs of runs.")
    print(describe_machine(), end=".\n\n")
    print_table(rows)


if __name__ == "__main__":
    main()
