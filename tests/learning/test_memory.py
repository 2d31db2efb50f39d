"""Memory stays within the budget and a fixed overhead. `scripts/soak` does the same with 100 million events."""

import gc
import re
import sys
from pathlib import Path

import psutil
import pytest

import streamfm
from streamfm.simulation import AD_COLUMNS, CRITEO_COLUMNS, Column, Traffic
from tests.commands import metric, running, train, when_ready
from tests.events import ad_lines

MIB = 1 << 20
BUDGET = 96 * MIB
LEARNER_OVERHEAD = 400 * MIB
SCORER_OVERHEAD = 300 * MIB
STAGES = 10

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")]


def peak(process):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("model", ["lr", "ffm"])
def test_memory_is_flat_under_endlessly_new_ids(request, model, store, log_file):
    events = request.config.getoption("--events")
    traffic = Traffic([*AD_COLUMNS, *(Column(name, 10**9, churn=10**6) for name in ("request", "session", "visit"))])
    train(log_file, "--label", "click")  # compiling takes more memory, once
    flags = ["--label", "click", "--model", model, "--memory", BUDGET, "--store", store, "--metrics-port", 0]
    with (
        running("train", "-", *flags, "--checkpoint-every", min(events // STAGES, 1_000_000)) as learner,
        running("serve", store, "--port", 0) as scorer,
    ):
        peaks = []
        for _ in range(STAGES):
            for _ in range(events // STAGES // 50_000):
                learner.process.stdin.buffer.write(traffic.take(50_000).json_lines())
            when_ready(scorer)
            peaks.append((peak(learner.process), peak(scorer.process)))
        assert metric(learner.url, "streamfm_table_evictions_total") > events
    print(f"{model}: peak MiB of learner and scorer:", [(a // MIB, b // MIB) for a, b in peaks])
    assert peaks[-1][0] < BUDGET + LEARNER_OVERHEAD
    assert peaks[-1][1] < 2 * BUDGET + SCORER_OVERHEAD
    assert all(last - middle < 32 * MIB for last, middle in zip(peaks[-1], peaks[STAGES // 2], strict=True))


def test_a_hold_takes_little_memory(store):
    traffic = Traffic(CRITEO_COLUMNS)
    flags = ["--label", "click", "--memory", 4 * BUDGET, "--store", store, "--checkpoint-every", 150_000]
    with running("train", "-", *flags) as learner:
        for events in traffic.take(150_000).json_lines(), traffic.take(150_000).json_lines().replace(b'k":0', b'k":1'):
            learner.process.stdin.buffer.write(events)
        learner.process.stdin.flush()
        learner.wait_for("is held back")
        assert peak(learner.process) < 4 * BUDGET + LEARNER_OVERHEAD


def test_a_scorer_stays_flat_over_a_thousand_swaps(model, store):
    gc.disable()  # an old model must go when its last user does
    try:
        with streamfm.Learner(label="click", model=model, memory="400KiB", store=store) as learner:
            learner.learn(ad_lines(3000))
            learner.checkpoint()
            scorer, resident = streamfm.load(store), []
            for swap in range(1000):
                learner.learn({"click": swap % 9 == 0, "site": swap})
                name = learner.publish() if swap % 4 else learner.checkpoint()
                scorer.refresh()
                assert scorer.snapshot == name
                scorer.score({})
                resident.append(psutil.Process().memory_info().rss)
    finally:
        gc.enable()
    assert resident[-1] - resident[100] < 16 * MIB
