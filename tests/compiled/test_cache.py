"""Each test runs kernels of its own in a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from streamfm.compiled import jit

pytestmark = pytest.mark.slow

MODULES = {
    "deepest": "STEP = 1\n",
    "helper": """
from streamfm.compiled.jit import inline
from streamfm.deepest import STEP

@inline
def following(number):
    return number + STEP
""",
    "entry": """
from streamfm.compiled.jit import kernel
from streamfm.helper import following

@kernel
def run(number):
    return following(number)
""",
}
PROGRAM = "from streamfm.entry import run; print(run(10), 'cached' if run.stats.cache_hits else 'compiled')"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "streamfm"
    shutil.copytree(Path(jit.__file__).parent, folder / "compiled")
    for name, source in {"__init__": "", **MODULES}.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def outcome(package, cache, before=""):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-B", "-c", before + PROGRAM]
    return subprocess.check_output(command, cwd=package.parent, env=environment, text=True).strip()


def test_a_change_in_a_helpers_file_recompiles_the_kernel(package, tmp_path):
    assert outcome(package, tmp_path / "cache") == "11 compiled"
    assert outcome(package, tmp_path / "cache") == "11 cached"
    (package / "deepest.py").write_text("STEP = 2\n")
    assert outcome(package, tmp_path / "cache") == "12 compiled"


def test_so_does_a_change_in_a_module_that_a_package_imports_by_name(package, tmp_path):
    (package / "deepest.py").unlink()
    (package / "deepest").mkdir()
    source = "import importlib\nSTEP = importlib.import_module('streamfm.deepest.named').STEP\n"
    (package / "deepest" / "__init__.py").write_text(source)
    for step in 1, 20:
        (package / "deepest" / "named.py").write_text(f"STEP = {step}\n")
        assert outcome(package, tmp_path / "cache") == f"{10 + step} compiled"


def test_kernels_run_where_the_cache_cannot_be_written(package, tmp_path):
    (tmp_path / "file").touch()  # a folder's mode would not stop root
    assert outcome(package, tmp_path / "file" / "cache") == "11 compiled"
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_a_cache_file_that_was_cut_short_is_replaced(package, tmp_path, files):
    outcome(package, tmp_path / "cache")
    os.truncate(next(tmp_path.rglob(files)), 30)
    assert [outcome(package, tmp_path / "cache") for _ in range(2)] == ["11 compiled", "11 cached"]


def test_a_full_disk_neither_stops_a_kernel_nor_leaves_it_the_code_for_other_types(package, tmp_path):
    outcome(package, tmp_path / "cache", before="from streamfm.entry import run; run(0.5); exit(); ")
    next(tmp_path.rglob("*.nbi")).unlink()
    room_for_the_index = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)); "
    assert outcome(package, tmp_path / "cache", before=room_for_the_index) == "11 compiled"
    assert list(tmp_path.rglob("*.nbi"))
    assert outcome(package, tmp_path / "cache") == "11 compiled"


def test_kernel_modules_import_only_in_the_form_that_the_cache_follows():
    sources = {path: path.read_text() for path in Path(jit.__file__).parents[1].rglob("*.py")}
    with_kernels = {path: text for path, text in sources.items() if "from streamfm.compiled.jit import" in text}
    unfollowed = ("import streamfm", "from streamfm import", "from .")
    assert len(with_kernels) > 10
    assert [path for path, text in with_kernels.items() if any(f"\n{line}" in text for line in unfollowed)] == []
