"""Turns records into a `Batch` of hashed features. Start at `featurizer`.

`schema` says which values are wanted, and `inference/` makes one from a sample. `json/` and `tables/` find the values,
and `keys/` hashes them as `kinds/` says, so an event has the same keys in every format. `exploding` comes before
that, and `negative_sampling` and `skipping` leave events out after it.
"""
