"""`streamfm replay`"""

import logging
import threading
import time
from collections.abc import Iterator
from itertools import islice

import msgspec

from streamfm.cli.console import stop_on_signal
from streamfm.errors import Reason, StreamfmError
from streamfm.settings import Settings
from streamfm.simulation import Traffic
from streamfm.simulation.funnel import live_intervals
from streamfm.sources.chunk import Chunk
from streamfm.sources.kafka import send, send_to_each
from streamfm.sources.opening import is_kafka, open_source
from streamfm.sources.stream import (
    Idle,
    PositionUpdate,
    map_chunks,
)
from streamfm.sources.tables import with_wide_floats
from streamfm.wording import counted

log = logging.getLogger(__name__)

_SIMULATED = "simulated"
_LIVE_RATE = 1000
_LONGEST_DELAY = 10.0


def run_replay(
    settings: Settings, file: str, topic: str, partitions: int | None, rate: float | None, events: int | None
) -> None:
    if is_kafka(file):
        raise StreamfmError("replay takes the file first and the topic second")
    if settings.join.clicks:
        _replay_with_clicks(settings, file, topic, partitions, rate, events)
        return
    records: Iterator[bytes | PositionUpdate | Idle]
    if file == _SIMULATED:
        records = _simulated(settings.model.seed)
    else:
        records = map_chunks(_as_json, open_source([file], settings.sources, settings.paths, learning=False).read({}))
    with stop_on_signal() as stop:
        paced = islice(_paced(records, rate, stop), events)
        sent = send(topic, settings.sources.kafka, paced, partitions=partitions)
    log.info("sent %s", counted(sent, "event"))


def _replay_with_clicks(
    settings: Settings, file: str, topic: str, partitions: int | None, rate: float | None, events: int | None
) -> None:
    if file != _SIMULATED or len(settings.join.clicks) > 1 or topic in settings.join.clicks:
        raise StreamfmError("--clicks names a second topic for simulated traffic; send files one at a time")
    with stop_on_signal() as stop:
        intervals = live_intervals(
            Traffic(seed=settings.model.seed, drift=0.05), rate or _LIVE_RATE, _LONGEST_DELAY, stop
        )
        records = (
            (side, record)
            for interval in intervals
            for side, lines in enumerate([interval.impressions, interval.clicks])
            for record in lines.splitlines()
        )
        sent = send_to_each(
            [topic, *settings.join.clicks], settings.sources.kafka, islice(records, events), partitions=partitions
        )
    log.info("sent %s impressions and clicks", f"{sent:,}")


def _simulated(seed: int) -> Iterator[bytes]:
    traffic = Traffic(seed=seed, drift=0.05)
    while True:
        yield from traffic.take(10_000).json_lines().splitlines()


def _as_json(chunk: Chunk) -> Iterator[bytes]:
    """JSON lines go as they are, and a row goes as an object."""
    rows = None if chunk.table is None else with_wide_floats(chunk.table).to_pylist(maps_as_pydicts="lossy")
    encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode
    for index, flaw in enumerate(chunk.flaws.tolist()):
        if flaw:
            log.warning("not sending %s %d: %s", chunk.unit, chunk.places[index], Reason(flaw).explanation)
        elif rows is not None:
            yield encode(
                {name: cell.decode() or None if isinstance(cell, bytes) else cell for name, cell in rows[index].items()}
            )
        elif chunk.raw is not None:
            yield chunk.raw.record(index)


def _paced(
    records: Iterator[bytes | PositionUpdate | Idle], rate: float | None, stop: threading.Event
) -> Iterator[bytes]:
    due = time.monotonic()
    for record in records:
        if rate and isinstance(record, bytes):
            due = max(due + 1 / rate, time.monotonic() - 1)
            if (early := due - time.monotonic()) > 0:
                stop.wait(early)
        if stop.is_set():
            return
        if isinstance(record, bytes):
            yield record
