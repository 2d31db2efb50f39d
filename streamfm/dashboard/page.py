"""The page as one HTML text, with its style and script inline and allowed only by their hashes."""

import base64
import hashlib
from importlib.resources import files
from string import Template
from typing import NamedTuple

# They share one scope, and each uses only those before it.
_SCRIPTS = ("format", "dom", "charts", "timelines", "reliability", "pairs", "tables", "status", "evaluation", "render")


class Page(NamedTuple):
    """The dashboard or a report, ready to send or to save."""

    html: str
    policy: str
    """The Content-Security-Policy, which the HTML also holds."""


def live_page() -> Page:
    """Holds no data: it asks the server that it came from."""
    return _page("live", "'self'", "null")


def report_page(view_json: bytes) -> Page:
    # Without a "<", nothing in the data can end its element.
    return _page("report", "'none'", view_json.decode().replace("<", r"\u003c"))


def _page(main_script: str, may_connect_to: str, view: str) -> Page:
    style = _static("page.css")
    script = "\n".join(['"use strict";', *(_static(f"{name}.js") for name in (*_SCRIPTS, main_script))])
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        f"connect-src {may_connect_to}; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    html = Template(_static("page.html")).substitute(policy=policy, style=style, view=view, script=script)
    return Page(html, policy)


def _static(name: str) -> str:
    return files("streamfm.dashboard").joinpath(f"static/{name}").read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
