"""Made-up impressions and clicks, an offline join of them, and a model that shows each event's label."""

import json
import threading
from collections import defaultdict

import numpy as np

import streamfm
from streamfm.pipeline import train
from streamfm.pipeline.run import Run
from streamfm.settings import Settings
from tests.internals import learner_over, trainer_of

START, WINDOW, GRACE = 1_700_000_000, 600, 60
# Each impression has a feature of its own, `n`, whose weight moves the way of its label.
TELLTALE = {"fields": "n", "model": "lr", "bias_rate": 0, "gain_rate": 0, "forget": False}
JOIN = {"join_on": "request,slot", "time": "time", "window": f"{WINDOW}s", "grace": f"{GRACE}s"}


def impression(n, time, **more):
    return {"n": n, "request": f"r{n // 3}", "slot": n % 3, "time": START + time, **more}


def click(n, time, **more):
    return {"request": f"r{n // 3}", "slot": n % 3, "time": START + time, **more}


def steady(count, per_second=10, rate=0.2, seed=0):
    random = np.random.default_rng(seed)
    shown = [impression(n, n / per_second) for n in range(count)]
    delays = np.minimum(random.lognormal(3, 1, count), WINDOW)
    clicks = [click(n, n / per_second + delays[n]) for n in np.flatnonzero(random.random(count) < rate).tolist()]
    return shown, sorted(clicks, key=lambda record: record["time"])


def messy(count, seed=0):
    """With duplicates, double, early, late and orphan clicks, and disorder within the grace period."""
    random = np.random.default_rng(seed)
    shown, clicks = steady(count, rate=0.4, seed=seed)
    for n in random.choice(count, count // 20).tolist():
        shown.append(impression(n, n / 10))
    for n in random.choice(count, count // 10).tolist():
        delay = random.choice([-5, 30, WINDOW, WINDOW + 1, 5 * WINDOW])
        clicks.append(click(n if random.random() < 0.9 else count + n, n / 10 + float(delay)))

    def as_they_arrive(records):
        return sorted(records, key=lambda record: record["time"] + random.random() * (GRACE - 1))

    return as_they_arrive(shown), as_they_arrive(clicks)


def offline_join(shown, clicks):
    times = defaultdict(list)
    for record in clicks:
        times[record["request"], record["slot"]].append(record["time"])
    return {
        record["n"]: any(
            record["time"] - WINDOW <= time <= record["time"] + WINDOW
            for time in times[record["request"], record["slot"]]
        )
        for record in shown
    }


def labels_in(scorer, count):
    """By `n`, of the impressions that were learned."""
    scores = scorer.score([{"n": n} for n in range(count)])
    return {n: bool(score > 0.5) for n, score in enumerate(scores) if score != 0.5}


def stored_labels(store, count):
    learner = streamfm.Learner(store=store, clicks="any")
    learner.close(save=False)
    assert set(trainer_of(learner).model.weights["w"][1 : trainer_of(learner).model.table.rows + 1, 1]) == {
        1.25
    }  # once each
    return labels_in(learner, count)


def encoded(records):
    return [json.dumps(record).encode() for record in records]


def written(path, records):
    path.write_bytes(b"".join(line + b"\n" for line in encoded(records)))
    return path


def config(path, **settings):
    path.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
    return ["--config", path]


def join_sources(impressions, clicks, on_progress=lambda learner: None, **settings):
    """What `streamfm train` does, in this process."""
    run = Run(Settings.of({"sources": str(impressions), "clicks": str(clicks), **settings}))
    learner = learner_over(run)
    train(run, run.open_sources(), threading.Event(), lambda: on_progress(learner))
    return learner


def join(folder, shown, clicks, **settings):
    paths = written(folder / "shown.jsonl", shown), written(folder / "clicks.jsonl", clicks)
    return join_sources(*paths, **(TELLTALE | JOIN | settings))
