"""A worker's share of the sources. Partitions and files are dealt out in turn."""

from streamfm.distributed.group import Group
from streamfm.errors import StreamfmError
from streamfm.pipeline.resolving import open_sources
from streamfm.settings import Settings
from streamfm.sources.chunk import Positions
from streamfm.sources.files.source import expand
from streamfm.sources.opening import Sources, is_kafka, open_source
from streamfm.sources.stream import IDLE, Source, Stream


class NoSource(Source):
    """The share of a worker for which there is no file."""

    def read(self, positions: Positions) -> Stream:
        yield IDLE


def check_shareable(sources: Sources) -> None:
    if any(
        each and not each.is_partitioned and each.status.bytes_total is None
        for each in (sources.events, sources.clicks)
    ):
        raise StreamfmError("several workers cannot share a pipe: name files or a topic")


def listed(names: tuple[str, ...]) -> tuple[str, ...]:
    """All go by the leader's list, in case files come and go."""
    if any(map(is_kafka, names)):
        return names
    return tuple(dict.fromkeys(str(path.resolve()) for name in names for path in expand(name)))


def share_of(settings: Settings, group: Group) -> Sources:
    whole, own = open_sources(settings), settings.sources.names[group.rank :: group.size]

    def reopen(from_end: bool) -> Source:
        if not whole.events.is_partitioned:
            return open_source(own, settings.sources, settings.paths) if own else NoSource()
        assert whole.reopen is not None
        source = whole.reopen(from_end)
        source.share = whole.events.share
        return source

    whole.events.share = slice(group.rank, None, group.size)
    return whole._replace(events=whole.events if whole.events.is_partitioned else reopen(False), reopen=reopen)
