import json
import pickle

import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import streamfm
import streamfm.torch
from streamfm.torch import EventDataset
from tests.sources.kafka.support import produce

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This (process|DataLoader)")]

# Each event's weight says which it is.
EVENTS = [{"y": n % 2, "n": n, "site": f"s{n % 7}"} for n in range(5000)]
SETTINGS = {"label": "y", "weight": "n"}


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "events.csv"
    pd.DataFrame(EVENTS).to_csv(path, index=False)
    return path


def numbers(dataset, **loader):
    return torch.cat([each.weight for each in DataLoader(dataset, batch_size=None, **loader)]).int().tolist()


def test_every_source_gives_the_same_batches(file):
    lines = [json.dumps(event) for event in EVENTS]
    expected = next(iter(EventDataset(EVENTS, **SETTINGS, rows=100)))
    assert expected.features.row.shape == (256, 1)
    assert 1 < len(expected.features.row.unique()) <= 7
    assert expected.features.row.max() < 100
    for source in file, str(file), [file], pd.DataFrame(EVENTS), lines, "\n".join(lines):
        dataset = EventDataset(source, **SETTINGS, rows=100)
        torch.testing.assert_close(next(iter(dataset)), expected)
        assert numbers(dataset) == numbers(dataset) == list(range(5000))
    assert numbers(EventDataset(iter(EVENTS), **SETTINGS)) == list(range(5000))


def test_workers_share_files_and_frames(file):
    for source in file, pd.DataFrame(EVENTS):
        assert sorted(numbers(EventDataset(source, **SETTINGS), num_workers=2)) == list(range(5000))
    with pytest.raises(streamfm.StreamfmError, match="num_workers=0"):
        numbers(EventDataset(iter(EVENTS), **SETTINGS), num_workers=1)


def test_a_topic(broker):
    topic = broker.create_topic()
    produce(broker, topic, [json.dumps(event).encode() for event in EVENTS[:1200]])
    dataset = EventDataset(broker.url(topic), **SETTINGS, until_end=True)
    assert numbers(dataset) == list(range(1200))
    with pytest.raises(streamfm.StreamfmError, match="num_workers=0"):
        numbers(dataset, num_workers=2)


def test_a_stores_filter_explosion_and_down_sampling_apply(store):
    records = [{"kind": kind, "ads": [{"id": 1, "y": 1}, {"id": 2, "y": 0}]} for kind in "ab" * 50]
    settings = {"label": "ads.y", "explode": "ads", "where": "kind=a", "negatives_kept_upstream": 0.25}
    with streamfm.Learner(**settings, fields=["ads.id"], store=store) as learner:
        learner.learn(records)
    snapshot = streamfm.torch.load(store)
    dataset = snapshot.dataset([*records, b"{"])
    ((features, label, weight),) = dataset
    assert (features.row.ravel().tolist(), label.tolist(), weight.tolist()) == ([1, 2] * 50, [1, 0] * 50, [1, 4] * 50)
    assert dataset.rejected == {"filtered": 100, "invalid_json": 1}
    torch.testing.assert_close(next(iter(pickle.loads(pickle.dumps(dataset)))).features, features)  # as spawn does
    assert len(numbers(snapshot.dataset(records, where={}))) == 200
    assert snapshot.score(records[0]) == pytest.approx(streamfm.load(store).score(records[0]), abs=1e-5)
    with pytest.raises(streamfm.StreamfmError, match="it has no label"):
        list(snapshot.dataset(records, label="click"))


def test_a_label_is_needed():
    with pytest.raises(streamfm.StreamfmError, match="label="):
        EventDataset(EVENTS)
