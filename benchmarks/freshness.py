"""The time from producing an event to a changed score over HTTP, while a learner keeps up with a live stream.

Kafka, the producer, the learner and the scorer share the machine, unpinned. Needs Java and Maven, as the tests do.
A marker is one event with an id that no other has. Until the scorer has it, that id scores exactly as any unseen
id does, so the two are asked for in one request, and the first difference between them is the marker's doing.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.feed import Feed
from benchmarks.report import describe_machine, print_progress, print_table
from benchmarks.servers import Server, fetch, started, wait_for, wait_until_ready
from streamfm.simulation import CRITEO_COLUMNS, LABEL, Traffic
from tests.broker.jars import kafka_jars
from tests.broker.server import Broker
from tests.sources.kafka.record_batches import batch_of

_BATCHES_PER_SECOND = 20
_BATCHES_PER_MARKER = 7  # shares no factor with a second's batches, so markers meet every phase of publishing
_WARM_UP_SECONDS = 3
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 10
_MARKED_FIELD = "C3"
_PERIODS = 4


def _marker(number: int) -> dict[str, str]:
    return {_MARKED_FIELD: f"marker-{number}"}


def _batches(seconds: int, size: int) -> list[bytes]:
    traffic, batches = Traffic(CRITEO_COLUMNS), []
    for number in range(seconds * _BATCHES_PER_SECOND):
        values = traffic.take(size).json_lines().splitlines()
        if number % _BATCHES_PER_MARKER == 0:
            values[-1] = json.dumps(json.loads(values[-1]) | _marker(number) | {LABEL: 1}).encode()
        batches.append(batch_of(0, values))
    return batches


def _changed(scorer: Server, markers: list[int]) -> list[int]:
    body = json.dumps({"events": [{_MARKED_FIELD: "never-sent"}, *map(_marker, markers)]}).encode()
    unseen, *scores = json.loads(fetch(f"{scorer.url}/v1/score", body))["scores"]
    return [marker for marker, score in zip(markers, scores, strict=True) if score != unseen]


def _learned(learner: Server) -> int:
    families = text_string_to_metric_families(fetch(f"{learner.url}/metrics").decode())
    return next(int(family.samples[0].value) for family in families if family.name == "streamfm_learned_events")


def _cpu_seconds(server: Server) -> float:
    return sum(psutil.Process(server.pid).cpu_times()[:2])


class Stream:
    """Produces on one thread while another watches the scorer and the learner."""

    def __init__(self, feed: Feed, batches: list[bytes], size: int) -> None:
        self._feed, self._batches, self._size = feed, batches, size
        self.sent_at: list[float] = []
        self.delays: list[float] = []
        self.lags: list[int] = []
        self.missed: list[int] = []

    def produce(self, stop: int) -> float:
        """Send up to batch `stop`, on time if the machine can. Returns the events a second."""
        start, first = time.monotonic(), len(self.sent_at)
        for count, batch in enumerate(self._batches[first:stop], 1):
            time.sleep(max(start + count / _BATCHES_PER_SECOND - time.monotonic(), 0))
            self.sent_at.append(time.monotonic())
            self._feed.send(batch)
        return (stop - first) * self._size / (time.monotonic() - start)

    def watch(self, scorer: Server, learner: Server, first: int) -> None:
        self.missed = [number for number in range(first, len(self._batches)) if number % _BATCHES_PER_MARKER == 0]
        if _changed(scorer, self.missed):
            raise SystemExit("a marker's score changed before it was sent")
        lag_due = time.monotonic()
        while self.missed and time.monotonic() < self.sent_at[-1] + _GRACE_SECONDS:
            for marker in _changed(scorer, [number for number in self.missed if number < len(self.sent_at)]):
                self.delays.append(time.monotonic() - self.sent_at[marker])
                self.missed.remove(marker)
            if time.monotonic() >= lag_due and len(self.sent_at) < len(self._batches):
                learned = _learned(learner)
                self.lags.append(len(self.sent_at) * self._size - learned)
                lag_due += _BATCHES_PER_MARKER / _BATCHES_PER_SECOND
            time.sleep(_POLL_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark freshness", description=__doc__)
    parser.add_argument("--seconds", type=int, default=30, help="of the stream (default %(default)s)")
    parser.add_argument("--rate", type=int, default=20_000, help="events a second (default %(default)s)")
    options = parser.parse_args()
    size, warm_up = options.rate // _BATCHES_PER_SECOND, _WARM_UP_SECONDS * _BATCHES_PER_SECOND

    with ExitStack() as stack:
        print_progress("Building record batches and starting Kafka")
        threads = stack.enter_context(ThreadPoolExecutor())
        building = threads.submit(_batches, _WARM_UP_SECONDS + options.seconds, size)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(kafka_jars(), folder))
        feed, batches = stack.enter_context(closing(Feed(broker))), building.result()

        fields = ",".join(column.name for column in CRITEO_COLUMNS)
        (folder / "streamfm.toml").write_text(f'label = "{LABEL}"\nfields = "{fields}"\nmodel = "ffm"\nk = 4\n')
        settings = ["--config", folder / "streamfm.toml", "--store", folder / "store", "--publish-every", "1s"]
        train = started("streamfm", "train", broker.url(feed.topic), *settings, "--metrics-port", 0)
        scorer = stack.enter_context(started("streamfm", "serve", folder / "store", "--port", 0))
        stream = Stream(feed, batches, size)
        stream.produce(warm_up)
        learner = stack.enter_context(train)
        wait_until_ready(scorer)
        wait_for(lambda: _learned(learner) == warm_up * size, "the learner to catch up")
        last_marker = max(range(0, warm_up, _BATCHES_PER_MARKER))
        wait_for(lambda: _changed(scorer, [last_marker]), "the scorer to catch up")

        print_progress("Streaming")
        stream.produce(warm_up + 1)
        cpu_before, start = np.array([_cpu_seconds(learner), _cpu_seconds(scorer)]), time.monotonic()
        watching = threads.submit(stream.watch, scorer, learner, warm_up + 1)
        rate = stream.produce(len(batches))
        cpu = ([_cpu_seconds(learner), _cpu_seconds(scorer)] - cpu_before) / (time.monotonic() - start)
        watching.result()

    print(f"FFM k=4, 39 fields, {rate:,.0f} events a second for {options.seconds} s, published every second.")
    print(f"{describe_machine()}. The learner used {cpu[0]:.0%} of a core, and the scorer {cpu[1]:.0%}.\n")
    delays = {"Least": 0, "Median": 50, "p90": 90, "Most": 100}
    print_table(
        [
            {"Markers seen": str(len(stream.delays)), "Never seen": str(len(stream.missed))}
            | {f"{name}, s": f"{np.percentile(stream.delays or np.nan, rank):.2f}" for name, rank in delays.items()}
        ]
    )
    print("Lag, in events produced and not yet learned:\n")
    print_table(
        [
            {"Period": f"{number} of {_PERIODS}", "Median": f"{median(lags):,.0f}", "Most": f"{max(lags):,}"}
            for number, lags in enumerate(np.array_split(stream.lags, _PERIODS), 1)
        ]
    )


if __name__ == "__main__":
    main()
