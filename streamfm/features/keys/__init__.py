"""Hashes the values that a reader found, which are called cells, into an event. Start at `assembly`."""
