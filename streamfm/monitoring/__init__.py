"""Watches a run without changing it. `monitor` is the way in.

`quality` has the figures for a model's whole life, and the `recorder` keeps their `history`, from which `findings`
are drawn. `rejects` reports unusable records, and `startup_check` stops a run with little else.
"""
