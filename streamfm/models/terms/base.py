"""What a term tells the rest of streamfm about itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.simd import LANES

if TYPE_CHECKING:
    from streamfm.models.shape import Rates, Shape

# All events meet a DENSE weight. Each feature has a ROW, and each pair of features is hashed to a SLOT of one weight.
Layout = Enum("Layout", "DENSE ROW SLOT")
# Which of the rates in docs/models.md a weight is learned at.
Role = Enum("Role", "BIAS GAIN LINEAR FACTOR PAIR UNUSED")


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@dataclass(frozen=True, eq=False)
class Parameter:
    """Describes an array of weights for snapshots, deltas, sizing, merging, warm starts and PyTorch."""

    name: str
    """In snapshots and in the module."""
    role: Role
    layout: Layout = Layout.DENSE
    shape: tuple[int, ...] = ()
    """Of one row, or of the whole if it is dense."""
    field_axes: int = 0
    """How many of the leading axes go by field. A warm start reorders those, and cuts or extends the others."""
    width: int = 0
    """The lanes that `shape` takes in memory, a multiple of 16; 0 for a single weight."""
    from_lanes: Callable[[Any], Any] | None = None
    """From [n, width] to [n, *shape], if the weights are not simply the first lanes."""
    slots: int = 0
    start_range: float = 0.0
    """A new row is uniform in ± this."""
    is_halved: bool = False
    """Whether a delta may hold it at half precision."""
    stiffness: Callable[["Rates"], Any] = lambda _: 12
    """For merging: see `distributed.combining`."""
    term: int = 0
    """Its term's place in the model."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def start(self) -> float:
        return float(self.role in (Role.GAIN, Role.UNUSED))

    @property
    def slot_tensors(self) -> tuple[str, str]:
        """The names for the first slot of a piece in a checkpoint, and for the slots of one in a delta."""
        return f"first_{self.name.removesuffix('s')}", f"{self.name.removesuffix('s')}_slots"

    @cached_property
    def lanes(self) -> NDArray[np.uint32]:
        """Where in memory each weight lies."""
        return np.array(self.unpack(np.arange(self.width)[None]).ravel(), np.uint32)

    def unpack(self, lanes: Any) -> Any:
        """Takes arrays or tensors."""
        return self.from_lanes(lanes) if self.from_lanes else lanes[:, : self.size].reshape(len(lanes), *self.shape)


BIAS = Parameter("bias", Role.BIAS)


class Term:
    """A term's file has a subclass of this as `TERM`, a named tuple of its arrays, and compiled functions of that:

    forward_linear(term, event)          what single features add to the logit
    forward_pairs(term, event)           what pairs add. Both also add up the `Gains.gradients`
    step(term, rate, event, update)      after the forward pass; the gains are stepped for it
    pairs_between(term, part, other)     for ranking and explaining: the pairs with a feature in each part
    pairs_within(term, part)             comes first, and may leave sums for that; by default `forward_pairs`
    candidate_pairs(term, part, fields)  a faster `pairs_within`, if there is one, for a part with just these fields
    prefetch_next(term, event)           optional, an event ahead; `prefetch_first` is for a call's first event

    A term leaves out the functions that it has no use for.
    """

    has_pairs = True
    default_k = 0
    merge_sightings: float | None = None
    """How often a worker sees a row before it is worth merging, if the term has a say in that."""

    def __init__(self, name: str, shape: "Shape", earlier: list["Term"]) -> None:
        self.name, self.shape, self.number = name, shape, len(earlier)
        taken = {parameter.name for term in earlier for parameter in term.parameters.values()}
        self.parameters: dict[str, Parameter] = {
            own.name: replace(own, name=f"{name}_{own.name}" if own.name in taken else own.name, term=self.number)
            for own in self.declare()
        }
        """By the term's own names. Where an earlier term has the same one, the stored name gets a prefix."""

    @staticmethod
    def pair_bits(given: int | None, memory: int) -> int:
        return 0

    def declare(self) -> list[Parameter]:
        raise NotImplementedError

    def bind(self, weights: dict[str, Any]) -> tuple[Any, ...]:
        """The named tuple: these weights, with a new workspace."""
        raise NotImplementedError

    def default_rate(self) -> float:
        """For its pairs."""
        return 0

    def gain(self, name: str, role: Role = Role.GAIN) -> Parameter:
        """A learned scale for each field."""
        fields = self.shape.fields
        return Parameter(name, role, shape=(fields,), field_axes=1, width=round_up(fields, LANES))
