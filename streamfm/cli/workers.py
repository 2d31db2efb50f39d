"""`streamfm train` as one of torchrun's workers."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from streamfm.distributed.group import Group
from streamfm.distributed.shares import NoSource, share_of
from streamfm.distributed.worker import Worker
from streamfm.errors import StreamfmError
from streamfm.learner import Learner
from streamfm.pipeline import choose_fields
from streamfm.settings import Settings
from streamfm.sources.chunk import Source
from streamfm.sources.files.source import expand

Sources = tuple[Source, Source | None]


@contextmanager
def as_worker(settings: Settings, stop: threading.Event) -> Iterator[Worker]:
    with closing(Group()) as group:
        if not group.is_leader:
            logging.getLogger("streamfm").setLevel(logging.WARNING)
        with Worker(settings, group, stop) as worker:
            yield worker


def own_sources(worker: Learner, open_sources: Callable[[Settings], Sources], stop: threading.Event) -> Sources:
    """Once all have agreed on the model to start from."""
    assert isinstance(worker, Worker)
    whole, clicks = open_sources(worker.settings)
    if any(each and not each.is_partitioned and each.status.bytes_total is None for each in (whole, clicks)):
        raise StreamfmError("several workers cannot share a pipe: name files or a topic")
    if not whole.is_partitioned:  # all go by the leader's list, in case files come and go
        files = dict.fromkeys(str(path.resolve()) for name in worker.settings.sources for path in expand(name))
        worker.settings = worker.settings.model_copy(update={"sources": tuple(files)})
    worker.sources = [whole.status]
    worker.agree_on_start(partial(choose_fields, whole, worker, stop))
    if worker.state is None:  # there are no events, or the group was stopped before the first
        return NoSource(), None
    whole, clicks = open_sources(worker.settings)
    return share_of(whole, worker.settings, worker.group), clicks
