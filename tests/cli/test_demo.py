import json
import shlex
import signal

import httpx

from tests.commands import metric, running


def test_the_printed_request_works_and_ctrl_c_ends_the_demo():
    with running("demo", "--port", 0) as demo:
        _, url, _, body = shlex.split(next(line for line in demo.process.stdout if "curl" in line))
        (score,) = httpx.post(url, content=body).json()["scores"]
        assert 0 < score < 1
        assert json.loads(body)["events"]
        assert metric(demo.url, "streamfm_learned_events_total") > 0
        assert "gap closed" in demo.stop(signal.SIGINT)
