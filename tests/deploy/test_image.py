"""The Dockerfile's steps, in a folder that stands for the image's root."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest
import uv

from tests.broker.server import free_addresses
from tests.deploy.manifests import image_environment, image_stages, substituted
from tests.deploy.tools import ROOT, call, give_up, started, wait_until_ok

pytestmark = pytest.mark.slow

BUILD, FINAL = image_stages()
USER, GROUP = map(int, FINAL["USER"][0].split(":"))
LOCK = tomllib.loads((ROOT / "uv.lock").read_text())
IS_ROOT = os.geteuid() == 0
AS_USER = {"user": USER, "group": GROUP, "extra_groups": []} if IS_ROOT else {}


def python_for_the_user():
    """This one may be in root's home."""
    for python in os.path.realpath(sys.executable), shutil.which("python3", path=os.defpath) or "python3":
        try:
            subprocess.run([python, "-c", "import tomllib"], check=True, cwd="/", **AS_USER)
            return python
        except (OSError, subprocess.CalledProcessError):
            continue
    return give_up("no Python of 3.11 or later can be run by another user")


@pytest.fixture
def root():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are private
        Path(folder).chmod(0o755)
        yield Path(folder)


def test_the_lock_names_only_pypi():
    sources = [package["source"] for package in LOCK["package"] if package["name"] != "streamfm"]
    assert all(source == {"registry": "https://pypi.org/simple"} for source in sources)
    assert set(re.findall(r"://([^/]*)", str(LOCK))) == {"pypi.org", "files.pythonhosted.org"}


@pytest.mark.timeout(600)
def test_it_installs_without_torch_and_serves_as_its_user_with_no_home(root):
    paths = {path: f"{root}{path}" for path in ("/src", "/opt", "/store", "/var", "/nonexistent")}
    allowed = (ROOT / ".dockerignore").read_text().splitlines()
    (root / "src").mkdir()
    for *sources, target in (substituted(line, paths).split() for line in BUILD["COPY"]):
        assert {f"!{source}" for source in sources} <= set(allowed)
        call("cp", "-r", *sources, target, cwd=ROOT)
    # The first step installs uv, which is here already.
    builder = {"PATH": f"{Path(uv.find_uv_bin()).parent}:{os.defpath}", "UV_PYTHON": python_for_the_user()}
    for step in BUILD["RUN"][1:] + FINAL["RUN"]:
        owners = {} if IS_ROOT else {f"-o {USER} -g {GROUP}": ""}
        call("sh", "-c", substituted(step, paths | owners), env=os.environ | builder, cwd=root, umask=0o022)
    installed = {path.name for path in root.glob("opt/streamfm/lib/*/site-packages/*")}
    assert "streamfm" in installed
    assert "torch" not in installed
    assert USER != 0
    locked = {(package["name"], package["version"]) for package in LOCK["package"]}
    for package in distributions(path=list(map(str, root.glob("opt/streamfm/lib/*/site-packages")))):
        assert (re.sub(r"[_.]", "-", package.name.lower()), package.version) in locked

    root.chmod(0o555)
    environment = {
        name: substituted(value, paths | {"$PATH": os.defpath}) for name, value in image_environment().items()
    }
    (address,) = free_addresses(1)
    command = [*json.loads(FINAL["ENTRYPOINT"][0]), "serve", root / "store", "--port", address.split(":")[1]]
    with started(command, env=environment, cwd=root, **AS_USER) as scorer:
        wait_until_ok(scorer, f"http://{address}/healthz")
    assert list(root.glob("var/cache/streamfm/kernels/**/*.nbc"))
    assert not (root / "nonexistent").exists()
