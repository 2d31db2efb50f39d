"""Labels impressions with the clicks that follow them. docs/join.md gives the rules.

A `feed` reads each side into `buffers`, one for each partition, which keep event time by `clock`. `join` takes clicks
into its `state` just far enough ahead of the impressions, and yields those with their labels. `outages` pauses that
when the `outage_detector` finds clicks missing, and the `startup_check` stops a join whose settings are wrong.
"""
