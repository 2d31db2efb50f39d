"""Single-event requests over HTTP: the top rate against empty handlers, and latency with and without swaps.

The server has one core, and the load comes from another. Needs wrk.
"""

import argparse
import json
import os
import shutil
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

import streamfm
from benchmarks.load import CONNECTIONS, Replies, at_fixed_rate, top_rate
from benchmarks.pinned import last_cores
from benchmarks.report import describe_machine, print_progress, print_table
from benchmarks.servers import fetch, started, wait_for, wait_until_ready
from streamfm.simulation import CRITEO_COLUMNS, LABEL, Traffic
from streamfm.snapshots.store import Store

_FIRST_EVENTS = 500_000
_EVENTS_PER_SWAP = 20_000
_DISTINCT_REQUESTS = 20_000
_EMPTY_HANDLERS = {"Empty Starlette route": "starlette", "Empty ASGI function": "bare"}


class Swaps:
    """Snapshots written beforehand, so that the learner's CPU is not measured, and put in `store` one at a time."""

    def __init__(self, folder: Path, traffic: Traffic, count: int) -> None:
        self.store, self._staged, learners = folder / "served", folder / "staged", folder / "learned"
        self._steps: list[list[Path]] = []
        self.newest = ""
        fields, never = [column.name for column in CRITEO_COLUMNS], "1d"
        with streamfm.Learner(
            label=LABEL, model="ffm", k=4, fields=fields, store=learners, checkpoint_every=never
        ) as learner:
            for number, events in enumerate([_FIRST_EVENTS] + [_EVENTS_PER_SWAP] * count):
                learner.learn(traffic.take(events).json_lines())
                if not Store(learners).manifest(learner.publish()).parent and number:
                    raise SystemExit(f"swap {number} would be a full snapshot, not a delta: ask for fewer")
                self._stage(learners)
            learner.close(save=False)
        self.sizes = [sum((self._staged / file).stat().st_size for file in step) for step in self._steps[1:]]
        self.next()

    def next(self) -> None:
        for file in self._steps.pop(0):
            _link(self._staged / file, self.store / file)
            self.newest = file.stem

    def _stage(self, store: Path) -> None:
        """Keep the new files from retention, parts first and the manifest last."""
        files = [path.relative_to(store) for kind in ("parts", "manifests") for path in (store / kind).iterdir()]
        self._steps.append([file for file in files if not (self._staged / file).exists()])
        for file in self._steps[-1]:
            _link(store / file, self._staged / file)


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.hardlink_to(source)


def _rate_rows(rates: dict[str, list[float]]) -> list[dict[str, str]]:
    rows = []
    for name, measured in rates.items():
        ratios = sorted(np.divide(rates["streamfm"], measured))
        rows.append(
            {
                "Handler": name,
                "Requests/s": f"{median(measured):,.0f}",
                "streamfm against it": f"{median(ratios):.0%} ({ratios[0]:.0%} to {ratios[-1]:.0%})",
            }
        )
    return rows


def _latency_rows(runs: dict[str, list[Replies]]) -> list[dict[str, str]]:
    milliseconds = {name: np.concatenate([run.seconds for run in some]) * 1000 for name, some in runs.items()}
    return [
        {
            "Swaps": name,
            **{f"p{rank:g}, ms": f"{np.percentile(milliseconds[name], rank):.2f}" for rank in (50, 99, 99.9)},
            "p99 of each run": ", ".join(f"{np.percentile(run.seconds, 99) * 1000:.2f}" for run in some),
            "p99 ratio": f"{np.percentile(milliseconds[name], 99) / np.percentile(milliseconds['None'], 99):.2f}x",
            "Failed": f"{sum(run.failed for run in some):,}",
            "Swaps seen in replies": str(sum(len(run.snapshots) - 1 for run in some)),
        }
        for name, some in runs.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark http", description=__doc__)
    parser.add_argument("--seconds", type=int, default=4, help="of each run (default %(default)s)")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each kind (default %(default)s)")
    options = parser.parse_args()
    if not shutil.which("wrk") or len(last_cores(2)) < 2:
        raise SystemExit("this needs two cores and wrk (apt-get install wrk)")
    load_core, server_core = last_cores(2)

    with ExitStack() as stack:
        print_progress("Writing snapshots")
        traffic, folder = Traffic(CRITEO_COLUMNS), Path(stack.enter_context(tempfile.TemporaryDirectory()))
        swaps = Swaps(folder, traffic, options.seconds * options.repeats)
        bodies = [b'{"events":[%s]}' % line for line in traffic.take(_DISTINCT_REQUESTS).json_lines().splitlines()]
        commands = {"streamfm": ("streamfm", "serve", swaps.store, "--port", 0)}
        commands |= {name: ("benchmarks.empty_server", kind) for name, kind in _EMPTY_HANDLERS.items()}
        servers = {name: stack.enter_context(started(*words, cores=[server_core])) for name, words in commands.items()}
        wait_until_ready(servers["streamfm"])
        os.sched_setaffinity(0, [load_core])

        print_progress("Finding the top rates")
        rates = defaultdict(list)
        for _ in range(options.repeats):
            for name, server in servers.items():
                rates[name].append(top_rate(f"{server.url}/v1/score", bodies, options.seconds))

        print_progress("Timing replies")
        url, rate, runs = f"{servers['streamfm'].url}/v1/score", median(rates["streamfm"]) / 2, defaultdict(list)
        for _ in range(options.repeats):
            for name, each_second in ("None", lambda: None), ("Every second", swaps.next):
                runs[name].append(at_fixed_rate(url, bodies, rate, options.seconds, each_second))
            wait_for(lambda: json.loads(fetch(url, bodies[0]))["snapshot"] == swaps.newest, "the last swap")

    print(f"FFM k=4, 39 fields, {CONNECTIONS} connections, {options.repeats} turns of {options.seconds} s each.")
    print(describe_machine(), end=".\n\n")
    print_table(_rate_rows(rates))
    print(
        f"At {rate:,.0f} requests a second, with {len(swaps.sizes)} swaps of {_EVENTS_PER_SWAP:,} events each "
        f"(median {median(swaps.sizes) / 1e6:.0f} MB, largest {max(swaps.sizes) / 1e6:.0f} MB):\n"
    )
    print_table(_latency_rows(runs))


if __name__ == "__main__":
    main()
