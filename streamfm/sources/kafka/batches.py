"""From the bytes of one partition's fetch to runs of records."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from streamfm.errors import Reason, StreamfmError
from streamfm.limits import MAX_RECORD_BYTES
from streamfm.sources.chunk import Spans
from streamfm.sources.kafka.compression import Decompressor, TooLargeError
from streamfm.sources.kafka.kernels import (
    ATTRIBUTES_AT,
    BATCH,
    CODEC_BITS,
    HEADER_BYTES,
    MAX_OFFSET,
    NULL_LENGTH,
    SMALL_BATCH_BYTES,
    Batches,
    Bytes,
    Cursor,
    Fault,
    Records,
    drop_aborted,
    scan_batches,
    walk_records,
)

RUN_BYTES = 2 << 20  # a run ends with the batch that takes its decompressed size past this
RUN_RECORDS = 1 << 16

_FAULTS = {
    Fault.INCOMPLETE: "is corrupt: it ends early",
    Fault.OLD_FORMAT: "is corrupt, or in a message format from before Kafka 0.11",
    Fault.BAD_HEADER: "is corrupt: its header is impossible",
    Fault.BAD_CHECKSUM: "is corrupt: its checksum is wrong",
    Fault.BAD_RECORD: "is corrupt: its records cannot be read",
}


class Run(NamedTuple):
    """Consecutive records, and the offset that follows them and any batches left out after them."""

    values: Spans
    offsets: NDArray[np.int64]
    times: NDArray[np.float64]
    flaws: NDArray[np.uint8]
    next_offset: int


class FetchedBatches:
    """The committed records in `data` whose offsets are in [start, stop).

    `aborted` holds the producer id and first offset of each aborted transaction. Batches after a damaged
    header or checksum are left for the next fetch, which starts at the damage and raises `StreamfmError`.
    """

    def __init__(
        self, name: str, data: Bytes, start: int, stop: int = MAX_OFFSET, aborted: Sequence[tuple[int, int]] = ()
    ) -> None:
        self._name, self._data, self._start = name, data, start
        self._batches = batches = self._scan()
        self._next_offsets = batches["next_offset"].copy()
        self.next_offset = min(int(self._next_offsets[-1]), stop)
        batches["wanted"][batches["first_offset"] >= stop] = 0
        if aborted:
            producers, first_offsets = np.array(aborted, np.int64).T.copy()
            drop_aborted(batches, producers, self._next_offsets.searchsorted(first_offsets, "right"))

    def epoch_before(self, offset: int) -> int:
        """The leader epoch of the batch that reading has to enter in order to reach `offset`."""
        return int(self._batches["epoch"][self._next_offsets.searchsorted(offset)])

    def runs(self) -> Iterator[Run]:
        batches = self._batches
        if (batches["attributes"] & CODEC_BITS).any():
            yield from self._decompressed_runs()
        else:
            yield from self._walk(self._data, batches)

    def _scan(self) -> Batches:
        batches = np.empty(len(self._data) // HEADER_BYTES, BATCH)
        count, fault = scan_batches(self._data, batches)
        batches = batches[:count].copy()
        large = np.flatnonzero(batches["body_stop"] - batches["body_start"] > SMALL_BATCH_BYTES)
        for index, (start, stop, crc) in zip(
            large, batches[["body_start", "body_stop", "crc"]][large].tolist(), strict=True
        ):
            if crc32c(self._data.data[start - HEADER_BYTES + ATTRIBUTES_AT : stop]) != crc:
                batches, fault = batches[:index], Fault.BAD_CHECKSUM
                break
        batches = batches[batches["next_offset"].searchsorted(self._start, "right") :]
        if not len(batches):
            raise self._error(self._start, fault or Fault.BAD_HEADER)
        return batches

    def _decompressed_runs(self) -> Iterator[Run]:
        decompressor, packed = Decompressor(), self._data.data
        plain, stops, first = bytearray(), [], 0
        rows = self._batches[["body_start", "body_stop", "attributes", "wanted"]].tolist()
        for index, (start, stop, attributes, wanted) in enumerate(rows):
            too_large = False
            try:
                if wanted:
                    decompressor.append(attributes & CODEC_BITS, packed[start:stop], plain)
                stops.append(len(plain))
            except TooLargeError:
                too_large = True
            except ValueError:
                raise self._error(self._batches[index]["first_offset"], Fault.BAD_RECORD) from None
            if too_large or len(plain) >= RUN_BYTES or index == len(rows) - 1:
                moved = self._batches[first : first + len(stops)].copy()
                moved["body_start"], moved["body_stop"] = [0, *stops][:-1], stops
                yield from self._walk(_read_only(plain), moved)
                plain, stops, first = bytearray(), [], index + 1
            if too_large:
                yield from self._refuse(self._batches[index])

    def _walk(self, data: Bytes, batches: Batches) -> Iterator[Run]:
        cursor, left = Cursor(), int(batches["count"] @ batches["wanted"])
        while cursor.batch < len(batches):
            records = Records(*np.empty((len(Records._fields), min(left, RUN_RECORDS)), np.int64))
            count, cursor, fault = walk_records(data, batches, cursor, records)
            if fault:
                raise self._error(batches[cursor.batch]["first_offset"], fault)
            left -= count
            yield self._run(data, records, records.offsets[-1] + 1 if left else batches[-1]["next_offset"])

    def _refuse(self, batch: np.void) -> Iterator[Run]:
        """Stand-ins for the records of a batch that is not opened, numbered as if none were compacted."""
        stop = batch["first_offset"] + batch["count"]
        for start in range(batch["first_offset"], stop, RUN_RECORDS):
            offsets = np.arange(start, min(start + RUN_RECORDS, stop))
            zeros = np.zeros_like(offsets)
            records = Records(offsets, zeros, zeros, zeros + batch["time"])
            next_offset = batch["next_offset"] if start + RUN_RECORDS >= stop else start + RUN_RECORDS
            run = self._run(_read_only(bytearray()), records, next_offset)
            run.flaws[:] = Reason.TOO_LARGE
            yield run

    def _run(self, data: Bytes, records: Records, next_offset: int) -> Run:
        inside = slice(*records.offsets.searchsorted([self._start, self.next_offset]))
        offsets, starts, lengths, milliseconds = (column[inside] for column in records)
        flaws = np.zeros(len(offsets), np.uint8)
        flaws[lengths == NULL_LENGTH] = Reason.TOMBSTONE
        flaws[lengths > MAX_RECORD_BYTES] = Reason.TOO_LARGE
        return Run(
            Spans(data, starts, starts + np.maximum(lengths, 0)),
            offsets,
            np.where(milliseconds < 0, np.nan, milliseconds / 1000),
            flaws,
            min(max(int(next_offset), self._start), self.next_offset),
        )

    def _error(self, offset: int, fault: int) -> StreamfmError:
        return StreamfmError(f"the record batch at {self._name} offset {offset} {_FAULTS[Fault(fault)]}")


def _read_only(buffer: bytearray) -> Bytes:
    return np.frombuffer(memoryview(buffer).toreadonly(), np.uint8)
