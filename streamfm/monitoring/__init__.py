"""Watches the path of an event without changing it: quality, rejected records, metrics and progress."""
