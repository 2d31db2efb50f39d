"""The settings that Vowpal Wabbit, libffm and libsvm text imply: its label, its weight and its fields."""

from collections import Counter
from collections.abc import Iterable

from streamfm.errors import StreamfmError, suggestion
from streamfm.limits import MAX_FIELDS
from streamfm.settings import FieldSetting, Settings
from streamfm.sources.chunk import Chunk
from streamfm.sources.files.sparse_parser import LABEL, WEIGHT

# More than this share of other labels is another kind of problem, and not a few bad lines.
_MOST_OTHER_LABELS = 0.05
_SAMPLED_LABELS = 1000
# With one field FFM is an FM at too high a rate, and one gain would only let the noisy features silence the rest.
_FOR_ONE_FIELD = {"model": "fm", "gain_rate": 0.0}


def with_implied_settings(given: Settings, sample: Iterable[Chunk]) -> Settings:
    """Each namespace in the sample becomes a `tokens` field, unless fields are listed. Other formats imply nothing."""
    settings, tables = given.events, [chunk.table for chunk in sample if chunk.is_sparse and chunk.table is not None]
    if not tables:
        return given
    if settings.label not in (None, LABEL):
        raise StreamfmError("in Vowpal Wabbit, libffm and libsvm text the label starts each line: leave out --label")
    _check_labels(tables[0][LABEL][:_SAMPLED_LABELS].to_pylist())
    implied = {"label": LABEL, "weight": settings.weight or WEIGHT}
    if settings.fields:
        return given.replacing(**implied)
    names = {name for table in tables for name in table.column_names} - {LABEL, *implied.values(), WEIGHT}
    for name in set(settings.ignore) - names:
        raise StreamfmError(f"the ignored field {name!r} is no namespace of the events{suggestion(name, names)}")
    if len(names := names - set(settings.ignore)) > MAX_FIELDS:
        raise StreamfmError(f"the events have {len(names)} namespaces or fields, and the limit is {MAX_FIELDS}")
    fields = dict.fromkeys(sorted(names), FieldSetting(kind="tokens"))
    unset = {name: value for name, value in _FOR_ONE_FIELD.items() if name not in given.given}
    return given.replacing(**implied, **(unset if len(fields) == 1 else {}), fields=fields)


def _check_labels(labels: list[bytes]) -> None:
    others = Counter(label for label in labels if _is_other_number(label))
    if others.total() > max(_MOST_OTHER_LABELS * len(labels), 1):
        raise StreamfmError(
            f"there are labels such as {others.most_common(1)[0][0].decode()}, but multiclass and regression labels "
            "are not supported: a label is 1, or else 0 or -1"
        )


def _is_other_number(label: bytes) -> bool:
    try:
        return float(label) not in (1, 0, -1)
    except ValueError:
        return False
