import shlex
import signal

import httpx
import pytest

from tests.commands import eventually, metric, running

pytestmark = pytest.mark.slow


def test_the_printed_request_works_and_each_incident_shows_and_clears():
    with running("demo", "--port", 0, "--seconds", 30) as demo:
        dashboard = next(line for line in demo.process.stdout if "http://" in line).strip()
        _, url, _, body = shlex.split(next(line for line in demo.process.stdout if "curl" in line))
        (score,) = httpx.post(url, content=body).json()["scores"]
        assert 0 < score < 1
        assert "<title>streamfm</title>" in httpx.get(dashboard).text
        assert metric(dashboard, "streamfm_learned_events_total") > 0
        eventually(lambda: metric(dashboard, "streamfm_recent_served_normalised_entropy"))

        with httpx.Client(base_url=dashboard) as client:
            seen = []

            def has_all_passed():
                seen.append("\n".join(each["text"] for each in client.get("/view.json").json()["findings"]))
                return not seen[-1] and any("Learning is paused" in findings for findings in seen)

            eventually(has_all_passed)
            view = client.get("/view.json").json()
        assert "served loss" in view["status"]["quality"]["text"]
        assert view["summary"]["delay"]["text"] == "by what was published"
        assert [each["name"] for each in view["summary"]["comparisons"] if each["interval"]] == ["shadow LR"]
        assert not seen[0]
        for part in "device.os has been", "device.os_name, which is in no field", "user.country=BR is over-predicted":
            assert part in "\n".join(seen)
        printed = demo.stop(signal.SIGINT)
        assert all(part in printed for part in ("gap closed", ">> Drift", ">> Outage"))
