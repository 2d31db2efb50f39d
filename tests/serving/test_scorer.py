import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamfm
from streamfm.snapshots.store import Store
from tests.commands import eventually
from tests.events import ad_lines


@pytest.fixture
def scorer(store, model):
    with streamfm.Learner(label="click", model=model, store=store) as learner:
        learner.learn(ad_lines(3000))
    return streamfm.load(store)


def test_every_kind_of_input_scores_alike(scorer):
    lines = ad_lines(2500)
    dicts = [json.loads(line) for line in lines.splitlines()]
    expected = scorer.score(lines).tolist()
    for events in dicts, iter(dicts), pa.Table.from_pylist(dicts), pl.DataFrame(dicts), pd.json_normalize(dicts):
        assert scorer.score(events).tolist() == expected


def test_a_rejected_event_is_an_error_with_its_index(scorer):
    with pytest.raises(streamfm.RejectedEvents, match="index 2500: it is not valid JSON") as caught:
        scorer.score([{}] * 2500 + [b"{", {}])
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.index == 2500
    assert np.flatnonzero(np.isnan(error.scores)).tolist() == [2500]


@pytest.mark.slow
def test_threads_share_a_scorer(scorer):
    requests = [ad_lines(500, seed=seed % 4) for seed in range(40)]
    with ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(scorer.score, requests))
    assert [reply.tolist() for reply in replies] == [scorer.score(request).tolist() for request in requests]


def test_waiting_for_a_first_published_snapshot_is_no_failure(store, caplog):
    with streamfm.Learner(label="click", fields="site", store=store) as learner:
        learner.learn({"site": "news", "click": "unsure"})
        learner.checkpoint()
        scorer = streamfm.Scorer(Store(store))
        scorer.follow()
        eventually(lambda: "every snapshot" in caplog.text)
        learner.learn({"site": "news", "click": 1})
    eventually(lambda: scorer.loaded)
    scorer.close()
    assert scorer.load_failures == 0
