"""What runs inside a peer's process. It imports that peer and nothing else of any size."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any


def vowpal_wabbit(*options: str) -> None:
    # The public Workspace sets up and reads the file in one call. Its base class lets us time them apart.
    import pylibvw

    workspace = pylibvw.vw(["--quiet", *options])
    started = time.perf_counter()
    workspace.run_parser()
    learned = time.perf_counter()
    workspace.finish()
    print(json.dumps({"learning_seconds": learned - started, "saving_seconds": time.perf_counter() - learned}))


def xlearn_train(model: str, events: str, folder: str, settings: str) -> None:
    learner = _xlearn(model, folder)
    learner.setTrain(_without_binary_cache(events, "training"))
    learner.fit({"task": "binary", "epoch": 1, "nthread": 1, **json.loads(settings)}, "model")


def xlearn_score(model: str, events: str, folder: str) -> None:
    learner = _xlearn(model, folder)
    learner.setTest(_without_binary_cache(events, "holdout"))
    learner.setSigmoid()
    learner.predict("model", "scores")


def _xlearn(model: str, folder: str) -> Any:
    import xlearn

    os.chdir(folder)
    learner = getattr(xlearn, f"create_{model}")()
    learner._set_Param({"log": "log"})  # Or it leaves its logs in /tmp, and predict() takes no settings.
    learner.disableNorm()  # With its default scaling of each event, one pass learns next to no pair effects.
    return learner


def _without_binary_cache(events: str, name: str) -> str:
    """xLearn always writes NAME.bin beside its input. Discarding it spares xLearn the disk."""
    Path(name).symlink_to(events)
    Path(f"{name}.bin").symlink_to(os.devnull)
    return name


if __name__ == "__main__":
    {"vw": vowpal_wabbit, "xlearn-train": xlearn_train, "xlearn-score": xlearn_score}[sys.argv[1]](*sys.argv[2:])
