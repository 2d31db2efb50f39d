"""The kernels' update rule for many events at once. For one event it is exactly theirs.

The kernels see each step's effect before they take the next. A sum of gradients does not, so it overshoots for a
weight that many events share. With r = η + κ / √G, the step is therefore r Σg / √(G + C²), where C is r times the
curvature that the weight and its peers meet. That is the kernels' step for a rare weight, and at most Newton's for a
common one.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from streamfm.models.adagrad import GAIN_RETURN, PRODUCT_SCALE
from streamfm.models.shape import Rates
from streamfm.models.terms.base import Parameter, Role
from streamfm.models.weights import ACCUMULATOR, VALUE

_TINY = 1e-30


class StepSizes(NamedTuple):
    """For one kind of weight. The tensors have a number for each event."""

    peers: Tensor
    """How many such weights move the event's score at once."""
    slowing: Tensor
    l2: Tensor | None = None
    newton: float = 0
    scale: float = 1


class Update:
    """What one mini-batch does to each of the kernels' arrays."""

    def __init__(self, rates: Rates, fields: int, x: Tensor, residual: Tensor, weight: Tensor) -> None:
        one, size = torch.ones_like(weight), x.square().clamp(max=1).sum(1).clamp(min=fields)
        linear, cross = ((float(usual) / size).clamp(max=1) for usual in (rates.linear_size, rates.cross_size))
        l2 = float(rates.l2) * one if rates.l2 else None
        shrunk = float(rates.l2) + float(rates.shrink) * weight * residual.square()
        self._sizes = {
            Role.BIAS: StepSizes(one, one, newton=float(rates.bias_newton)),
            Role.GAIN: StepSizes(fields * one, one, scale=PRODUCT_SCALE),
            Role.LINEAR: StepSizes(size, linear, l2, float(rates.linear_newton)),
            Role.FACTOR: StepSizes(size, cross, shrunk, scale=PRODUCT_SCALE),
            Role.PAIR: StepSizes(size * (size - 1) / 2, cross.square(), l2),
        }
        self._cross_rates = rates.cross
        self._rates = {Role.BIAS: rates.bias, Role.GAIN: rates.gain, Role.LINEAR: rates.linear}
        decay = float(rates.forgetting) * residual.square() * weight.clamp(max=1)
        self._by_event = [one, weight, weight.square(), (-decay).log1p()]

    def apply(self, parameter: Parameter, numbers: Tensor, index: Tensor, used: Tensor, gradient: Tensor) -> None:
        """Step `numbers` [row, part, lane] in place.

        Event e used the rows `index[e]`, with the values `used[e]`. `gradient[e]` is by those, and is used up.
        """
        sizes, value, accumulator = self._sizes[parameter.role], numbers[:, VALUE], numbers[:, ACCUMULATOR]
        eta = float(self._rates.get(parameter.role, self._cross_rates[parameter.term]))

        def summed(terms: Tensor) -> Tensor:
            flat = terms.flatten(0, 1)
            return flat.new_zeros(len(numbers), flat.shape[1]).index_add_(0, index.flatten(), flat)

        by_event = torch.stack([*self._by_event, sizes.peers, sizes.slowing], 1)[:, None].expand(*index.shape, -1)
        count, weights, squared_weights, log_kept, peers, slowing = summed(by_event).T[..., None]
        count, lost = count.clamp(min=1), -log_kept.expm1()
        if sizes.l2 is not None:
            gradient.addcmul_(used, sizes.l2[:, None, None])
        total = summed(gradient)
        # Factors have too many peers to count. Their G gains (Σg)² and not Σg², so any swinging damps itself.
        squares = total.square() if parameter.role is Role.FACTOR else summed(gradient.square_())
        accumulator.addcmul_(1 - accumulator, lost).add_(squares, alpha=sizes.scale**2)

        rate = sizes.scale * slowing / count * (eta + (sizes.newton * accumulator.rsqrt() if sizes.newton else 0))
        # Σg² over the typical event's weight estimates the curvature. One event alone has nothing to overshoot.
        crowding = rate * peers / count * (1 - 1 / count) * weights / squared_weights.clamp(min=_TINY)
        change = total.div_(squares.mul_(crowding).square_().add_(accumulator).sqrt_()).mul_(-rate)
        if parameter.role is Role.GAIN:
            change += GAIN_RETURN * lost * (value.sign() - value)
        value.add_(change)
