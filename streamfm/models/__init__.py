"""A model is a bias and a list of `terms`, learned one event at a time with sparse Adagrad.

`model` is the way in. `table` finds a key's row, `weights` holds the terms' arrays, and `kernels`, `ranking` and
`contributions` run the terms. `streamfm.torch.terms` has the same equations in their plainest form.
"""
