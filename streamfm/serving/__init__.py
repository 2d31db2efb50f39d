"""Scores from a store's snapshots. It never writes to the store.

A `scorer` holds one `loaded` model at a time, and gets the next by `following`. `app` puts it behind HTTP, in one
process or in several `workers`.
"""
