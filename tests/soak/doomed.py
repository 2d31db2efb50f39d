"""Runs streamfm and sends it SIGKILL at a chosen moment: `doomed.py MOMENT FRACTION ARGUMENT...`

An audit hook watches the file operations, so the product runs unchanged.
"""

import os
import signal
import sys
import threading

from streamfm.cli import main

moment, fraction = sys.argv.pop(1), float(sys.argv.pop(1))
EVENT, FOLDER, MOST = {
    "learning": ("os.rename", "manifests", 1),
    "part": ("os.rename" if fraction * 100 % 2 < 1 else "open", "parts", 25),
    "manifest": ("os.rename", "manifests", 3),
    "retention": ("os.remove", "", 12),
}[moment]
remaining = 1 + int(fraction * MOST)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def watch(event, arguments):
    global remaining
    if event != EVENT or remaining <= 0:
        return
    path = str(arguments[0])
    is_write = path.endswith(".unfinished")
    if (f"/{FOLDER}/" in path and is_write) if FOLDER else (not is_write and path.endswith((".json", ".safetensors"))):
        remaining -= 1
        if remaining == 0:
            # A timer lands anywhere, inside kernels and system calls too.
            threading.Timer(fraction * 0.04, die).start() if moment == "learning" else die()


sys.addaudithook(watch)
main()
