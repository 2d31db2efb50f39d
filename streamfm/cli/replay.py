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
from streamfm.sources.stream import Item, map_chunks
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
    clicks, kafka, seed = settings.join.clicks, settings.sources.kafka, settings.model.seed
    if clicks:
        if file != _SIMULATED or len(clicks) > 1 or topic in clicks:
            raise StreamfmError("--clicks names a second topic for simulated traffic; send files one at a time")
        with stop_on_signal() as stop:
            both = islice(_impressions_and_clicks(seed, rate or _LIVE_RATE, stop), events)
            sent = send_to_each([topic, *clicks], kafka, both, partitions=partitions)
        log.info("sent %s impressions and clicks", f"{sent:,}")
        return
    records: Iterator[bytes | Item]
    if file == _SIMULATED:
        records = _simulated(seed)
    else:
        records = map_chunks(_as_json, open_source([file], settings.sources, settings.paths, learning=False).read({}))
    with stop_on_signal() as stop:
        sent = send(topic, kafka, islice(_paced(records, rate, stop), events), partitions=partitions)
    log.info("sent %s", counted(sent, "event"))


def _impressions_and_clicks(seed: int, rate: float, stop: threading.Event) -> Iterator[tuple[int, bytes]]:
    for interval in live_intervals(Traffic(seed=seed, drift=0.05), rate, _LONGEST_DELAY, stop):
        for side, lines in enumerate([interval.impressions, interval.clicks]):
            yield from ((side, record) for record in lines.splitlines())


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
            cells = rows[index].items()
            yield encode({name: cell.decode() or None if isinstance(cell, bytes) else cell for name, cell in cells})
        elif chunk.raw is not None:
            yield chunk.raw.record(index)


def _paced(records: Iterator[bytes | Item], rate: float | None, stop: threading.Event) -> Iterator[bytes]:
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
