"""What served figures cost, how fast `evaluate` is beside `score`, and each model's served loss on the real logs."""

import argparse
import os
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from benchmarks.accuracy_streams import REAL_LOGS
from benchmarks.datasets import criteo_shaped
from benchmarks.pinned import last_cores, load_into_page_cache, run_pinned
from benchmarks.report import describe_machine, print_table
from streamfm.pipeline import train
from streamfm.pipeline.engines import load_kernels
from streamfm.pipeline.run import Run
from streamfm.settings import Settings
from streamfm.sources.opening import Sources

_STREAMFM = (sys.executable, "-m", "streamfm")


class _Unevaluated(Run):
    """A run with all monitoring except served figures."""

    def start_evaluating(self, sources: Sources) -> None:
        return None


def _trained(kind: type[Run], source: Path, **settings: Any) -> tuple[Run, float]:
    run = kind(Settings.of({"sources": [str(source)], **settings}))
    load_kernels(run.settings.model.name)
    started = time.perf_counter()
    train(run, run.open_sources(), threading.Event())
    return run, time.perf_counter() - started


def _cost(events: Path, model: str, repeats: int) -> dict[str, str]:
    def seconds(kind: type[Run], **more: Any) -> float:
        return _trained(kind, events, label="click", model=model, **more)[1]

    seconds(Run)  # the first run also pays for memory that the machine has not yet handed out
    rounds = [(seconds(_Unevaluated), seconds(Run), seconds(Run, delay=1000)) for _ in range(repeats)]
    sampled, exact = (statistics.median(1 - each[0] / each[at] for each in rounds) for at in (1, 2))
    return {"Model": model, "Throughput lost by default": f"{sampled:.1%}", "With --delay 1000": f"{exact:.1%}"}


def _memory(events: Path, delay: int) -> dict[str, str]:
    run = run_pinned([*_STREAMFM, "train", events, "--label", "click", "--model", "lr", "--delay", str(delay)])
    return {"--delay": f"{delay:,}", "Peak MiB": f"{run.peak_bytes >> 20}", "Seconds": f"{run.wall_seconds:.1f}"}


def _against_score(events: Path, model: str, repeats: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as store:
        run_pinned([*_STREAMFM, "train", events, "--label", "click", "--model", model, "--store", store])
        rounds = [
            [run_pinned([*_STREAMFM, command, store, events]).wall_seconds for command in ("score", "evaluate")]
            for _ in range(repeats)
        ]
    return {"Model": model, "evaluate's speed over score's": f"{statistics.median(a / b for a, b in rounds):.0%}"}


def _real(path: Path, **settings: Any) -> dict[str, str]:
    summary = _trained(Run, path, **REAL_LOGS[path.name] | {"compare": True} | settings)[0].summary()
    against_lr = summary["comparisons"][0]
    low, high = (bound / against_lr["logloss"] for bound in against_lr["interval"])
    row = {"Log": path.name.partition(".")[0], "Delay": str(settings["delay"])}
    row |= {each["model"]: f"{each['served_logloss']:.4f}" for each in summary["models"]}
    return row | {"ffm against lr": f"{(low + high) / 2:+.2%} ({low:+.2%} to {high:+.2%})"}


def main() -> None:
    parts = ("real", "cost", "memory", "evaluate")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    os.sched_setaffinity(0, last_cores())
    print(f"{options.events:,} Criteo-shaped events, one pinned core. {describe_machine()}.\n")
    if "real" in options.only and (datasets := os.environ.get("STREAMFM_DATASETS")):
        rows = [_real(Path(datasets, name), delay=1000) for name in REAL_LOGS]
        print_table([*rows, _real(Path(datasets, "kuairand.csv.gz"), time="time_ms", delay="11m")])
    if set(options.only) == {"real"}:
        return
    load_into_page_cache(events := criteo_shaped(options.events).training("jsonl"))
    if "cost" in options.only:
        print_table([_cost(events, model, options.repeats) for model in ("lr", "ffm")])
    if "memory" in options.only:
        print_table([_memory(events, delay) for delay in (1000, options.events // 20, options.events * 3 // 4)])
    if "evaluate" in options.only:
        print_table([_against_score(events, model, options.repeats) for model in ("lr", "ffm")])


if __name__ == "__main__":
    main()
