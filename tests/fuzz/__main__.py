"""Fuzzes a reader with mutated input that ends at a guard page, and compares it with a library's parser.

A target module has `generate(rng)`, which makes a case, and `check(*case)`, which returns what became of it.
"""

import argparse
import importlib
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgspec

HANG_SECONDS = 200  # long enough for the first case to compile the kernels


def fuzz(target, seed, seconds, saved):
    """Each case is saved before it runs, so that it also outlives a crash or a hang."""
    rng, outcomes, deadline = random.Random(seed), Counter(), None
    with saved.open("wb", buffering=0) as file:
        while deadline is None or time.monotonic() < deadline:
            case = target.generate(rng)
            file.seek(0)
            file.truncate(file.write(msgspec.msgpack.encode(case)))
            signal.alarm(HANG_SECONDS)
            outcomes.update(target.check(*case))
            deadline = deadline or time.monotonic() + seconds
    saved.unlink()
    return outcomes


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__.splitlines()[0])
    parser.add_argument("reader", choices=["json", "kafka"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--replay", type=Path, metavar="FILE", help="check one saved case")
    arguments = parser.parse_args()
    target = importlib.import_module(f"tests.fuzz.{arguments.reader}_target")
    if arguments.replay:
        outcomes = Counter(target.check(*msgspec.msgpack.decode(arguments.replay.read_bytes())))
    else:
        saved = Path(tempfile.mkdtemp(prefix="streamfm-fuzz-"), "case.msgpack")
        print(f"seed {arguments.seed}; if a case fails, run it again with --replay {saved}", flush=True)
        outcomes = fuzz(target, arguments.seed, 60 * arguments.minutes, saved)
        saved.parent.rmdir()
    for outcome, count in outcomes.most_common():
        print(f"{count:12,} {outcome}")
    print(f"{outcomes.total():12,} inputs, no failure")


if __name__ == "__main__":
    main()
