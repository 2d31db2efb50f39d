"""What scorers may get, and when.

The `publisher` decides when to write a `checkpoint` or one of the `deltas`. The `gate` has the rules that hold a
snapshot back, and `evidence` their statistics. `rewinding` takes a store back to an earlier checkpoint.
"""
