"""The merge, with threads in place of processes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamfm.distributed.group import Group
from streamfm.distributed.rows import Merger
from streamfm.features.batch import BATCH_EVENTS
from streamfm.features.schema import Field, Schema
from streamfm.models.logistic import probabilities
from streamfm.models.model import Model
from streamfm.models.shape import Rates, Shape
from streamfm.models.terms.base import Layout
from streamfm.simulation import AD_COLUMNS, Column, Traffic
from tests.events import batch_of, exported, log_loss


class Threads(Group):
    def __init__(self, rank, board, barrier):
        self.rank, self.size, self.bytes_sent, self._board, self._barrier = rank, len(board), 0, board, barrier

    def gather_alike(self, array):
        self._board[self.rank] = array
        self._barrier.wait()
        gathered = np.array(self._board)
        self._barrier.wait()
        self.bytes_sent += array.nbytes
        return gathered

    def add_up(self, numbers):
        numbers[:] = self.gather_alike(numbers).sum(axis=0)


def learn_together(count, name, columns, events, capacity=200_000, batches_in_a_round=1):
    """The progressive loss, the models, and the bytes that one worker sent before the last merge."""
    schema = Schema(tuple(Field(column.name, column.name, "category") for column in columns), "click")
    traffic, shape = Traffic(columns, pair_strength=2), Shape.of(name, len(columns), 0, None, 18)
    batches = [batch_of(schema, traffic.take(BATCH_EVENTS).table) for _ in range(events // BATCH_EVENTS)]
    board, barrier, rates = [None] * count, threading.Barrier(count, timeout=100), Rates.of(shape)

    def work(rank):
        model, group = Model(shape, capacity, learning=True), Threads(rank, board, barrier)
        merger, losses = Merger(model, rates, group), []
        for number, batch in enumerate(batches[rank::count], 1):
            merger.note(batch, trace := model.learn_traced(batch, rates))
            losses.append(log_loss(batch.label, probabilities(trace.logits)))
            if number % batches_in_a_round == 0:
                merger.merge([1] * count, everything=False)
        sent = group.bytes_sent
        merger.merge([1] * count, everything=True)
        return np.mean(losses), model, sent

    with ThreadPoolExecutor(count) as pool:
        losses, models, sent = zip(*pool.map(work, range(count)), strict=True)
    return np.mean(losses), models, sent[0]


def by_key(model):
    tensors = exported(model)
    by_row = {"key", *(parameter.name for parameter in model.shape.parameters(Layout.ROW))}
    order = np.argsort(tensors["key"])
    return {name: tensor[order] if name in by_row else tensor for name, tensor in tensors.items()}


def test_after_merging_everything_all_workers_have_one_model(model):
    _, (first, *others), _ = learn_together(3, model, AD_COLUMNS, 24_000)
    for other in others:
        assert all(np.array_equal(tensor, by_key(other)[name]) for name, tensor in by_key(first).items())


@pytest.mark.slow
def test_features_that_every_worker_sees_in_every_event_do_not_diverge(model):
    columns = (*(Column(f"always{n}", 1) for n in range(8)), *AD_COLUMNS[1:5])
    alone = learn_together(1, model, columns, 384_000)[0]
    assert learn_together(16, model, columns, 384_000, batches_in_a_round=2)[0] < 1.03 * alone


def test_traffic_does_not_grow_with_the_table():
    small, large = (learn_together(2, "ffm", AD_COLUMNS, 40_000, capacity)[2] for capacity in (50_000, 5_000_000))
    assert small == large


def test_workers_that_evict_still_agree_on_the_rows_that_matter():
    loss, (first, second), _ = learn_together(2, "ffm", AD_COLUMNS, 200_000, capacity=3000)
    assert first.table.evictions > 10_000
    assert loss < 1.01 * learn_together(1, "ffm", AD_COLUMNS, 200_000, capacity=3000)[0]
    ours, theirs = by_key(first), by_key(second)
    _, here, there = np.intersect1d(ours["key"], theirs["key"], return_indices=True)
    assert len(here) > 1000
    assert np.mean(ours["w"][here] == theirs["w"][there]) > 0.99
    for model in first, second:
        assert not model.weights["v"][0, 0].any()
        assert model.weights["w"][0, 0] == pytest.approx(0, abs=0)
