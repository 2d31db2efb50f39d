"""Collective steps on torch.distributed. Every worker must take each of them, in the same order."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import msgspec
import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.distributed.rendezvous import rendezvous

from streamfm.errors import StreamfmError

Message = TypeVar("Message")

LEADER = 0

# The others wait while the leader loads or writes a checkpoint.
_TIMEOUT = timedelta(minutes=30)
_FIRST_BYTES, _LENGTH_BYTES = 1 << 15, 8


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise StreamfmError("another worker has stopped, so this one does too; the last checkpoint stands") from error


def _padded(data: NDArray[np.uint8], length: int) -> NDArray[np.uint8]:
    return np.pad(data, (0, length - len(data)))


class Group:
    """All the workers, as one of them sees them."""

    def __init__(self) -> None:
        torch.set_num_threads(1)
        with _together():
            store, rank, size = next(rendezvous("env://", timeout=_TIMEOUT))
            # torchrun's own store outlives a restart, and still holds the addresses of the workers before it.
            if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
                store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)  # type: ignore[attr-defined]
            dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_TIMEOUT)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.bytes_sent = 0
        """By this worker, as a ring of them would send it."""

    @property
    def is_leader(self) -> bool:
        return self.rank == LEADER

    def add_up(self, numbers: NDArray[np.float32]) -> None:
        """In place."""
        self.bytes_sent += 2 * numbers.nbytes * (self.size - 1) // self.size
        with _together():
            dist.all_reduce(torch.from_numpy(numbers))

    def gather_alike(self, array: NDArray[Any]) -> NDArray[Any]:
        """[worker, ...], of arrays with one shape."""
        gathered = np.empty((self.size, *array.shape), array.dtype)
        self.bytes_sent += array.nbytes * (self.size - 1)
        if array.size:
            parts = list(torch.from_numpy(gathered.reshape(self.size, -1).view(np.uint8)))
            with _together():
                dist.all_gather(parts, torch.from_numpy(array.reshape(-1).view(np.uint8)))
        return gathered

    def gather_arrays(self, array: NDArray[Any]) -> list[NDArray[Any]]:
        """Of any lengths. Every step costs a wait, so the start of each array travels with its length."""
        data = np.concatenate([np.array([array.nbytes], np.int64).view(np.uint8), array.view(np.uint8)])
        rows = self.gather_alike(_padded(data[:_FIRST_BYTES], _FIRST_BYTES))
        ends = _LENGTH_BYTES + rows[:, :_LENGTH_BYTES].view(np.int64)[:, 0]
        rest = self.gather_alike(_padded(data[_FIRST_BYTES:], max(ends.max() - _FIRST_BYTES, 0)))
        rows = np.hstack([rows, rest])
        return [row[_LENGTH_BYTES:end].view(array.dtype) for row, end in zip(rows, ends, strict=True)]

    def gather(self, message: Message, kind: Any) -> list[Message]:
        """Not torch's `all_gather_object`, which would unpickle what the network brings."""
        encoded = np.frombuffer(msgspec.msgpack.encode(message), np.uint8)
        return [msgspec.msgpack.decode(each.tobytes(), type=kind) for each in self.gather_arrays(encoded)]

    def from_leader(self, flag: bool) -> bool:
        return bool(self.gather_alike(np.array(flag))[LEADER])

    def to_leader(self, message: Message, kind: Any) -> list[Message]:
        """Every worker's for the leader, and none for the others."""
        encoded = np.frombuffer(bytearray(msgspec.msgpack.encode(message)), np.uint8)
        lengths, messages = self.gather_alike(np.array(len(encoded))).tolist(), [message]
        with _together():
            if not self.is_leader:
                dist.send(torch.from_numpy(encoded), LEADER)
                return []
            for rank, length in list(enumerate(lengths))[1:]:
                dist.recv(received := torch.empty(length, dtype=torch.uint8), rank)
                messages.append(msgspec.msgpack.decode(received.numpy().tobytes(), type=kind))
        return messages

    def close(self) -> None:
        dist.destroy_process_group()
