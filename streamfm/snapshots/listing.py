"""A store's snapshots, described for people."""

from typing import Any

from streamfm.snapshots.manifest import DamagedSnapshot
from streamfm.snapshots.retention import size_of
from streamfm.snapshots.store import Mark, Store
from streamfm.times import iso


def describe_snapshots(store: Store, newest: int = 0) -> list[dict[str, Any]]:
    """Oldest first. All of them, unless `newest` says how many."""
    pinned, accepted = store.marked(Mark.PINNED), store.marked(Mark.ACCEPTED)
    names, parts = store.names(), store.part_names()
    return [_describe(store, name, pinned, accepted, parts) for name in names[-newest:]]


def _describe(store: Store, name: str, pinned: set[str], accepted: set[str], parts: set[str]) -> dict[str, Any]:
    try:
        manifest = store.manifest(name)
        if missing := [part.name for part in manifest.parts if part.name not in parts]:
            raise DamagedSnapshot(name, f"parts/{missing[0]} is missing")
    except DamagedSnapshot as damage:
        return {"name": name, "state": "damaged", "reason": str(damage), "pinned": name in pinned}
    return {
        "name": name,
        "created": iso(manifest.created),
        "parent": manifest.parent,
        "learned": manifest.learned,
        "bytes": size_of([manifest]),
        "state": "published" if manifest.hold is None else "accepted" if name in accepted else "held",
        "reason": manifest.hold and manifest.hold.reason,
        "pinned": name in pinned,
    }
