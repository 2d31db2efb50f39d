"""Judges models as they would be served, and says whether they differ. docs/evaluation.md gives the method.

A `sampler` scores events with a model as old as a scorer's: `replay` by reading ahead, and `live` as they arrive. The
scores are `pending` until their events are learned. The `evaluator` then adds them to the `figures`, with those of any
`contenders` and of the `columns` that hold a group or a baseline. `paired` and `groups` have the statistics.
"""
