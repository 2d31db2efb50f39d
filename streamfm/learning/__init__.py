"""A model and its positions, kept in step.

The `trainer` learns batches. `resuming` and `warm_start` are the two ways to start it from a checkpoint. `outcomes`
and `recent` hold what monitoring and the gate both keep of its steps.
"""
