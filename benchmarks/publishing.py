"""What publishing costs: learner CPU at a live rate, load time, and the loss of 16-bit deltas on the real logs."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

import streamfm
from benchmarks.datasets import criteo_shaped
from benchmarks.report import describe_machine, print_progress, print_table
from streamfm.settings import Settings
from streamfm.snapshots.store import Store
from streamfm.sources.opening import open_source
from streamfm.sources.stream import chunks_in

_RATE = 20_000
_TICKS_PER_SECOND = 20
_WARM_EVENTS = 500_000
_REAL_LOGS = {
    "kuairand.csv.gz": {"label": "is_click", "ignore": "time_ms,date", "number": "duration_ms"},
    "criteo.tsv.gz": {"label": "1", "header": False, "number": [str(column) for column in range(2, 15)]},
    "avazu.csv.gz": {"label": "click", "ignore": "id,hour"},
    "bank.csv.gz": {"label": "y", "ignore": "duration"},
}


def _blocks(path: Path, events: int) -> Iterator[bytes]:
    with path.open("rb") as lines:
        while block := b"".join(islice(lines, events)):
            yield block


def _live(events: Path, publish_every: str | None, seconds: int) -> dict[str, str]:
    """Feeds a warm learner at a fixed rate. Lag is how late it is when each tick's events are learned."""
    blocks, lags = _blocks(events, _RATE // _TICKS_PER_SECOND), []
    with tempfile.TemporaryDirectory() as store:
        learner = streamfm.Learner(label="click", store=store, checkpoint_every="1h", publish_every=publish_every)
        learner.learn(b"".join(islice(blocks, _WARM_EVENTS * _TICKS_PER_SECOND // _RATE)))
        learner.checkpoint()
        live, before = list(islice(blocks, seconds * _TICKS_PER_SECOND)), Store(store).names()
        started, cpu = time.monotonic(), time.process_time()
        for tick, block in enumerate(live):
            due = started + tick / _TICKS_PER_SECOND
            time.sleep(max(due - time.monotonic(), 0))
            learner.learn(block)
            lags.append(time.monotonic() - due)
        cpu = (time.process_time() - cpu) / (time.monotonic() - started)
        learner.close(save=False)
        deltas = [Store(store).manifest(name) for name in Store(store).names() if name not in before]
    thirds = [statistics.median(third) for third in np.array_split(lags, 3)]
    return {
        "Publishing": publish_every or "never",
        "Share of a core": f"{cpu:.1%}",
        "Snapshots": str(len(deltas)),
        "MB each": f"{sum(part.size for delta in deltas for part in delta.parts) / max(len(deltas), 1) / 1e6:.1f}",
        "Median lag by thirds, ms": ", ".join(f"{1000 * lag:.0f}" for lag in thirds),
        "Worst lag, ms": f"{1000 * max(lags):.0f}",
    }


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _loading(events: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as store:
        with streamfm.Learner(label="click", store=store, memory="2200MiB", checkpoint_every="1h") as learner:
            for block in _blocks(events, 100_000):
                learner.learn(block)
        del learner
        files = sorted(Path(store).glob("parts/*.weights-*"))
        streamfm.load(store)
        pairs = [
            (_seconds(lambda: streamfm.load(store)), _seconds(lambda: [file.read_bytes() for file in files]))
            for _ in range(3)
        ]
        loading, reading = map(statistics.median, zip(*pairs, strict=True))
        return {
            "Weights, MiB": f"{sum(file.stat().st_size for file in files) / 2**20:,.0f}",
            "Load, s": f"{loading:.2f}",
            "Read into memory, s": f"{reading:.2f}",
            "Ratio": f"{loading / reading:.1f}x",
        }


def _halving(path: Path, settings: dict[str, object]) -> dict[str, str]:
    """All but the first event go into one delta, which scores the last fifth of the log."""
    given = Settings.of(settings)
    chunks = chunks_in(open_source([str(path)], given.sources, given.paths, learning=False).read({}))
    table = pa.concat_tables(chunk.table for chunk in chunks)
    cut, row = len(table) * 4 // 5, {"Log": path.name.partition(".")[0]}
    clicks = np.isin(table[settings["label"]][cut:].cast(pa.string()).to_numpy(), ["1", "yes"])
    settings = {name: value for name, value in settings.items() if name != "header"}  # a table has none
    for model in "poly2", "fm", "ffm":
        with tempfile.TemporaryDirectory() as store, streamfm.Learner(**settings, model=model, store=store) as learner:
            learner.learn(table[:1])
            learner.publish()
            learner.learn(table[1:cut])
            learner.publish()
            exact, halved = (
                -np.log(np.where(clicks, scores, 1 - scores)).mean()
                for scores in (learner.score(table[cut:]), streamfm.load(store).score(table[cut:]))
            )
        row[f"{model.upper()}, change in log loss"] = f"{halved / exact - 1:+.5%}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20, help="of live traffic, for each setting")
    options = parser.parse_args()

    events = criteo_shaped(2_000_000).training("jsonl")
    print(f"FFM k=4, 39 fields, {_RATE:,} events a second. {describe_machine()}.\n")
    print_table([_live(events, every, options.seconds) for every in (None, "1s")])
    print_table([_loading(events)])
    if folder := os.environ.get("STREAMFM_DATASETS"):
        print_table([_halving(Path(folder, name), settings) for name, settings in _REAL_LOGS.items()])
    else:
        print_progress("Skipping the real logs, as STREAMFM_DATASETS is unset.")


if __name__ == "__main__":
    main()
