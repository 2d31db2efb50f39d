"""Finds the values of table rows, which come from CSV, Parquet, Avro files and frames. Start at `reader`."""
