"""`streamfm snapshots`"""

import json
import logging
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.models.memory import readable_size
from streamfm.publishing.gate import NOT_FINITE
from streamfm.publishing.rewinding import rewind
from streamfm.settings import Settings
from streamfm.snapshots.listing import describe_snapshots
from streamfm.snapshots.manifest import DamagedSnapshot
from streamfm.snapshots.restore import ancestry
from streamfm.snapshots.store import Mark, Store
from streamfm.times import iso
from streamfm.wording import counted

log = logging.getLogger(__name__)


def _open(location: Any) -> Store:
    store = Store(location)
    if not store.names():
        raise StreamfmError(f"there is no snapshot in {store}")
    return store


def run_list(location: str, as_json: bool) -> None:
    rows = describe_snapshots(_open(location))
    if as_json:
        print(json.dumps(rows))
        return
    print(f"{'snapshot':17}  {'created':20}  {'learned':>15}  {'size':>9}  state")
    for row in rows:
        state = ", ".join(filter(None, [row.get("parent") and "delta", row["pinned"] and "pinned", row["state"]]))
        state += f": {row['reason']}" if row["reason"] else ""
        figures = f"{row['created']}  {row['learned']:>15,}  {readable_size(row['bytes']):>9}" if "bytes" in row else ""
        print(f"{row['name']}  {figures:48}  {state}")


def run_verify(location: str, given: str | None) -> None:
    store, damaged, checked = _open(location), set[str](), None
    for name in [store.find(given)] if given else store.names():
        try:
            for manifest in ancestry(store, store.manifest(name), damaged, until=checked):
                store.verified(manifest)
            checked = name
            print(f"{name}  whole")
        except DamagedSnapshot as damage:
            if name in store.names():  # else a running learner has just deleted it
                print(f"{name}  damaged: {damage}")
                damaged.add(name)
    if damaged:
        verb = "is" if len(damaged) == 1 else "are"
        raise StreamfmError(f"{len(damaged)} of the snapshots in {store} {verb} damaged")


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


def run_rewind(settings: Settings, given: str | None, forget_skips: bool) -> None:
    store = _open(settings.store.location)
    store.lock()
    try:
        manifest = rewind(store, given, forget_skips, settings)
    finally:
        store.unlock()
    learned = counted(manifest.learned, "event")
    log.info("went back to %s learned, as snapshot %s; `train` replays the rest", learned, manifest.name)
    for start, end in manifest.saved.skipped_times:
        log.info("events from %s up to %s will be skipped", iso(start), iso(end))
