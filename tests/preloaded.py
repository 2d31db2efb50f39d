"""What `tests.forking` loads once. It must leave no thread running."""

import tempfile
from importlib import import_module

import streamfm
from streamfm.pipeline.engines import load_kernels

for name in "init", "layers", "score", "snapshots", "train":
    import_module(f"streamfm.cli.{name}")
for name in "kafka", "pandas", "pyarrow.compute", "pyarrow.csv", "tests.forking":
    import_module(name)

load_kernels("ffm")
with tempfile.TemporaryDirectory() as store:
    with streamfm.Learner(label="click", memory="1MiB", store=store, dead_letters_size=0) as learner:
        learner.learn([{"click": 1, "site": "news"}, {"click": 0, "site": "news"}])
    streamfm.load(store)
