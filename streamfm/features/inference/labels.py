"""Which paths could be the label. Their names play no part."""

from streamfm.features.inference.listed import is_within
from streamfm.features.inference.sample import Sample
from streamfm.features.inference.scanning import scan
from streamfm.settings import EventSettings

_LABELS = {"1", "0", "-1", "1.0", "0.0", "-1.0", "true", "false", "yes", "no"}
_LABELLED = 0.9  # the share of events, at least
_VALID = 0.99  # of its values; a count that is mostly 0 is no label
# Labels are usually put first or last.
_EDGE_ODDS = 10
_MOST_TRIED = 16


def likely_labels(settings: EventSettings, sample: Sample) -> list[tuple[str, float]]:
    """Paths with two outcomes and their shares of positives, likeliest first: a click is rarer than most flags are."""
    paths = list(sample.values)

    def rank(path: str, rate: float) -> float:
        return rate / _EDGE_ODDS if path in (paths[0], paths[-1]) and rate <= 0.6 else rate

    guesses = {}
    for path, values in sample.values.items():
        texts = [text for value in values if (text := value.strip().lower()) in _LABELS]
        is_taken = is_within(path, (*settings.ignore, *settings.where)) or path == settings.weight
        if not is_taken and max(_LABELLED * sample.events, _VALID * len(values)) <= len(texts) <= sample.events:
            # One with no positive so far goes last: it is more often a constant than a very rare click.
            rate = sum(text in ("1", "1.0", "true", "yes") for text in texts) / len(texts)
            guesses[path] = rank(path, rate or 1)
    candidates = []
    for path in sorted(guesses, key=guesses.__getitem__)[:_MOST_TRIED]:
        clicked = scan(settings, sample, [], path, sample.span).clicked
        if clicked.any() and not clicked.all():
            candidates.append((path, float(clicked.mean())))
    return sorted(candidates, key=lambda candidate: rank(*candidate))
