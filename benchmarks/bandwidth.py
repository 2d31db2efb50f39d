"""How far the FFM and POLY2 kernels are from what this machine's memory allows one core.

Each is timed beside a loop that only adds to the same weights in the same order, and FFM also beside a loop that
adds to a gibibyte from end to end.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numba
import numpy as np

from benchmarks.datasets import criteo_shaped
from benchmarks.featurized import run_and_batches, seconds_to_learn
from benchmarks.pinned import last_cores
from benchmarks.report import describe_machine, print_table
from streamfm.compiled.simd import LANES, load, prefetch, splat, store
from streamfm.features.batch import Batch
from streamfm.models.memory import reserve
from streamfm.models.model import Model

_TIMED_BATCHES = 100
_ROWS_AHEAD = 8


@numba.njit
def _touch_rows(factors, rows):
    width = factors[0].size
    for at in range(len(rows)):
        start, upcoming = rows[at] * width, rows[min(at + _ROWS_AHEAD, len(rows) - 1)] * width
        for lane in range(0, width, LANES):
            prefetch(factors, upcoming + lane)
            store(factors, start + lane, load(factors, start + lane) + splat(0))


@numba.njit
def _touch_pairs(pairs, slots):
    for slot in slots:
        pairs[slot, 1] += np.float32(1)


def _toucher(model: Model, batch: Batch) -> Callable[[], None]:
    if model.shape.model == "ffm":
        return partial(_touch_rows, model.weights["v"], model.table.rows_of(batch.key))
    keys = (batch.key.astype(np.uint32) | 1).reshape(len(batch.reason), -1)
    later, earlier = np.tril_indices(keys.shape[1], -1)
    slots = keys[:, later] * keys[:, earlier] >> 32 - model.shape.pair_bits
    return partial(_touch_pairs, model.weights["pairs"], slots.ravel())


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _row(events: str, name: str) -> dict[str, str]:
    run, deliveries = run_and_batches(events, name)
    deliveries = [(chunk, batch) for chunk, batch in deliveries if len(chunk)]
    seconds_to_learn(run, deliveries[:-_TIMED_BATCHES])
    model, learning, touching = run.started.model, [], []
    timed = [batch for _, batch in deliveries[-_TIMED_BATCHES:]]
    for batch in timed:
        learning.append(_seconds(partial(model.learn, batch, run.started.rates)) / len(batch.reason))
    for batch in timed:
        touching.append(_seconds(_toucher(model, batch)) / len(batch.reason))
    fields = model.shape.fields
    updated = (
        fields * model.weights["v"][0].nbytes
        if name == "ffm"
        else fields * (fields - 1) // 2 * model.weights["pairs"][0].nbytes
    )
    return {
        "Model": name.upper(),
        "Bytes updated per event": f"{updated:,}",
        "Kernel, µs": f"{median(learning) * 1e6:.2f}",
        "Kernel, GB/s": f"{updated / median(learning) / 1e9:.1f}",
        "Only touching them, µs": f"{median(touching) * 1e6:.2f}",
        "Kernel's time over that": f"{median(learning) / median(touching):.1f}x",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark bandwidth", description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    events = str(criteo_shaped(parser.parse_args().events).training("jsonl"))
    os.sched_setaffinity(0, last_cores())
    print(f"{describe_machine()}; one pinned core; medians of the last {_TIMED_BATCHES} batches.\n")
    print_table([_row(events, name) for name in ("ffm", "poly2")])
    flat = reserve((1 << 20, 256), np.float32)
    sweep = partial(_touch_rows, flat, np.arange(len(flat), dtype=np.uint32))
    print(
        f"From end to end, one core updates {flat.nbytes / median(_seconds(sweep) for _ in range(5)) / 1e9:.1f} GB/s."
    )


if __name__ == "__main__":
    main()
