"""A progress bar for files, and a status line now and then for streams."""

import logging
import sys
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from streamfm.sources.stream import SourceStatus

log = logging.getLogger(__name__)

_STATUS_SECONDS = 10


def describe_figures(summary: dict[str, Any], prefix: str = "") -> str:
    titles = {"logloss": "log loss", "auc": "AUC", "grouped_auc": "grouped AUC", "calibration": "calibration"}
    return ", ".join(
        f"{title} {figure:.4f}" for name, title in titles.items() if (figure := summary.get(prefix + name)) is not None
    )


def describe(summary: dict[str, Any]) -> str:
    parts = [f"{summary['learned']:,} learned", f"{summary['rejected']:,} rejected"]
    if summary["left_out"]:
        parts.append(f"{summary['left_out']:,} left out")
    for kind, prefix in ("served", "served_"), ("progressive", ""):
        if figures := describe_figures(summary, prefix):
            parts.append(f"{kind} {figures}")
    if summary["join"] and summary["join"]["paused"]:
        parts.append("learning is paused")
    return ", ".join([*parts, "publishing is held"] if summary["held"] and summary["learned"] else parts)


class Progress:
    """Shows how far a run is. Where standard error is no terminal, files get status lines too."""

    def __init__(self, status: SourceStatus, summarize: Callable[[], dict[str, Any]]) -> None:
        self._status, self._summarize = status, summarize
        self._shown_at, self._shown_events = time.monotonic(), summarize()["events"]
        self._bar = None
        if status.bytes_total is not None and sys.stderr.isatty():
            self._bar = tqdm(total=status.bytes_total, unit="B", unit_scale=True, leave=False, dynamic_ncols=True)

    def update(self) -> None:
        elapsed = time.monotonic() - self._shown_at
        if elapsed < (_STATUS_SECONDS if self._bar is None else self._bar.mininterval):
            return
        summary, status = self._summarize(), self._status
        if self._bar is not None:
            self._bar.set_postfix_str(describe(summary), refresh=False)
            self._bar.update(status.bytes_read - self._bar.n)
        else:
            line = f"{describe(summary)}, {(summary['events'] - self._shown_events) / elapsed:,.0f} events/s"
            if status.bytes_total:
                line += f", {status.bytes_read / status.bytes_total:.0%} read"
            if status.lag:
                line += f", lag {sum(status.lag.values()):,}"
            log.info("%s%s", line, "" if status.connected else ", not connected")
        self._shown_at, self._shown_events = time.monotonic(), summary["events"]

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
