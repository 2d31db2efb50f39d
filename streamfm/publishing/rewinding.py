"""Takes a store back to an earlier checkpoint, by adding a snapshot that shares its files."""

import time
from contextlib import closing

import msgspec

from streamfm.errors import StreamfmError
from streamfm.settings import Settings, SourceSettings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import newest_whole
from streamfm.snapshots.store import Mark, Store
from streamfm.sources.files.bookmarks import bookmarks_in, lost_files
from streamfm.sources.opening import is_kafka, open_source
from streamfm.wording import counted


def rewind(store: Store, name: str | None, forget_skips: bool, settings: Settings) -> Manifest:
    """Returns the new snapshot. The caller holds the store's lock."""
    if name is None:
        target = newest_whole(store, store.verified, published=True, resumable=True)
    else:
        target = store.verified(store.manifest(store.find(name)))
    latest = newest_whole(store, lambda manifest: manifest, resumable=True)
    if target is None or latest is None:
        raise StreamfmError(f"there is no published snapshot in {store} to go back to")
    if target.hold and target.name not in store.marked(Mark.ACCEPTED):
        raise StreamfmError(f"snapshot {target.name} is held: go back further, or accept it first")

    # The latest settings stay in force, such as a memory budget that has been raised since.
    events, reading = settings.events, settings.sources
    stored = latest.saved.settings | ({"time": events.time} if events.time else {})
    sources = reading.names or stored["sources"]
    from_kafka = any(map(is_kafka, sources))
    if events.skip and not (stored["time"] or from_kafka):
        raise StreamfmError("--skip needs each event's time: name its field with --time")
    if not reading.accept_gap:
        _check_files_and_pipes(target, latest, reading)
    if from_kafka:
        with closing(open_source(sources, reading)) as source:
            source.check(target.saved.positions)
    if target.saved.join and any(map(is_kafka, clicks := settings.join.clicks or stored["clicks"])):
        with closing(open_source(clicks, reading)) as source:
            source.check(target.saved.join.positions)

    skipped_times = sorted({*events.skip, *([] if forget_skips else latest.saved.skipped_times)})
    checkpoint = msgspec.structs.replace(
        target.saved, settings=stored, skipped_times=skipped_times, before_hold=latest.saved.before_hold
    )
    manifest = msgspec.structs.replace(target, name=store.next_name(), created=time.time(), checkpoint=checkpoint)
    store.commit(manifest)
    if manifest.hold:
        store.set_mark(manifest.name, Mark.ACCEPTED)
    return manifest


def _check_files_and_pipes(target: Manifest, latest: Manifest, settings: SourceSettings) -> None:
    before, after = target.saved.positions, latest.saved.positions
    read_since = {origin: position for origin, position in after.items() if position != before.get(origin)}
    clicks = latest.saved.join.positions if latest.saved.join else {}
    clicks_before = target.saved.join.positions if target.saved.join else {}
    clicks = {origin: position for origin, position in clicks.items() if position != clicks_before.get(origin)}
    if lost := lost_files(clicks | read_since, settings.names, settings.encoding):
        raise StreamfmError(
            f"{lost[0]} no longer holds what was learned from it since snapshot {target.name}: "
            "say where that is with --source, or pass --accept-gap"
        )
    if (unplaced := latest.saved.unplaced - target.saved.unplaced) > 0:
        raise StreamfmError(
            f"{counted(unplaced, 'event')} since snapshot {target.name} came from standard input or Python, "
            "so streamfm cannot read them again: pass --accept-gap"
        )
    partitions = sorted(read_since.keys() - bookmarks_in(read_since).keys())
    if partitions and not any(map(is_kafka, settings.names or latest.saved.settings["sources"])):
        raise StreamfmError(f"{partitions[0]} was read since snapshot {target.name}: give its URL with --source")
