"""Compiled readers of Kafka's record batch format, version 2. They trust no byte and stay in their buffer.

The format: https://kafka.apache.org/documentation/#recordbatch
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel

Bytes = NDArray[np.uint8]

# Where a batch's header keeps each field.
LENGTH_AT, EPOCH_AT, MAGIC_AT, CRC_AT, ATTRIBUTES_AT, LAST_DELTA_AT = 8, 12, 16, 17, 21, 23
FIRST_TIME_AT, MAX_TIME_AT, PRODUCER_AT, COUNT_AT, HEADER_BYTES = 27, 35, 43, 57, 61
MAGIC = 2
# Its attributes.
CODEC_BITS, LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x07, 0x08, 0x10, 0x20
LAST_CODEC = 4

MAX_OFFSET = 1 << 62
NULL_LENGTH = -1
UNREADABLE = -1  # as a place in the buffer; every reader passes it on
SMALL_BATCH_BYTES = 4096  # below this, a call to the faster crc32c library costs more than it saves
CRC_POLYNOMIAL, CRC_MASK = 0x82F63B78, 0xFFFFFFFF

BATCH = np.dtype(
    [
        (name, np.int64)
        for name in (
            "body_start", "body_stop", "first_offset", "next_offset", "epoch", "crc", "attributes",
            "time", "producer", "count", "wanted",
        )
    ]
)  # fmt: skip
Batches = NDArray[Any]


class Fault(IntEnum):
    """Why decoding record batches stopped."""

    NONE = 0
    INCOMPLETE = 1
    OLD_FORMAT = 2
    BAD_HEADER = 3
    BAD_CHECKSUM = 4
    BAD_RECORD = 5


class Records(NamedTuple):
    """Decoded records, as one array for each attribute."""

    offsets: NDArray[np.int64]
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    """Of the value; NULL_LENGTH for a tombstone."""
    milliseconds: NDArray[np.int64]


class Cursor(NamedTuple):
    """How far a walk has come: `done` records into `batch`, the last of which ended `used` bytes in."""

    batch: int = 0
    done: int = 0
    used: int = 0
    last_delta: int = -1


def _crc_tables() -> NDArray[np.int64]:
    """Row n is each byte's effect on the CRC-32C when n more bytes follow it."""
    crc = np.arange(256)
    rows = []
    for _ in range(8):
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * CRC_POLYNOMIAL
        rows.append(crc)
    return np.array(rows)


CRC_TABLES = _crc_tables()


@kernel
def scan_batches(data: Bytes, batches: Batches) -> tuple[int, int]:
    """Fill `batches`, a row per HEADER_BYTES of `data`. Returns their count and the fault that ended them.

    Checksums of batches over SMALL_BATCH_BYTES are left to the caller.
    """
    count = at = next_offset = 0
    while at < len(data):
        if len(data) - at > MAGIC_AT and data[at + MAGIC_AT] != MAGIC:
            return count, (Fault.OLD_FORMAT if data[at + MAGIC_AT] < MAGIC else Fault.BAD_HEADER).value
        if len(data) - at < HEADER_BYTES:
            return count, Fault.INCOMPLETE.value
        batch = batches[count]
        _read_header(data, at, batch)
        if not _is_sound(batch, next_offset):
            return count, Fault.BAD_HEADER.value
        if batch.body_stop > len(data):
            return count, Fault.INCOMPLETE.value
        small = batch.body_stop - batch.body_start <= SMALL_BATCH_BYTES
        if small and _crc32c(data, at + ATTRIBUTES_AT, batch.body_stop) != batch.crc:
            return count, Fault.BAD_CHECKSUM.value
        count, at, next_offset = count + 1, batch.body_stop, batch.next_offset
    return count, Fault.NONE.value


@kernel
def drop_aborted(batches: Batches, producers: NDArray[np.int64], first_batches: NDArray[np.int64]) -> None:
    """Each aborted transaction runs from its first batch to its producer's next marker."""
    for transaction in range(len(producers)):
        for index in range(first_batches[transaction], len(batches)):
            batch = batches[index]
            if batch.producer == producers[transaction] and batch.attributes & TRANSACTIONAL:
                if batch.attributes & CONTROL:
                    break
                batch.wanted = 0


@kernel
def walk_records(data: Bytes, batches: Batches, cursor: Cursor, records: Records) -> tuple[int, Cursor, int]:
    """Fill `records` from `cursor` on. Returns their count, the new cursor, and a fault in its batch.

    The batches' bodies must be plain, and inside `data`.
    """
    index, done, used, last_delta = cursor
    count = 0
    while index < len(batches):
        batch = batches[index]
        at = batch.body_start + used
        while batch.wanted and done < batch["count"]:
            if count == len(records.offsets):
                return count, Cursor(index, done, at - batch.body_start, last_delta), Fault.NONE.value
            at, delta = _read_record(data, at, batch, records, count)
            if at == UNREADABLE or not last_delta < delta < batch.next_offset - batch.first_offset:
                return count, Cursor(index, 0, 0, -1), Fault.BAD_RECORD.value
            count, done, last_delta = count + 1, done + 1, delta
        if batch.wanted and at != batch.body_stop:
            return count, Cursor(index, 0, 0, -1), Fault.BAD_RECORD.value
        index, done, used, last_delta = index + 1, 0, 0, -1
    return count, Cursor(index, 0, 0, -1), Fault.NONE.value


@inline
def _read_header(data: Bytes, at: int, batch: Any) -> None:
    batch.body_start = at + HEADER_BYTES
    batch.body_stop = at + EPOCH_AT + _integer(data, at + LENGTH_AT, 4)
    batch.first_offset = _integer(data, at, 8)
    batch.next_offset = batch.first_offset + _integer(data, at + LAST_DELTA_AT, 4) + 1
    batch.epoch = _integer(data, at + EPOCH_AT, 4)
    batch.crc = _integer(data, at + CRC_AT, 4) & CRC_MASK
    batch.attributes = _integer(data, at + ATTRIBUTES_AT, 2)
    batch.time = _integer(data, at + (MAX_TIME_AT if batch.attributes & LOG_APPEND_TIME else FIRST_TIME_AT), 8)
    batch.producer = _integer(data, at + PRODUCER_AT, 8)
    batch["count"] = _integer(data, at + COUNT_AT, 4)
    batch.wanted = batch["count"] > 0 and not batch.attributes & CONTROL


@inline
def _is_sound(batch: Any, lowest_offset: int) -> bool:
    return bool(
        batch.body_start <= batch.body_stop
        and lowest_offset <= batch.first_offset < batch.next_offset <= MAX_OFFSET
        and 0 <= batch["count"] <= batch.next_offset - batch.first_offset
        and batch.attributes & CODEC_BITS <= LAST_CODEC
    )


@inline
def _read_record(data: Bytes, at: int, batch: Any, records: Records, row: int) -> tuple[int, int]:
    """Returns where the record ends, and its offset within the batch."""
    size, at = _varint(data, at, batch.body_stop)
    if at == UNREADABLE or not 0 < size <= batch.body_stop - at:
        return UNREADABLE, 0
    stop = at + size
    time_delta, at = _varint(data, at + 1, stop)  # after one unused byte
    offset_delta, at = _varint(data, at, stop)
    _, at = _skip_bytes(data, at, stop, NULL_LENGTH)  # the key
    length, at = _skip_bytes(data, at, stop, NULL_LENGTH)
    records.offsets[row] = batch.first_offset + offset_delta
    records.starts[row] = at - max(length, 0)
    records.lengths[row] = length
    records.milliseconds[row] = batch.time + (0 if batch.attributes & LOG_APPEND_TIME else time_delta)
    headers, at = _varint(data, at, stop)
    while headers > 0 and at != UNREADABLE:
        _, at = _skip_bytes(data, at, stop, 0)
        _, at = _skip_bytes(data, at, stop, NULL_LENGTH)
        headers -= 1
    return (stop if at == stop and headers == 0 else UNREADABLE), offset_delta


@inline
def _skip_bytes(data: Bytes, at: int, stop: int, shortest: int) -> tuple[int, int]:
    """Step over a length and that many bytes. Returns the length and the place after them."""
    length, at = _varint(data, at, stop)
    if at == UNREADABLE or not shortest <= length <= stop - at:
        return 0, UNREADABLE
    return length, at + max(length, 0)


@inline
def _varint(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """A zigzag-coded integer, and the place after it."""
    bits = shift = 0
    while 0 <= at < stop and shift < 64:
        byte = _byte(data, at)
        bits |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return (bits >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(bits & 1), at
    return 0, UNREADABLE


@inline
def _integer(data: Bytes, at: int, size: int) -> int:
    """Signed and big-endian."""
    value: int = -(_byte(data, at) >> 7)
    for index in range(size):
        value = value << 8 | _byte(data, at + index)
    return value


@inline
def _crc32c(data: Bytes, at: int, stop: int) -> int:
    crc = CRC_MASK
    while stop - at >= 8:
        mixed = 0
        for index in range(8):
            mixed ^= CRC_TABLES[7 - index, (_byte(data, at + index) ^ crc >> 8 * index) & 0xFF]
        crc, at = mixed, at + 8
    for place in range(at, stop):
        crc = CRC_TABLES[0, (_byte(data, place) ^ crc) & 0xFF] ^ crc >> 8
    return crc ^ CRC_MASK


@inline
def _byte(data: Bytes, at: int) -> Any:
    return np.int64(data[np.uint64(at)])
