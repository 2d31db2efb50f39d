"""The store: immutable safetensors parts, and a manifest for each snapshot that is written last.

`folder` holds bytes, `store` reads and writes snapshots in them, `restore` makes a model of one, and `retention`
chooses which to delete.
"""
