"""The package works outside the checkout, without the torch extra."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

CHECKOUT = Path(__file__).parents[2]


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(params=["wheel", "git"])
def requirement(request, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(CHECKOUT / "streamfm", project / "streamfm")
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(CHECKOUT / name, project)
    if request.param == "wheel":
        call(uv.find_uv_bin(), "build", "--wheel", "--python", sys.executable, cwd=project)
        return next(project.glob("dist/*.whl"))
    for command in "init", "add .", "-c user.name=test -c user.email=test@example.com commit -m Test":
        call("git", *command.split(), cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.timeout(600)
def test_the_demo_and_train_run_once_installed(requirement, tmp_path, log_file, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    call(uv.find_uv_bin(), "venv", "--python", sys.executable, "env", cwd=tmp_path)
    call(uv.find_uv_bin(), "pip", "install", "--python", "env", requirement, cwd=tmp_path)

    demo = call("env/bin/streamfm", "demo", "--seconds", 4, cwd=tmp_path)
    _, constant, served, truth, _ = demo.splitlines()[-1].split()
    assert float(truth) < float(served) < float(constant)
    summary = call(
        "env/bin/streamfm", "train", log_file, "--label", "click", "--store", "store", "--json", cwd=tmp_path
    )
    assert json.loads(summary)["learned"] == 10_000

    without_extra = subprocess.run(["env/bin/python", "-c", "import streamfm.torch"], cwd=tmp_path, capture_output=True)
    assert b"`torch` extra" in without_extra.stderr
