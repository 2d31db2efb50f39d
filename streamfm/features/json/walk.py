"""Steps over JSON values and the elements of lists, validating them and reading no cells.

Each step returns the address after it, or a negated `Reason`.
"""

from typing import NamedTuple

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.text import COMMA, Text
from streamfm.errors import Reason
from streamfm.features.json.reader import JsonReader, read_value
from streamfm.features.json.tokens import INVALID, next_byte
from streamfm.features.keys.cells import Cells
from streamfm.features.paths import NOWHERE
from streamfm.sources.chunk import Spans
from streamfm.sources.words import CLOSE_ARRAY, OPEN_ARRAY

TOO_MANY = -Reason.TOO_MANY_VALUES.value


class Walker(NamedTuple):
    """A reader that wants no path."""

    reader: JsonReader
    found: Cells

    @classmethod
    def allocate(cls) -> "Walker":
        return cls(JsonReader.of([]), Cells.allocate(0))


@outline
def skip_value(walker: Walker, text: Text, at: int) -> int:
    return read_value(walker.reader, walker.found, Text(at, text.stop, text.limit), NOWHERE)[0]


@inline
def read_items(walker: Walker, text: Text, at: int, out: Spans, count: int, most: int) -> tuple[int, int, bool]:
    """Note where a value lies, or each element if it is a list, in `out` from `count` up to `most`.

    Also returns the new count, and whether it was a list.
    """
    base = text.limit - len(out.data)
    first, at = next_byte(text, at)
    is_list = first == OPEN_ARRAY
    if is_list:
        first, at = next_byte(text, at + 1)
        if first == CLOSE_ARRAY:
            return at + 1, count, True
    while count < most:
        end = skip_value(walker, text, at)
        if end < 0:
            return end, count, is_list
        out.starts[count], out.stops[count] = at - base, end - base
        count += 1
        if not is_list:
            return end, count, False
        following, at = next_byte(text, end)
        at += 1
        if following != COMMA:
            return at if following == CLOSE_ARRAY else INVALID, count, True
    return TOO_MANY, count, is_list
