"""Makes the tables of docs/settings.md from the settings. To rewrite them: `python -m tests.manual.settings_page`."""

import re

from streamfm.settings import SETTINGS
from tests.manual.pages import ROOT

PAGE = ROOT / "docs/settings.md"

_HEAD = "| Setting | Default | Meaning |\n|---|---|---|\n"


def with_current_tables(page):
    for title in {setting.title for setting in SETTINGS.values()}:
        rows = "".join(
            f"| `{name}`{' †' * setting.stored} | {setting.default_text or 'none'} | {setting.meaning} |\n"
            for name, setting in SETTINGS.items()
            if setting.title == title
        )
        start = page.index(_HEAD, page.index(f"## {title}\n")) + len(_HEAD)
        page = page[:start] + rows + re.sub(r"\A(\|.*\n)*", "", page[start:])
    return page


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text()))
