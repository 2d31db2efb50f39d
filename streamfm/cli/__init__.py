"""The command line.

`commands` declares it, with `flags` made from the settings. Each command is run by the module of its name.
"""

import gc
import os
import sys

from streamfm.cli.commands import app
from streamfm.cli.console import log_to_stderr
from streamfm.errors import StreamfmError

# Imports and compiling make many objects that stay, and by default the collector keeps going over them.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    log = log_to_stderr()
    try:
        app(prog_name="streamfm")
    except StreamfmError as error:
        log.error("%s", error)
        sys.exit(1)
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    finally:
        gc.freeze()  # or the interpreter's exit goes over them again
