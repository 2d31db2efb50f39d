"""Scores from a store's snapshots, in process (`scorer`) and over HTTP (`app`). It never writes to the store."""
