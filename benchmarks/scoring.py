"""Ranking against scoring the merged events, and one event against Vowpal Wabbit. FFM, k=4, 39 fields."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
import vowpalwabbit

import streamfm
from benchmarks.pinned import last_cores
from benchmarks.report import describe_machine, print_progress, print_table
from streamfm.serving.scorer import Scorer
from streamfm.simulation import CRITEO_COLUMNS, LABEL, Traffic

_CANDIDATES = 500
_CANDIDATE_FIELDS = 10
_EVENTS_AT_ONCE = 10_000
_PEER_LESSONS = 20_000

Event = dict[str, Any]


class _Way(NamedTuple):
    """No event is in two calls, so a pass over them finds in cache only the rows that real traffic would."""

    function: Callable[..., Any]
    calls: Sequence[tuple[Any, ...]]

    def microseconds(self) -> float:
        function, started = self.function, time.perf_counter()
        for arguments in self.calls:
            function(*arguments)
        return (time.perf_counter() - started) / len(self.calls) * 1e6


def _compare(name: str, ours: _Way, other: _Way, target: float, repeats: int) -> dict[str, str]:
    print_progress(name)
    times = [(ours.microseconds(), other.microseconds()) for _ in range(1 + repeats)][1:]
    ratios = sorted(theirs / own for own, theirs in times)
    own, theirs = np.median(times, axis=0)
    return {
        "What": name,
        "µs per call": f"{own:,.1f}",
        "The other": f"{theirs:,.1f}",
        "Times faster": f"{statistics.median(ratios):.2f}",
        "Range": f"{ratios[0]:.2f} to {ratios[-1]:.2f}",
        "Target": f"{target:g}",
    }


def _events(traffic: Traffic, count: int) -> list[Event]:
    return list(traffic.take(count).table.to_pylist())


def _unlabelled(events: list[Event]) -> list[Event]:
    return [{name: value for name, value in event.items() if name != LABEL} for event in events]


def _vw_line(event: Event) -> str:
    return "|f " + " ".join(f"{name}={'' if value is None else value}" for name, value in event.items())


def _ranking(scorer: Scorer, events: list[Event], repeats: int) -> list[dict[str, str]]:
    names, remaining = list(events[0]), iter(events)
    requests, merged = [], []
    while some := list(islice(remaining, _CANDIDATES)):
        context = {name: some[0][name] for name in names[:-_CANDIDATE_FIELDS]}
        candidates = [{name: event[name] for name in names[-_CANDIDATE_FIELDS:]} for event in some]
        requests.append((context, candidates))
        merged.append(([context | candidate for candidate in candidates],))
    np.testing.assert_allclose(scorer.rank(*requests[0]), scorer.score(*merged[0]), rtol=1e-5)

    json = msgspec.json.Encoder()
    forms = {
        "JSON bytes": (
            [(json.encode(context), json.encode_lines(candidates)) for context, candidates in requests],
            [(json.encode_lines(*call),) for call in merged],
        ),
        "dicts": (requests, merged),
    }
    return [
        _compare(f"rank {form}, against scoring them merged", _Way(scorer.rank, a), _Way(scorer.score, b), 2.5, repeats)
        for form, (a, b) in forms.items()
    ]


def _one_event(scorer: Scorer, lessons: list[Event], events: list[Event], repeats: int) -> dict[str, str]:
    peer = vowpalwabbit.Workspace("--quiet --loss_function logistic --link logistic")
    for lesson, features in zip(lessons, _unlabelled(lessons), strict=True):
        peer.learn(f"{1 if lesson[LABEL] else -1} {_vw_line(features)}")
    ours = _Way(scorer.score, [(event,) for event in events])
    theirs = _Way(peer.predict, [(_vw_line(event),) for event in events])
    return _compare("one dict, against VW's LR on a ready line", ours, theirs, 1, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=300_000, help="how many events the model learns")
    parser.add_argument("--requests", type=int, default=100, help="how many rankings make one pass")
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()

    traffic = Traffic(CRITEO_COLUMNS)
    with tempfile.TemporaryDirectory() as store:
        with streamfm.Learner(label=LABEL, model="ffm", k=4, memory="2GiB", store=store) as learner:
            for _ in range(0, options.events, _EVENTS_AT_ONCE):
                learner.learn(traffic.take(_EVENTS_AT_ONCE).json_lines())
        scorer = streamfm.load(store)
    os.sched_setaffinity(0, last_cores())
    lessons, events = _events(traffic, _PEER_LESSONS), _unlabelled(_events(traffic, options.requests * _CANDIDATES))
    rows = [*_ranking(scorer, events, options.repeats), _one_event(scorer, lessons, events, options.repeats)]

    model = scorer.current().model
    print(f"FFM, k=4, {model.shape.fields} fields, {model.table.rows:,} rows. ", end="")
    print(f"A ranking has {_CANDIDATES} candidates with {_CANDIDATE_FIELDS} fields each.")
    print(f"One pinned core, median of {options.repeats} pairs of passes over {len(events):,} events.")
    print(describe_machine(), end=".\n\n")
    print_table(rows)


if __name__ == "__main__":
    main()
