"""The terms."""

MODELS = dict.fromkeys(["lr", "poly2", "fm", "ffm"])
