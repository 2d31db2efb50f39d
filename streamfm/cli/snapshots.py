"""`streamfm snapshots`"""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.learning.gate import NOT_FINITE
from streamfm.learning.rewinding import rewind
from streamfm.models.memory import readable_size
from streamfm.settings import Settings
from streamfm.snapshots.manifest import DamagedSnapshot
from streamfm.snapshots.retention import size_of
from streamfm.snapshots.store import Mark, Store

log = logging.getLogger(__name__)


def _open(location: Any) -> Store:
    store = Store(location)
    if not store.names():
        raise StreamfmError(f"there is no snapshot in {store}")
    return store


def _describe(store: Store, name: str, pinned: set[str], accepted: set[str]) -> dict[str, Any]:
    try:
        manifest = store.manifest(name)
    except DamagedSnapshot as damage:
        return {"name": name, "state": "damaged", "reason": str(damage), "pinned": name in pinned}
    return {
        "name": name,
        "created": datetime.fromtimestamp(manifest.created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "learned": manifest.learned,
        "bytes": size_of([manifest]),
        "state": "published" if manifest.hold is None else "accepted" if name in accepted else "held",
        "reason": manifest.hold and manifest.hold.reason,
        "pinned": name in pinned,
    }


def run_list(location: str, as_json: bool) -> None:
    store = _open(location)
    pinned, accepted = store.marked(Mark.PINNED), store.marked(Mark.ACCEPTED)
    rows = [_describe(store, name, pinned, accepted) for name in store.names()]
    if as_json:
        print(json.dumps(rows))
        return
    print(f"{'snapshot':17}  {'created':20}  {'learned':>15}  {'size':>9}  state")
    for row in rows:
        state = f"{row['state']}{', pinned' if row['pinned'] else ''}{': ' + row['reason'] if row['reason'] else ''}"
        figures = (
            f"{row['created']}  {row['learned']:>15,}  {readable_size(row['bytes']):>9}" if "created" in row else ""
        )
        print(f"{row['name']}  {figures:48}  {state}")


def run_verify(location: str, given: str | None) -> None:
    store, damaged = _open(location), 0
    for name in [store.find(given)] if given else store.names():
        try:
            store.verified(store.manifest(name))
            print(f"{name}  whole")
        except DamagedSnapshot as damage:
            if name in store.names():  # else a running learner has just deleted it
                print(f"{name}  damaged: {damage}")
                damaged += 1
    if damaged:
        raise StreamfmError(f"{damaged} of the snapshots in {store} {'is' if damaged == 1 else 'are'} damaged")


def run_pin(location: str, given: str, is_pinned: bool) -> None:
    store = _open(location)
    store.set_mark(name := store.find(given), Mark.PINNED, is_pinned)
    log.info("snapshot %s is %s", name, "pinned" if is_pinned else "not pinned")


def run_accept(location: str, given: str | None) -> None:
    store = _open(location)
    manifest = store.verified(store.manifest(store.find(given) if given else store.names()[-1]))
    if manifest.hold is None:
        raise StreamfmError(f"snapshot {manifest.name} is not held")
    if manifest.hold.reason == NOT_FINITE:
        raise StreamfmError(f"snapshot {manifest.name} cannot be accepted, as {NOT_FINITE}: rewind instead")
    store.set_mark(manifest.name, Mark.ACCEPTED)
    log.info("snapshot %s is published, and the hold ends at the learner's next checkpoint", manifest.name)


def run_rewind(settings: Settings, given: str | None, skips: list[str]) -> None:
    store, skipped_times = _open(settings.store), [_time_range(text) for text in skips]
    store.lock()
    try:
        target = rewind(store, given, skipped_times, settings)
    finally:
        store.unlock()
    log.info(
        "back at snapshot %s, with %s events learned; run `train` again to replay", target.name, f"{target.learned:,}"
    )


def _time_range(text: str) -> tuple[float, float]:
    try:
        start, end = (datetime.fromisoformat(side) for side in text.split(".."))
    except ValueError:
        raise StreamfmError("--skip takes two ISO 8601 times, as in 2026-03-01T14:00Z..2026-03-01T15:30Z") from None
    seconds = [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in (start, end)]
    if seconds[0] >= seconds[1]:
        raise StreamfmError(f"--skip {text} ends before it starts")
    return seconds[0], seconds[1]
