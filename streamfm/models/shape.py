"""What is fixed for a model's life, and the learning rates that follow from it."""

import math
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec
import numpy as np

from streamfm.models.terms import MODELS
from streamfm.models.terms.base import BIAS, Layout, Parameter, Term

if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Literal[tuple(MODELS)]

# How much squared error an accumulator remembers: about as many clicks. float32 resolves little more.
HORIZON = 1 << 20


class Shape(msgspec.Struct, frozen=True):
    """Which model it is, and how large."""

    model: ModelName
    fields: int
    k: int = 0
    """The length of a factor vector; 0 if no term has factors."""
    pair_bits: int = 0
    """There are 2**pair_bits hashed pair weights; 0 if no term has any."""

    @classmethod
    def of(cls, model: ModelName, fields: int, memory: int, k: int | None, pair_bits: int | None) -> "Shape":
        kinds = [_term_class(name) for name in MODELS[model]]
        default_k = min((kind.default_k for kind in kinds if kind.default_k), default=0)
        return cls(model, fields, default_k and (k or default_k), max(t.pair_bits(pair_bits, memory) for t in kinds))

    @property
    def term_names(self) -> tuple[str, ...]:
        return MODELS[self.model]

    @property
    def terms(self) -> list[Term]:
        return _terms_of(self)

    @property
    def has_pairs(self) -> bool:
        return any(term.has_pairs for term in self.terms)

    @property
    def halved_tensors(self) -> tuple[str, ...]:
        """Those that a delta may hold at half precision."""
        return tuple(parameter.name for parameter in self.parameters() if parameter.is_halved)

    def parameters(self, layout: Layout | None = None) -> list[Parameter]:
        every = [BIAS, *(parameter for term in self.terms for parameter in term.parameters.values())]
        return [parameter for parameter in every if layout in (None, parameter.layout)]


def _term_class(name: str) -> type[Term]:
    kind: type[Term] = import_module(f"streamfm.models.terms.{name}").TERM
    return kind


@cache
def _terms_of(shape: Shape) -> list[Term]:
    terms = list[Term]()
    for name in shape.term_names:
        terms.append(_term_class(name)(name, shape, terms))
    return terms


class Rates(NamedTuple):
    """Adagrad's η for each kind of weight, and the L2 penalty on those that an event touches."""

    bias: np.float32
    linear: np.float32
    cross: tuple[np.float32, ...]
    """For each term's factors or pair weights."""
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
    """A further L2 penalty on factors, per unit of squared error, and so as strong at any click rate and weight."""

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
        rates |= {"bias": 0.05, "bias_newton": 2} if bias_rate is None else {"bias": bias_rate}
        if linear_rate is None:
            rates |= {"linear": 1.2 / fields, "linear_newton": 0.5 / fields, "linear_size": fields}
        else:
            rates["linear"] = linear_rate
        if cross_rate is None:
            rates |= {"cross_size": fields, "shrink": 0.004}
        cross = tuple(np.float32(term.default_rate() if cross_rate is None else cross_rate) for term in shape.terms)
        return cls(cross=cross, **{name: np.float32(rate) for name, rate in rates.items()})
