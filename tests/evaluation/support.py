"""Made-up logs whose true probabilities drift, and the plain ways to get what streamfm reports."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import streamfm

START = 1_700_000_000
FIELDS = "--label", "click", "--ignore", "at,truth,noisy,id"
SETTINGS = {"label": "click", "ignore": "at,truth,noisy,id"}


def drifting(count, seconds_apart=1.0, seed=0):
    """Each ad lives for a short while, so an old model does not know it."""
    random, rows = np.random.default_rng(seed), np.arange(count)
    ads, users = rows // 300 + random.integers(0, 8, count), random.integers(0, 200, count)
    logits = random.normal(size=ads.max() + 1)[ads] + random.normal(size=200)[users] / 2 - 1
    truth, noisy = (1 / (1 + np.exp(-logits - noise * random.normal(size=count))) for noise in (0, 1.5))
    columns = {"ad": [f"a{ad}" for ad in ads], "user": [f"u{user}" for user in users], "id": rows}
    clicks = (random.random(count) < truth).astype(int)
    return pd.DataFrame(
        {"click": clicks, **columns, "at": START + seconds_apart * rows, "truth": truth, "noisy": noisy}
    )


def saved(frame, path):
    frame.to_json(path, orient="records", lines=True) if path.suffix == ".jsonl" else frame.to_csv(path, index=False)
    return path


def figures(labels, scores, weights=None):
    calibration = np.average(scores, weights=weights) / np.average(labels, weights=weights)
    return [
        log_loss(labels, scores, sample_weight=weights),
        roc_auc_score(labels, scores, sample_weight=weights),
        calibration,
    ]


def as_scikit_learn(labels, scores, weights=None):
    """Our AUC counts scores within 0.004 of each other in log odds as tied."""
    tolerances = 1e-6, 2e-4, 1e-6
    return [
        pytest.approx(each, abs=most) for each, most in zip(figures(labels, scores, weights), tolerances, strict=True)
    ]


def reported(summary, prefix=""):
    return [summary[prefix + name] for name in ("logloss", "auc", "calibration")]


def grouped_auc(frame, scores):
    groups = [group for _, group in frame.assign(score=scores).groupby("user") if group.click.nunique() == 2]
    return np.average([roc_auc_score(group.click, group.score) for group in groups], weights=list(map(len, groups)))


def served_by_a_plain_loop(frame, known, **settings):
    """`known` has, for each event, how many events its model has learned. Those with none get no score."""
    learner, scores, learned = streamfm.Learner(**SETTINGS | settings), np.full(len(frame), np.nan), 0
    for count in np.unique(known[known > 0]):
        learner.learn(frame[learned:count])
        scores[known == count], learned = learner.score(frame[known == count]), count
    return scores
