"""Kills a learner with SIGKILL at seeded random moments, and restarts it, until it has learned everything."""

import json
import random
import signal
import subprocess
import sys
from pathlib import Path

import streamfm
from streamfm.snapshots.store import Store

MOMENTS = ["learning", "part", "manifest", "retention"]


def train_through_kills(arguments, store, kills, seed):
    """Returns the last run's summary."""
    choose = random.Random(seed)
    command = [sys.executable, Path(__file__).with_name("doomed.py")]
    training = ["train", *map(str, arguments), "--store", store, "--json"]
    for number in range(kills):
        moment = MOMENTS[number % len(MOMENTS)]
        # The interval differs each time, and with it the batch boundaries.
        interval = ["--checkpoint-every", str(choose.randrange(700, 3000))]
        plan = [moment, str(choose.random())]
        done = subprocess.run([*command, *plan, *training, *interval], capture_output=True, text=True)
        assert done.returncode == -signal.SIGKILL, f"the events ran out after {number} kills: {done.stderr}"
        assert "damaged" not in done.stderr
        for name in Store(store).names():
            Store(store).verified(Store(store).manifest(name))
        if Store(store).names():
            assert 0 < streamfm.load(store).score({})[0] < 1
    done = subprocess.run([sys.executable, "-m", "streamfm", *training], capture_output=True, text=True, check=True)
    return json.loads(done.stdout)
