"""Loads a server with POSTs: as fast as it answers, through wrk, or at a fixed rate, which wrk cannot keep."""

import re
import select
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import NamedTuple
from urllib.parse import urlsplit

CONNECTIONS = 32
_GRACE_SECONDS = 5

_WRK_SCRIPT = """
local requests, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do requests[#requests + 1] = wrk.format("POST", nil, nil, body) end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
"""


def top_rate(url: str, bodies: Sequence[bytes], seconds: int) -> float:
    """Requests a second. Any failure ends the benchmark."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cycle.lua").write_text(_WRK_SCRIPT)
        Path(folder, "bodies").write_bytes(b"\n".join(bodies))
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", "cycle.lua", url, "--", "bodies"]
        output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in output or "Socket errors" in output:
        raise SystemExit(f"requests failed:\n{output}")
    return float(re.findall(r"Requests/sec:\s*([\d.]+)", output)[0])


class Replies(NamedTuple):
    seconds: list[float]
    """From when each request was due, so that a stall counts against every request that it delays."""
    failed: int
    snapshots: set[bytes]


def at_fixed_rate(
    url: str, bodies: Sequence[bytes], rate: float, seconds: int, each_second: Callable[[], None]
) -> Replies:
    """Busy-waits, so it needs a core of its own. `each_second` is first called at the start."""
    place = urlsplit(url)
    head = f"POST {place.path} HTTP/1.1\r\nHost: {place.netloc}\r\nContent-Length: %d\r\n\r\n".encode()
    requests = [head % len(body) + body for body in bodies]
    total, sent, ticks, succeeded = int(rate * seconds), 0, 0, 0
    latencies, snapshots = [], set()
    with ExitStack() as stack:
        poller = stack.enter_context(select.epoll())
        idle = [stack.enter_context(socket.create_connection((place.hostname, place.port))) for _ in range(CONNECTIONS)]
        for connection in idle:
            poller.register(connection, select.EPOLLIN)
        waiting: dict[int, tuple[socket.socket, float, bytearray]] = {}
        start = perf_counter()
        while len(latencies) < total and (now := perf_counter() - start) < seconds + _GRACE_SECONDS:
            if ticks <= now < seconds:
                each_second()
                ticks += 1
            while idle and sent < total and sent / rate <= now:
                connection = idle.pop()
                connection.sendall(requests[sent % len(requests)])
                waiting[connection.fileno()] = connection, sent / rate, bytearray()
                sent += 1
            for descriptor, _ in poller.poll(0):
                if descriptor not in waiting or not (piece := waiting[descriptor][0].recv(4096)):
                    raise SystemExit("the server closed a connection")
                connection, due, reply = waiting[descriptor]
                reply += piece
                if reply.endswith(b"}"):
                    latencies.append(perf_counter() - start - due)
                    if reply.startswith(b"HTTP/1.1 200"):
                        succeeded += 1
                        snapshots.add(bytes(reply.rsplit(b'"', 2)[1]))
                    idle.append(waiting.pop(descriptor)[0])
    return Replies(latencies, total - succeeded, snapshots)
