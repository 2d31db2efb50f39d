"""The manual's examples run, and the names in it exist."""

import doctest
import re
import tomllib
from pathlib import Path

import pytest

import streamfm
from streamfm.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [pytest.param(code, id=page.name) for page in PAGES for code in pattern.findall(page.read_text())]


@pytest.mark.parametrize("code", examples("python"))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


def test_the_packages_example_runs():
    assert doctest.testmod(streamfm) == (0, 3)


@pytest.mark.parametrize("code", examples("toml"))
def test_toml_examples_are_valid_settings(code):
    assert Settings.of(tomllib.loads(code)).model_fields_set


def test_every_setting_is_described():
    first_cells = " ".join(re.findall(r"^\|(.*?)\|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Settings.model_fields)


def test_each_guarantee_names_a_test_that_exists():
    files = list(ROOT.glob("tests/**/test_*.py"))
    known = {file.name for file in files} | {
        name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())
    }
    named = set(re.findall(r"`(test_[\w.]+)`", (ROOT / "docs/reliability.md").read_text()))
    assert named
    assert named <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text()
        assert not anchor or anchor in [
            title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
