"""Files that a join left partly unread, because their windows were still open."""

import logging
from collections.abc import Sequence
from pathlib import Path

from streamfm.sources.chunk import Positions
from streamfm.sources.files.bookmarks import bookmarks_in
from streamfm.sources.files.source import expand

log = logging.getLogger(__name__)


def with_pending_files(sources: Sequence[str], earlier: Sequence[str], positions: Positions) -> tuple[str, ...]:
    """The files to read: first what is left of the `earlier` run's. Each is named in full, for the next run."""
    if any("://" in name or name == "-" for name in sources):
        return tuple(sources)
    given = [file for name in sources for file in _files(name)]
    finished = {bookmark.path for bookmark in bookmarks_in(positions).values() if bookmark.stamp}
    left = [name for name in earlier if Path(name).is_absolute() and name not in finished and name not in given]
    for name in left:
        if Path(name).is_file():
            log.info("going on with what is left of %s", name)
        elif not name.startswith(("/dev/", "/proc/")):
            log.warning("%s is gone, so what was left of it is not learned", name)
    return (*(name for name in left if Path(name).is_file()), *given)


def _files(pattern: str) -> list[str]:
    return [str(path.resolve() if path.is_file() else path) for path in expand(pattern)]
