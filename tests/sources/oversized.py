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
from streamfm.features.sampling import SAMPLE_RECORDS, Sample
from streamfm.settings import Settings
from streamfm.sources.opening import open_source

SPARE_BYTES = 400 << 20
SAMPLE_BYTES = 32 << 20


def outcome(name):
    settings, sample, reasons = Settings.of({"label": "y", "ignore": "junk"}), [], Counter()
    chunks = filter(None, open_source([name], settings).read({}))
    try:
        while sum(chunk.size for chunk in sample) < SAMPLE_BYTES and sum(map(len, sample)) < SAMPLE_RECORDS:
            if (chunk := next(chunks, None)) is None:
                break
            sample.append(chunk)
        featurize = Featurizer(choose_schema(settings, Sample.of(sample), complete=False))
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
