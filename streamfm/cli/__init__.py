"""The command line. `commands` declares it and imports little, so that `--help` is quick; the other modules run it."""

import os
import sys

from streamfm.cli.commands import app
from streamfm.cli.console import log_to_stderr
from streamfm.errors import StreamfmError


def main() -> None:
    log = log_to_stderr()
    try:
        app(prog_name="streamfm")
    except StreamfmError as error:
        log.error("%s", error)
        sys.exit(1)
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
