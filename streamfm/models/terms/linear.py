"""The linear term, as in logistic regression: Σ a_f(i) w_i x_i, where a is the gain of feature i's field."""

from typing import Any, NamedTuple

import numpy as np

from streamfm.compiled.jit import inline
from streamfm.compiled.simd import prefetch
from streamfm.models.adagrad import F32, Update, linear_step, step_scattered
from streamfm.models.event import Event, features_of
from streamfm.models.shape import Rates
from streamfm.models.terms.base import Layout, Parameter, Role, Term
from streamfm.models.weights import VALUE, Floats, Gains, gain_of


class Linear(NamedTuple):
    """The term's weights."""

    w: Floats
    gains: Gains


class LinearTerm(Term):
    """One weight for each feature."""

    has_pairs = False

    def declare(self) -> list[Parameter]:
        # Snapshots of a model without pairs hold a gain for them all the same.
        unused = [self.gain("v_gain", Role.UNUSED)] if len(self.shape.term_names) == 1 else []
        return [Parameter("w", Role.LINEAR, Layout.ROW, stiffness=self._stiffness), self.gain("w_gain"), *unused]

    def bind(self, weights: dict[str, Any]) -> Linear:
        return Linear(weights["w"], weights["w_gain"])

    def _stiffness(self, rates: Rates) -> F32:
        return 4 * self.shape.fields * (rates.linear + rates.linear_newton)


TERM = LinearTerm


@inline
def prefetch_next(term: Linear, event: Event) -> None:
    for i in features_of(event):
        prefetch(term.w, event.row[i] * term.w.shape[1])


@inline
def forward_linear(term: Linear, event: Event) -> F32:
    logit = np.float32(0)
    for i in features_of(event):
        contribution = term.w[event.row[i], VALUE] * event.x[i]
        term.gains.gradients[event.field[i]] += contribution
        logit += gain_of(term.gains, event.field[i]) * contribution
    return logit


@inline
def step(term: Linear, _rate: F32, event: Event, update: Update) -> None:
    scattered = update.scattered
    for i in features_of(event):
        at, gain = i - np.uint64(event.first), gain_of(term.gains, event.field[i])
        scattered.places[at], scattered.gradients[at] = event.row[i], update.error * gain * event.x[i]
    step_scattered(term.w, scattered, event.stop - event.first, linear_step(update), False)
