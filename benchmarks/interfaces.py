"""Every way in, small and large, against our own JSON lines and against a library that only reads the same input."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

import streamfm
from benchmarks.datasets import criteo_shaped
from benchmarks.interfaces_data import NESTED_COLUMNS, events_file
from benchmarks.pinned import Run, last_cores, load_into_page_cache, run_pinned
from benchmarks.report import describe_machine
from streamfm.simulation import LABEL
from streamfm.sources.files.blocks import file_blocks

_SMALL = 1000  # events in a small file
_SINGLE_CALLS = 300
_COSTLY = 5  # times fewer events, where each is large or its model is
_STREAMFM = (sys.executable, "-m", "streamfm")
_NO_AVX_512 = ("NUMBA_CPU_NAME=x86-64-v3", "NUMBA_CPU_FEATURES=")
_SPARSE_TEXT = {"VW": "vw", "libffm": "libffm", "libsvm": "libsvm"}
_NAME_WIDTH, _CELL_WIDTH = 26, 12

Row = dict[str, str]


class Timing(NamedTuple):
    """In seconds. `large` and the peer's are for each event."""

    small: float
    large: float
    peer: float | None = None


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def _file(name: str, events: int) -> Path:
    if name in _SPARSE_TEXT.values():
        path = (criteo_shaped(events, 1) if events == _SMALL else criteo_shaped(events)).training(name)
    else:
        path = events_file(name, events)
    load_into_page_cache(path)
    return path


def _train(name: str, events: int, *options: str | Path, env: Iterable[str] = ()) -> tuple[float, Run]:
    """The seconds from the first byte to the last event, with the choice of fields, and the whole run."""
    label = [] if name in _SPARSE_TEXT.values() else ["--label", LABEL]
    run = run_pinned(["env", *env, *_STREAMFM, "train", _file(name, events), *label, *options, "--json"])
    summary = json.loads(run.output.splitlines()[-1])
    if summary["learned"] != events:
        raise SystemExit(f"{name}: learned {summary['learned']:,} of {events:,} events")
    return summary["seconds"]["learning"], run


def _training(
    name: str, events: int, model: str, peer: Callable[[Path], Any] | None = None, env: Iterable[str] = ()
) -> Timing:
    train = partial(_train, name, env=env)
    # The better of two runs: the first may compile, or pay for memory that the machine has not yet handed out.
    small = min(train(_SMALL, "--model", model)[1].wall_seconds for _ in range(2))
    large = min(train(events, "--model", model)[0] for _ in range(2)) / events
    return Timing(small, large, _seconds(peer, _file(name, events)) / events if peer else None)


def _decompress(path: Path) -> None:
    for _ in file_blocks(path):
        pass


def _files(events: int) -> dict[str, Callable[[], Timing]]:
    """`streamfm train --model lr`, where reading counts most. The peer only reads: pyarrow, or polars for Avro."""
    nested = [f"STREAMFM_FIELDS={','.join(column.name for column in NESTED_COLUMNS)}"]
    train = partial(_training, events=events, model="lr")
    return {
        "JSON lines": partial(train, "criteo.jsonl", peer=pyarrow.json.read_json),
        "JSON, shuffled keys": partial(train, "shuffled.jsonl"),
        "JSON, escapes": partial(train, "escaped.jsonl"),
        "JSON, 6 fields of 2 KB": partial(
            train, "nested.jsonl", events=events // _COSTLY, peer=pyarrow.json.read_json, env=nested
        ),
        "JSON array": partial(train, "criteo.json"),
        "JSON, gzip": partial(train, "criteo.jsonl.gz", peer=_decompress),
        "CSV": partial(train, "criteo.csv", peer=pyarrow.csv.read_csv),
        "CSV, quoted": partial(train, "quoted.csv", peer=pyarrow.csv.read_csv),
        "CSV, gzip": partial(train, "criteo.csv.gz", peer=pyarrow.csv.read_csv),
        "Parquet": partial(train, "criteo.parquet", peer=pyarrow.parquet.read_table),
        "Avro": partial(train, "criteo.avro", peer=polars.read_avro),
        **{title: partial(train, name) for title, name in _SPARSE_TEXT.items()},
    }


def _models(events: int) -> dict[str, Callable[[], Timing]]:
    """`streamfm train` with FFM, on JSON lines."""
    train = partial(_training, events=events // _COSTLY, model="ffm")
    return {
        "39 fields, k=4": partial(train, "criteo.jsonl"),
        "5 fields": partial(train, "narrow.jsonl"),
        "100 fields": partial(train, "wide.jsonl"),
        **{f"k={k}": partial(train, "criteo.jsonl", env=[f"STREAMFM_K={k}"]) for k in (2, 8, 32)},
        "3 lists of up to 10": partial(train, "lists.jsonl"),
        "no AVX-512": partial(train, "criteo.jsonl", env=_NO_AVX_512),
    }


def _in_memory(form: str, events: int) -> Any:
    if form in ("JSON lines", "dicts"):
        lines = _file("criteo.jsonl", events).read_bytes()
        return lines if form == "JSON lines" else msgspec.json.Decoder().decode_lines(lines)
    table = pyarrow.parquet.read_table(_file("criteo.parquet", events))
    return table.to_pandas() if form == "pandas" else polars.from_arrow(table)


def _calling(verb: str, form: str, events: int) -> Timing:
    learner, first = streamfm.Learner(label=LABEL, model="lr"), _in_memory(form, _SMALL)
    learner.learn(first)
    if form == "JSON lines":
        singles = first.splitlines()
    else:
        singles = first if form == "dicts" else [first[at : at + 1] for at in range(_SINGLE_CALLS)]
    many, call = _in_memory(form, events), getattr(learner, verb)
    if verb == "score":
        learner.learn(_in_memory("polars", events // _COSTLY))
    small = sorted(_seconds(call, single) for single in singles[:_SINGLE_CALLS])[_SINGLE_CALLS // 2]
    return Timing(small, _seconds(call, many) / events)


def _calls(verb: str, events: int) -> dict[str, Callable[[], Timing]]:
    """`Learner` with LR. Small is one event."""
    return {form: partial(_calling, verb, form, events) for form in ("JSON lines", "dicts", "pandas", "polars")}


def _write_to_disk(data: bytes, path: Path) -> None:
    with path.open("wb", buffering=0) as file:
        file.write(data)
        os.fsync(file.fileno())


def _store_steps(events: int, folder: Path) -> dict[str, tuple[float, float | None]]:
    """The seconds that each step takes, and those for its peer."""
    store, path = folder / str(events), _file("criteo.jsonl", events)
    with streamfm.Learner(label=LABEL, store=store) as learner:
        learning, saving = _seconds(learner.learn, path.read_bytes()), _seconds(learner.checkpoint)
    files = [file for file in store.rglob("*") if file.is_file()]
    copying = sum(_seconds(_write_to_disk, file.read_bytes(), folder / file.name) for file in files)
    resuming = _seconds(lambda: streamfm.Learner(store=store).close())
    reading = {file: _seconds(file.read_bytes) for file in files}
    return {
        "learn": (learning, None),
        "checkpoint": (saving, copying),
        "resume": (resuming, sum(reading.values())),
        "load": (_seconds(streamfm.load, store), sum(reading[file] for file in files if "weights" in file.name)),
        "streamfm score": (run_pinned([*_STREAMFM, "score", store, path]).wall_seconds, None),
    }


def _stores(events: int) -> dict[str, Callable[[], Timing]]:
    """FFM's store, by events learned. The peer writes or reads the same bytes. `streamfm score` has its start-up."""
    steps: list[dict[str, tuple[float, float | None]]] = []

    def timing(step: str) -> Timing:
        for count in (_SMALL, _SMALL, events)[len(steps) :]:  # the first may compile
            with tempfile.TemporaryDirectory() as folder:
                steps.append(_store_steps(count, Path(folder)))
        large, peer = steps[-1][step]
        return Timing(steps[-2][step][0], large / events, peer and peer / events)

    return {step: partial(timing, step) for step in ("learn", "checkpoint", "resume", "load", "streamfm score")}


def _compared(cases: Mapping[str, Callable[[], Timing]]) -> Iterator[Row]:
    baseline = None
    for name, measure in cases.items():
        small, large, peer = measure()
        baseline = baseline or large
        yield {
            "What": name,
            "Small, ms": f"{small * 1e3:,.3f}" if small < 0.01 else f"{small * 1e3:,.0f}",
            "µs an event": f"{large * 1e6:.2f}",
            "Times first": f"{large / baseline:.2f}",
            "Peer's µs": f"{peer * 1e6:.2f}" if peer else "",
            "Times peer": f"{large / peer:.2f}" if peer else "",
        }


def _growth(events: int) -> Iterator[Row]:
    """`streamfm train` with FFM in 64 MiB, which both runs fill: ten times the events against a tenth of them."""
    for name in "criteo.jsonl", "criteo.csv", "criteo.parquet":
        _train(name, _SMALL)
        (few, first), (many, second) = (_train(name, count, "--memory", "64MiB") for count in (events // 10, events))
        yield {
            "What": Path(name).suffix,
            "Time": f"{many / few:.1f}",
            "Peak memory": f"{second.peak_bytes / first.peak_bytes:.2f}",
            "Peak, MiB": f"{first.peak_bytes >> 20} to {second.peak_bytes >> 20}",
        }


def _print_as_they_come(title: str, about: str | None, rows: Iterator[Row]) -> None:
    print(f"{title}: {about}\n", flush=True)
    first = next(rows)
    widths = [_NAME_WIDTH] + [_CELL_WIDTH] * (len(first) - 1)
    for cells in chain([first, ["-" * width for width in widths]], (row.values() for row in chain([first], rows))):
        print("|", " | ".join(map(str.ljust, cells, widths)), "|", flush=True)
    print()


def main() -> None:
    tables = {
        "files": _files,
        "models": _models,
        "learn": partial(_calls, "learn"),
        "score": partial(_calls, "score"),
        "store": _stores,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="how many make a large input")
    parser.add_argument("--only", nargs="+", help=f"tables ({', '.join(tables)}, growth), or parts of rows' names")
    options = parser.parse_args()

    def is_wanted(table: str, name: str) -> bool:
        return not options.only or table in options.only or any(part.lower() in name.lower() for part in options.only)

    os.sched_setaffinity(0, last_cores())
    pa.set_cpu_count(1)
    print(f"{options.events:,} Criteo-shaped events, or a fifth as many for models and 2 KB events. ", end="")
    print(f"A small run has {_SMALL:,} and includes start-up. One pinned core. Ratios are of time.")
    print(describe_machine(), end=".\n\n")
    for table, cases_for in tables.items():
        cases = cases_for(options.events)
        if wanted := [name for name in cases if is_wanted(table, name)]:
            chosen = {name: cases[name] for name in (next(iter(cases)), *wanted)}
            _print_as_they_come(table, getattr(cases_for, "func", cases_for).__doc__, _compared(chosen))
    if is_wanted("growth", ""):
        _print_as_they_come("growth", _growth.__doc__, _growth(options.events))


if __name__ == "__main__":
    main()
