"""Served scores in a replay: events are read ahead, and scored by the model as it is a delay before they are learned.

Event time, or the count of records, is cut into steps of a small part of the delay. Learning pauses between two steps,
to score the events that are one delay later. What is learned stays just as it would be.
"""

import math
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfm.evaluation.contenders import Contender
from streamfm.evaluation.paired import Numbers
from streamfm.evaluation.pending import Scores
from streamfm.evaluation.read_ahead import Part, ReadAhead
from streamfm.evaluation.sample_plan import SamplePlan
from streamfm.evaluation.sampler import Block, Sampler
from streamfm.features.batch import Batch
from streamfm.features.stream import Featurized
from streamfm.joining.clock import Tolerance, advance_clock
from streamfm.joining.notices import JoinItem
from streamfm.learning.trainer import Trainer
from streamfm.settings import Interval
from streamfm.sources.chunk import Chunk
from streamfm.sources.opening import Sources
from streamfm.times import duration
from streamfm.wording import counted

_STEPS_PER_DELAY, _STEPS_IN_SAMPLE = 10, 5
_MOST_PAUSES = 64  # in one batch of a sample


class _Clock:
    """Where each event is in the stream: its count, or the latest time that can be believed."""

    def __init__(self, delay: Interval) -> None:
        self._seconds, self._now = delay.seconds, -math.inf

    def advance(self, part: Part) -> Numbers:
        batch = part.events.batch
        if self._seconds is None:
            return np.arange(part.before + 1, part.before + len(batch.reason) + 1, dtype=float)
        times, clocks = np.where(batch.reason == 0, batch.time, np.nan), np.empty(len(batch.reason))
        tolerance = Tolerance(self._seconds / _STEPS_PER_DELAY, self._seconds)
        advance_clock(times, clocks, batch.reason.copy(), self._now, tolerance, len(times), time.time())
        self._now = clocks[-1]
        return clocks


@dataclass
class _Upcoming:
    """Events that have been read ahead, and are scored from `done` on."""

    scores: Scores
    batches: list[Batch]
    steps: Numbers
    """For each, the last step that its model has learned."""
    done: int = 0


class Replay(Sampler):
    """Scores every event, or a sample that costs little."""

    is_exact = True

    def __init__(
        self,
        trainer: Trainer,
        contenders: Sequence[Contender],
        delay: Interval,
        sources: Sources,
        scores_all: bool,
        may_pause: bool,
    ) -> None:
        """Without `may_pause`, a sample is scored only between batches."""
        super().__init__(trainer, contenders)
        self._delay, self._scores_all, self._may_pause = delay, scores_all, may_pause
        self._age = float(delay.records or delay.seconds or 0)
        steps = _STEPS_PER_DELAY if scores_all else _STEPS_IN_SAMPLE
        self._step = max(delay.records // steps, 1) if delay.records else self._age / steps
        self._bytes_total, self._learned_before = sources.events.status.bytes_total or 0, trainer.events
        self._ahead = ReadAhead(trainer, sources, self._factor, must_wait=scores_all)
        self._learned_clock, self._read_clock = _Clock(delay), _Clock(delay)
        self._upcoming: _Upcoming | None = None
        self._read_records = 0
        self._records, self._read_step, self._learned_step = 0, -math.inf, math.nan
        self._random = np.random.default_rng(1)
        self._plans: list[SamplePlan] = []
        """Two alike, as the first belongs to whichever thread reads ahead."""

    def describe(self) -> dict[str, Any]:
        age = counted(self._delay.records, "event") if self._delay.records else f"{duration(self._age)} of event time"
        return {"events": self._delay.records, "seconds": self._delay.seconds, "text": f"by a model {age} old"}

    def attach(self, items: Iterable[JoinItem]) -> Generator[JoinItem, None, None]:
        return self._ahead.attach(items)

    def blocks_during(self, events: Featurized) -> Iterator[Block]:
        before, self._records = self._records, self._records + len(events.chunk)
        if before and self._is_sample_far():
            self._ahead.drop_parts_before(self._records)
            self._learned_step = math.ceil(self._records / self._step)
            self.is_exact &= self._read_records >= self._records
            return
        steps = np.ceil(self._learned_clock.advance(Part(events, before, 1)) / self._step)
        if steps[-1] == -math.inf:
            return
        if math.isnan(self._learned_step):  # before the first step, scorers have no model of this run
            self._learned_step = steps[np.isfinite(steps)][0]
        while upcoming := self._upcoming or self._read_upcoming(steps[-1]):
            self._upcoming = upcoming
            yield from self._due(upcoming, steps)
            if upcoming.done < len(upcoming.steps):
                break
            self.pending.set_aside(upcoming.scores)
            self._upcoming = None
        self._learned_step = steps[-1]

    def close(self) -> None:
        self._ahead.close()
        super().close()

    def _factor(self, chunk: Chunk, before: int) -> float:
        if self._scores_all:
            return 1
        if not self._plans:
            expected = self._bytes_total * len(chunk) / max(chunk.size, 1) - self._learned_before
            self._plans = [SamplePlan(expected), SamplePlan(expected)]
        return self._plans[0].factor(before)

    def _is_sample_far(self) -> bool:
        """Whether nothing needs reading ahead yet. Only a count of events can tell."""
        if self._upcoming or not (self._plans and self._delay.records):
            return False
        sampled = self._plans[1].next_from(max(self._read_records, self._records))
        return sampled > self._records + self._age + self._step

    def _read_upcoming(self, step: float) -> _Upcoming | None:
        """The next part of the sample, unless it is known to be due only after this step."""
        while self._read_step < step and (part := self._ahead.next_part()):
            clocks = self._read_clock.advance(part)
            steps = np.floor((clocks - self._age) / self._step + 0.5)
            self._read_step = steps[-1]
            self.is_exact &= part.factor == 1 and part.before == self._read_records
            self._read_records = part.before + len(clocks)
            if part.factor:
                scores, batches = self._new_scores(part.events, part.factor)
                if self._delay.seconds:  # an event that is this far out of order has no model of the right age
                    scores.events["factor"] *= abs(part.events.batch.time - clocks) <= self._age
                return _Upcoming(scores, batches, steps)
        return None

    def _due(self, upcoming: _Upcoming, steps: Numbers) -> list[Block]:
        # Those before `first` have come too late: the model has learned more than they may see.
        first = max(upcoming.done, int(upcoming.steps.searchsorted(self._learned_step)))
        upcoming.done = last = int(upcoming.steps.searchsorted(steps[-1]))
        pauses = steps.searchsorted(upcoming.steps[first:last], "right")
        bounds = first + np.flatnonzero(np.diff(pauses, prepend=-1, append=-1))
        chosen = every = np.arange(len(bounds) - 1)
        if not (self._scores_all or self._may_pause):
            chosen = every[pauses[bounds[:-1] - first] == 0]
        elif not self._scores_all and len(every) > _MOST_PAUSES:
            sizes = np.diff(bounds)  # a pause costs the same for any block, so large ones are preferred
            chances = np.minimum(sizes * _MOST_PAUSES / sizes.sum(), 1)
            chosen = every[self._random.random(len(every)) < chances]
            upcoming.scores.events["factor"][first:last] /= np.repeat(chances, sizes)
        self.is_exact &= len(chosen) == len(every)
        return [
            Block(
                int(pauses[bounds[at] - first]), upcoming.scores, int(bounds[at]), int(bounds[at + 1]), upcoming.batches
            )
            for at in chosen
        ]
