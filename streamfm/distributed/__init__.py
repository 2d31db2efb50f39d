"""Several workers that learn one model, each from its share of the stream. docs/distributed.md describes it.

torchrun starts and restarts them, and `group` is their line to each other. A `worker` learns alone for a round, and
then all merge: `rows` chooses which rows, `combining` joins the changes, and `reports` brings the counts and
positions to the leader, which alone writes to the store. `sources` deals out the partitions or files.
"""
