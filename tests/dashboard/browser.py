"""Opens the page, and reads from it."""

from contextlib import contextmanager

from playwright.sync_api import expect

from tests.commands import eventually

_CHARTS = """() => Object.fromEntries([...document.querySelectorAll(".timeline:not([hidden])")].map((card) => [
  card.querySelector("h3").textContent,
  Object.fromEntries(card.querySelector("canvas").chart.lines.map((each) => [each.label, each.data])),
]))"""
_IS_PAINTED = "(c) => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some((byte) => byte)"

MARKUP = "</script><img src=x onerror=alert(1)><!--$&"
expect.set_options(timeout=60_000)


@contextmanager
def visiting(browser, url, **options):
    """Fails if the page throws, breaks its security policy, opens a dialog, or asks for anything outside `url`."""
    with browser.new_context(**options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: line.text.startswith("Failed to load resource") or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(url)
        yield page
        assert not faults


def charts(page):
    """By title and label, the points that each line is drawn from."""
    return page.evaluate(_CHARTS)


def losses(page):
    return [point for point in charts(page).get("Log loss", {}).get("FFM progressive", []) if point["y"]]


def assert_painted(page):
    canvases = page.locator("canvas:visible").all()
    assert canvases
    eventually(lambda: all(canvas.evaluate(_IS_PAINTED) for canvas in canvases))


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
