"""The manual's examples run, and the names in it exist."""

import doctest
import re
import tomllib

import pytest

import streamfm
from streamfm.settings import SETTINGS, Settings
from tests.manual.pages import PAGES, ROOT, blocks
from tests.manual.settings_page import PAGE, with_current_tables


def examples(language):
    return [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page, language)]


@pytest.mark.parametrize("code", examples("python"))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


def test_the_packages_example_runs():
    assert doctest.testmod(streamfm) == (0, 3)


@pytest.mark.parametrize("code", examples("toml"))
def test_toml_examples_are_valid_settings(code):
    assert Settings.of(tomllib.loads(code)).given


def test_every_setting_is_described():
    first_cells = " ".join(re.findall(r"^\|(.*?)\|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(SETTINGS)


def test_the_tables_of_settings_are_made_from_the_code():
    assert PAGE.read_text() == with_current_tables(PAGE.read_text()), "run `python -m tests.manual.settings_page`"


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
        titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
