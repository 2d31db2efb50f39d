"""Settings from a TOML file, overridden by STREAMFM_* variables, overridden by flags."""

import difflib
import logging
import os
from pathlib import Path
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.settings import SETTINGS, Settings, read_config

log = logging.getLogger(__name__)

_PREFIX = "STREAMFM_"


def layered(flags: dict[str, Any]) -> Settings:
    """`flags` holds a command's parameters. Those that were not given are None, or empty."""
    flags = {name: value for name, value in flags.items() if value not in (None, [], ())}
    config = flags.pop("config", None)
    flags = {name: ",".join(value) if SETTINGS[name].flag == "A,B" else value for name, value in flags.items()}
    if "kafka" in flags:
        if not all("=" in option for option in flags["kafka"]):
            raise StreamfmError("--kafka takes KEY=VALUE")
        flags["kafka"] = dict(option.split("=", 1) for option in flags["kafka"])

    merged: dict[str, Any] = {}
    for layer in read_config(Path(config)) if config else {}, _from_variables(), flags:
        if not isinstance(kafka := layer.get("kafka", {}), dict):
            raise StreamfmError(f"the setting kafka should be a table: use [kafka], or {_PREFIX}KAFKA__KEY for each")
        merged |= layer | {"kafka": merged.get("kafka", {}) | kafka}
    return Settings.of(merged)


def _from_variables() -> dict[str, Any]:
    """A table's entry follows two underscores: STREAMFM_KAFKA__CLIENT_ID."""
    given: dict[str, Any] = {}
    for variable, value in sorted(os.environ.items()):
        # Kubernetes sets STREAMFM_PORT=tcp://... in every pod if there is a service named streamfm.
        if not variable.upper().startswith(_PREFIX) or not value or value.startswith("tcp://"):
            continue
        path = variable[len(_PREFIX) :].lower().split("__")
        if path[0] in SETTINGS:
            table = given
            for key in path[:-1]:
                table = table.setdefault(key, {})
                if not isinstance(table, dict):
                    raise StreamfmError(f"{variable} is part of a setting that another variable gives whole")
            table[path[-1]] = value
        elif nearest := difflib.get_close_matches(path[0], SETTINGS, 1, cutoff=0.8):
            log.warning("%s is not a setting; did you mean %s%s?", variable, _PREFIX, nearest[0].upper())
    return given
