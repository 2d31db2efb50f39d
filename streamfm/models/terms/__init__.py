"""The terms that models are sums of. This file imports nothing, so that the settings can read it.

To add a term called NAME:

1. Write `streamfm/models/terms/NAME.py`, as `base.Term` describes. `fm.py` is a short one to copy.
2. Write its equation as `forward` in `streamfm/torch/terms/NAME.py`.
3. Add a model that has it to `MODELS`. The tests then check it, against autograd too.
"""

MODELS = {
    "lr": ("linear",),
    "poly2": ("linear", "poly2"),
    "fm": ("linear", "fm"),
    "ffm": ("linear", "ffm"),
}
