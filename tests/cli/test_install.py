"""The package works outside the checkout, without the torch extra."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "project"
    shutil.copytree(CHECKOUT / "streamfm", project / "streamfm", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(CHECKOUT / name, project)
    return project


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_installing_from_git_gives_every_file_and_the_command(project, tmp_path):
    for command in "init", "add .", "-c user.name=test -c user.email=test@example.com commit -m Test":
        call("git", *command.split(), cwd=project)
    flags = "--python", sys.executable, "--no-deps", "--target", "installed"
    call(uv.find_uv_bin(), "pip", "install", *flags, f"git+{project.as_uri()}", cwd=tmp_path)
    assert files_in(tmp_path / "installed/streamfm") == files_in(project / "streamfm")
    assert "train" in call("installed/bin/streamfm", "--help", cwd=tmp_path)


@pytest.mark.timeout(600)
def test_the_demo_and_train_run_from_a_wheel(project, tmp_path, log_file, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    call(uv.find_uv_bin(), "build", "--wheel", "--python", sys.executable, cwd=project)
    call(uv.find_uv_bin(), "venv", "--python", sys.executable, "env", cwd=tmp_path)
    call(uv.find_uv_bin(), "pip", "install", "--python", "env", *project.glob("dist/*.whl"), cwd=tmp_path)

    demo = call("env/bin/streamfm", "demo", "--seconds", 4, cwd=tmp_path)
    _, constant, served, truth, _ = demo.splitlines()[-1].split()
    assert float(truth) < float(served) < float(constant)
    summary = call(
        "env/bin/streamfm", "train", log_file, "--label", "click", "--store", "store", "--json", cwd=tmp_path
    )
    assert json.loads(summary)["learned"] == 10_000

    without_extra = subprocess.run(["env/bin/python", "-c", "import streamfm.torch"], cwd=tmp_path, capture_output=True)
    assert b"`torch` extra" in without_extra.stderr
