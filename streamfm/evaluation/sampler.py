"""What the two ways of getting served scores have in common."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple

from streamfm.evaluation.contenders import Contender
from streamfm.evaluation.pending import PendingScores, Scores
from streamfm.features.batch import Batch
from streamfm.features.stream import Featurized
from streamfm.joining.notices import JoinItem
from streamfm.learning.trainer import Step, Trainer

SHADOW_COLUMN = -1


class Block(NamedTuple):
    """Events that are to be scored just before the one at index `before` is learned."""

    before: int
    scores: Scores
    start: int
    stop: int
    batches: list[Batch]
    """All the events of `scores`, in each model's fields."""


class Sampler:
    """Fills `pending` with scores: a column for the model, one for each contender, and the shadow LR's last."""

    is_exact = False
    """Whether every event so far that could have a score has one."""

    def __init__(self, trainer: Trainer, contenders: Sequence[Contender]) -> None:
        self.pending = PendingScores()
        self._trainer, self._contenders = trainer, contenders

    def describe(self) -> dict[str, Any]:
        """How old the model is: `events` or `seconds` if that is fixed, and a `text`."""
        raise NotImplementedError

    def attach(self, items: Iterable[JoinItem]) -> Generator[JoinItem, None, None]:
        """The items on their way to the trainer, unchanged."""
        raise NotImplementedError

    def blocks_during(self, events: Featurized) -> Iterable[Block]:
        """Before these events are learned. Each block must be scored before the next is asked for."""
        raise NotImplementedError

    def observe(self, step: Step) -> None:
        """After they are."""

    def close(self) -> None:
        self.pending.close()

    def _new_scores(self, events: Featurized, factor: float) -> tuple[Scores, list[Batch]]:
        self.pending.add(scores := Scores(events.chunk, 2 + len(self._contenders), factor))
        return scores, [events.batch, *(contender.batch_of(events) for contender in self._contenders)]
