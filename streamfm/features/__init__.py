"""Turns records into a `Batch` of hashed features.

`json_reader` and `table_reader` find each record's cells, and `assembly` makes keys of them, so an event has the
same keys in every format. `schema` says which cells are wanted, and `inference` makes a schema from a sample.
"""
