"""The page for a finished run, as one file that needs no network."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamfm.dashboard.page import report_page
from streamfm.dashboard.view import Viewer, as_json
from streamfm.errors import StreamfmError
from streamfm.pipeline.run import Run


def check_report_path(path: Path) -> None:
    """Fail now if writing would fail after training. Changes nothing."""
    with _writing(path) as target:
        is_new = not os.path.lexists(target)
        if target.is_file() and target.stat().st_size and target.suffix.lower() not in (".html", ".htm"):
            raise StreamfmError(f"the report would overwrite {path}: give --report a name that ends in .html")
        target.open("ab").close()
        if is_new:
            target.unlink()


def write_report(run: Run, path: Path) -> None:
    page = report_page(as_json(Viewer(run).view()))
    with _writing(path) as target:
        target.write_bytes(page.html.encode())


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    try:
        yield path.expanduser()
    except OSError as error:
        raise StreamfmError(f"cannot write the report {path}: {error.strerror}") from error
