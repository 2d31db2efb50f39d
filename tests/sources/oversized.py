"""Reads one file as `train` does, with little memory to spare, and prints what became of its records."""

import json
import resource
import sys
from collections import Counter

import psutil
import pyarrow as pa

from streamfm.errors import Reason, StreamfmError
from streamfm.features.batch import BATCH_EVENTS
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference import choose_schema
from streamfm.features.inference.read_ahead import read_ahead
from streamfm.features.inference.sample import Sample
from streamfm.settings import Settings
from streamfm.sources.opening import open_source
from streamfm.sources.stream import chunks_in

SPARE_BYTES = 400 << 20


def outcome(name):
    settings, reasons = Settings.of({"label": "y", "ignore": "junk"}), Counter()
    source = open_source([name], settings.sources, settings.paths)
    chunks = chunks_in(source.read({}))
    try:
        sample = read_ahead(chunks, source.status, lambda: None, inferring=True)
        featurize = Featurizer(choose_schema(settings.events, settings.join, Sample.of(sample), complete=False))
        for part in (part for some in (sample, chunks) for chunk in some for part in chunk.split(BATCH_EVENTS)):
            reasons.update(featurize(part).reason.tolist())
    except StreamfmError as error:
        return str(error)
    return {Reason(reason).label: count for reason, count in reasons.items()}


if __name__ == "__main__":
    pa.set_memory_pool(pa.system_memory_pool())  # the default reserves a gigabyte of addresses at a time
    warm_ups, names = sys.argv[1:4], sys.argv[4:]
    for name in warm_ups:
        outcome(name)
    cap = psutil.Process().memory_info().vms + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for name in names:
        print(json.dumps(outcome(name)), flush=True)
