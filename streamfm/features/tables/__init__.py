"""Finds the values of table rows, which come from CSV, Parquet, Avro files and frames. Start at `reader`.

Import it only once there is a table: Arrow's compute functions are slow to import, and JSON needs none of them.
"""
