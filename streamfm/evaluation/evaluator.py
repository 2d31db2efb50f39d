"""Brings scores and labels together, as the events are learned."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.evaluation.columns import Columns
from streamfm.evaluation.contenders import Contender
from streamfm.evaluation.figures import FIGURES, Figures, Scored
from streamfm.evaluation.pending import Scores
from streamfm.evaluation.sampler import SHADOW_COLUMN, Block, Sampler
from streamfm.features.stream import Featurized
from streamfm.joining.notices import JoinItem
from streamfm.learning.trainer import Fit, Step, Trainer
from streamfm.models.logistic import Predictions
from streamfm.models.model import Model
from streamfm.models.weights import Floats
from streamfm.monitoring.monitor import Monitor
from streamfm.monitoring.quality import Quality

SHADOW = "shadow LR"


class Evaluator:
    """Of models that do not learn: each event's score is the one that the trainer gives it."""

    def __init__(self, trainer: Trainer, contenders: Sequence[Contender], columns: Columns | None) -> None:
        self.figures, self.contenders, self.columns = Figures(trainer.model.shape.model.upper()), contenders, columns
        self._trainer = trainer

    def attach(self, items: Iterable[JoinItem]) -> Iterable[JoinItem]:
        """The items on their way to the trainer, unchanged."""
        return items

    def learn(self, events: Featurized) -> Step:
        """Has the trainer take these events. `observe` follows, once the monitor has seen the step."""
        return self._trainer.learn(events)

    def observe(self, step: Step) -> None:
        logits = {self.figures.model: step.scores.logits} | ({SHADOW: step.shadow.logits} if step.shadow else {})
        for contender in self.contenders:
            logits[contender.name] = contender.trainer.model.score(
                contender.batch_of(Featurized(step.chunk, step.batch))
            )
        scored = self._labelled(step, kept := np.flatnonzero(step.batch.reason == 0))
        self.figures.add(scored._replace(logits={name: each[kept] for name, each in logits.items()} | scored.logits))

    def summary(self, with_groups: bool) -> dict[str, Any]:
        return self.figures.summary(with_groups)

    def close(self) -> None:
        """No more events will come."""

    def _labelled(self, step: Step, events: NDArray[np.int64]) -> Scored:
        """These events of the step, so far with only the baseline's scores."""
        groups, baseline = (
            (self.columns.groups(step.chunk), self.columns.baseline(step.chunk)) if self.columns else (None, None)
        )
        logits = (
            {} if baseline is None or not self.columns else {f"baseline {self.columns.baseline_name}": baseline[events]}
        )
        labels, weights = step.batch.label[events], step.weighted.weight[events]
        return Scored(labels, weights, np.ones(len(events)), None if groups is None else groups[events], logits)


class _Labelled(NamedTuple):
    """Events that have been learned. Their served scores may still be on their way."""

    scores: Scores
    at: NDArray[np.int64]
    scored: Scored
    progressive: Floats


class ServedEvaluator(Evaluator):
    """Of models that learn: each event's score is the sampler's."""

    def __init__(
        self,
        trainer: Trainer,
        contenders: Sequence[Contender],
        columns: Columns | None,
        sampler: Sampler,
        monitor: Monitor,
    ) -> None:
        super().__init__(trainer, contenders, columns)
        self.sampler, self._monitor, self._learned = sampler, monitor, 0
        self._labelled_events = deque[_Labelled]()
        self._progressive, self._unsampled = Quality(), Quality()
        """Of the sample; and of the events from before sampling began that are not in it."""

    def attach(self, items: Iterable[JoinItem]) -> Iterable[JoinItem]:
        for item in self.sampler.attach(items):
            yield item
            self._add_ready()

    def learn(self, events: Featurized) -> Step:
        """All the models learn in step, and pause for each block."""
        fits = [Fit(self._trainer, events)]
        fits += [Fit(each.trainer, Featurized(events.chunk, each.batch_of(events))) for each in self.contenders]
        for block in self.sampler.blocks_during(events):
            for column, fit in enumerate(fits):
                fit.learn_until(block.before)
                _score(block, column, fit.trainer.model)
        step, *others = (fit.finish() for fit in fits)
        for contender, own in zip(self.contenders, others, strict=True):
            contender.quality.add(own.weighted, own.scores)
        return step

    def observe(self, step: Step) -> None:
        self.sampler.observe(step)
        self._learned += step.learned
        for scores, at, found in self.sampler.pending.take(step.chunk):
            is_learned = step.batch.reason[found] == 0
            events_found = found[is_learned]
            self._labelled_events.append(
                _Labelled(scores, at[is_learned], self._labelled(step, events_found), step.scores.logits[events_found])
            )
        self._add_ready()
        if self.sampler.is_exact or not (self._progressive.events or self._labelled_events):
            self._unsampled = self._monitor.quality.without(self._progressive)

    def summary(self, with_groups: bool) -> dict[str, Any]:
        """A sample's luck shows in its progressive figures too, so served ones are corrected by as much."""
        summary: dict[str, Any] = super().summary(with_groups) | {
            "delay": self.sampler.describe(),
            "is_sample": not self.sampler.is_exact,
            "out_of": self._learned,
        }
        everything = self._monitor.quality.without(self._unsampled)
        for figure in FIGURES if summary["is_sample"] else ():
            overall, sampled = getattr(everything, figure), getattr(self._progressive, figure)
            for each in [summary, *summary["comparisons"]]:
                if overall and sampled and each[figure]:
                    each[figure] *= overall / sampled
        return summary

    def close(self) -> None:
        self.sampler.close()
        self._add_ready()

    def _add_ready(self) -> None:
        while self._labelled_events and self._labelled_events[0].scores.is_ready:
            scores, at, scored, progressive = self._labelled_events.popleft()
            events = scores.events[at]
            kept = ~np.isnan(events["logits"][:, 0]) & (events["factor"] > 0)
            if not kept.any():
                continue
            names = [self.figures.model, *(contender.name for contender in self.contenders)]
            columns = dict(zip(names, events["logits"].T, strict=False))
            columns |= {SHADOW: events["logits"][:, SHADOW_COLUMN]} if self._trainer.model.shadow else {}
            logits = {name: each[kept] for name, each in (columns | scored.logits).items()}
            groups = None if scored.groups is None else scored.groups[kept]
            scored = Scored(
                scored.labels[kept], scored.weights[kept], events["factor"][kept].astype(float), groups, logits
            )
            served, batch = self.figures.add(scored), scored.as_batch()
            self._progressive.add(batch, fresh := Predictions.of(batch, progressive[kept]))
            if self._monitor.recorder:
                self._monitor.recorder.served.add(batch, served[self.figures.model], fresh, served.get(SHADOW))


def _score(block: Block, column: int, model: Model) -> None:
    batch, logits = (
        block.batches[column].slice(block.start, block.stop),
        block.scores.events["logits"][block.start : block.stop],
    )
    logits[:, column] = model.score(batch)
    if model.shadow:
        logits[:, SHADOW_COLUMN] = model.shadow.score(model.table, batch)
