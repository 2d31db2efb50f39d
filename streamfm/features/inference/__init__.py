"""Chooses the fields, from the settings or a sample. Start at `choosing`; docs/features.md has the rules."""

from streamfm.features.inference.choosing import choose_schema
from streamfm.features.inference.listed import chosen_kinds, is_within, listed_fields

__all__ = ["choose_schema", "chosen_kinds", "is_within", "listed_fields"]
