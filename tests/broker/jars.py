"""Fetches Apache Kafka's jars once, into the user's cache folder."""

import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

POM = Path(__file__).with_name("pom.xml")
DOWNLOAD_SECONDS = 280


class KafkaUnavailableError(Exception):
    """This machine cannot run a broker. The message says why."""


def kafka_jars() -> Path:
    """The folder of jars. It gets its name only when the download is whole."""
    for program in ("java", "openssl"):
        _require(program)
    folder = user_cache_path("streamfm") / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _download(Path(scratch)).rename(folder)
    return folder


def _download(scratch: Path) -> Path:
    _require("mvn")
    shutil.copy(POM, scratch)
    command = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
    try:
        subprocess.run(command, cwd=scratch, capture_output=True, check=True, timeout=DOWNLOAD_SECONDS)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        raise KafkaUnavailableError(f"Maven could not fetch Kafka: {(error.stdout or b'')[:300]!r}") from None
    return scratch / "jars"


def _require(program: str) -> None:
    if shutil.which(program) is None:
        raise KafkaUnavailableError(f"a Kafka broker needs `{program}`, which is not installed")
