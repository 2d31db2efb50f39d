"""What is fixed for a model's life, and the learning rates that follow from it."""

import math
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

ModelName = Literal["lr", "poly2", "fm", "ffm"]

DEFAULT_K = {"fm": 16, "ffm": 4}
DEFAULT_PAIR_BITS = 22
# How much squared error an accumulator remembers: about as many clicks. float32 resolves little more.
HORIZON = 1 << 20


class Shape(msgspec.Struct, frozen=True):
    model: ModelName
    fields: int
    k: int = 0
    """The length of a factor vector; 0 for LR and POLY2."""
    pair_bits: int = 0
    """POLY2 has 2**pair_bits pair weights; 0 for the others."""

    @classmethod
    def of(cls, model: Any, fields: int, memory: int, k: int | None, pair_bits: int | None) -> "Shape":
        k = k or DEFAULT_K[model] if model in DEFAULT_K else 0
        within_half_the_budget = max(memory.bit_length() - 6, 4)
        pair_bits = pair_bits or min(DEFAULT_PAIR_BITS, within_half_the_budget)
        return cls(model, fields, k, pair_bits if model == "poly2" else 0)

    @property
    def has_pairs(self) -> bool:
        return self.model != "lr"

    @property
    def halved_tensors(self) -> tuple[str, ...]:
        """Those that a delta may hold at half precision."""
        return "v", "pairs"

    @property
    def factor_shape(self) -> tuple[int, ...]:
        """The shape of one feature's v."""
        return (self.fields, self.k) if self.model == "ffm" else (self.k,)

    @property
    def pair_count(self) -> int:
        return 1 << self.pair_bits if self.model == "poly2" else 0


class Rates(NamedTuple):
    """Adagrad's η for each kind of weight, and the L2 penalty on those that an event touches."""

    bias: np.float32
    linear: np.float32
    cross: np.float32
    """For v, or for POLY2's pair weights."""
    gain: np.float32
    l2: np.float32
    offset: np.float32 = np.float32(0)
    """Added to the logit in the error alone: -log of the share of negatives kept leaves scores on the true scale."""
    forgetting: np.float32 = np.float32(0)
    """The share of G that is lost per unit of squared error. 0 is textbook Adagrad."""
    bias_newton: np.float32 = np.float32(0)
    linear_newton: np.float32 = np.float32(0)
    """κ, for a further step of κ g / G, which takes a weight most of the way in its first few events."""
    linear_size: np.float32 = np.float32(math.inf)
    cross_size: np.float32 = np.float32(math.inf)
    """The size of event, Σ min(x², 1), that a rate suits. Steps shrink in proportion for a larger one."""
    shrink: np.float32 = np.float32(0)
    """A further L2 penalty on v, per unit of squared error, so that it is as strong at any click rate and weight."""

    @classmethod
    def of(
        cls,
        shape: Shape,
        *,
        bias_rate: float | None = None,
        linear_rate: float | None = None,
        cross_rate: float | None = None,
        gain_rate: float = 0.15,
        l2: float = 0.0,
        offset: float = 0.0,
        forget: bool = True,
    ) -> "Rates":
        """Every field moves the score at once, so by default each moves it less when there are more of them.

        A rate that is given is plain Adagrad's: it has no κ or `shrink`, and is the same for events of any size.
        """
        fields = shape.fields
        rates = {"gain": gain_rate, "l2": l2, "offset": offset, "forgetting": 1 / HORIZON if forget else 0}
        cross = {"lr": 0.0, "poly2": 3 / fields**2, "fm": 1.2 / fields, "ffm": 3.5 / fields}[shape.model]
        rates |= {"bias": 0.05, "bias_newton": 2} if bias_rate is None else {"bias": bias_rate}
        if linear_rate is None:
            rates |= {"linear": 1.2 / fields, "linear_newton": 0.5 / fields, "linear_size": fields}
        else:
            rates["linear"] = linear_rate
        rates |= (
            {"cross": cross, "cross_size": fields, "shrink": 0.004} if cross_rate is None else {"cross": cross_rate}
        )
        return cls(**{name: np.float32(rate) for name, rate in rates.items()})
