"""Deletes old snapshots."""

from streamfm.snapshots.manifest import DamagedSnapshot
from streamfm.snapshots.store import Store


def apply_retention(store: Store, keep: int) -> None:
    names, parts = set[str](), set[str]()
    for name in reversed(store.names()):
        if len(names) == keep:
            break
        try:
            parts |= {part.name for part in store.manifest(name).parts}
        except DamagedSnapshot:
            continue
        names.add(name)
    store.keep_only(names, parts)
