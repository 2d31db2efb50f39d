"""The store: immutable safetensors parts, and a manifest for each snapshot that is written last.

Start at `store`, which reads and writes snapshots in a `folder`, or in a `bucket` under a `lease`. `restore` makes a
model of one, and `retention` chooses which to delete.
"""
