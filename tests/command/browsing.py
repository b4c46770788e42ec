"""A page in a browser. Every test that opens one also fails on a request or an error."""

import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
_DOWNLOADS = tempfile.TemporaryDirectory()


class Reader:
    def __init__(self, page):
        self.page, self.map = page, page.locator("#map")
        self.report = json.loads(page.locator("#report").text_content())
        self.items = self.report["items"]

    def settled(self, name):
        self.page.evaluate(
            "new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))"
        )
        self.page.wait_for_selector("#map[data-moving=false]", state="attached")
        return np.array(self.map.get_attribute(f"data-{name}").split(","), float).squeeze()

    def width(self):
        return np.diff(self.settled("view")[:2])[0]

    def spot(self, item):
        (x0, x1, y0, y1), box = self.settled("view"), self.map.bounding_box()
        across, down = (
            (np.array(self.items["x"])[item] - x0) / (x1 - x0),
            (y1 - np.array(self.items["y"])[item]) / (y1 - y0),
        )
        return box["x"] + 1 + across * (box["width"] - 2), box["y"] + 1 + down * (box["height"] - 2)

    def loneliest(self):
        points = np.c_[self.items["x"], self.items["y"]]
        return int(np.sort(np.linalg.norm(points[:, None] - points, axis=2))[:, 1].argmax())

    def shows(self, n):
        """All three views agree."""
        expect(self.page.locator("#count")).to_contain_text(f"{n} of")
        assert self.settled("shown") == n
        assert self.page.locator("#grid .tile").count() == min(n, 60)

    def legend(self, name):
        return self.page.locator("#legend").get_by_role("button", name=name, exact=True)

    def reload(self):
        self.page.reload()
        self.page.wait_for_selector("body.ready")

    def type_label(self, text, key="Enter", field="#correction"):
        self.page.fill(field, text)
        self.page.keyboard.press(key)

    def corrected(self, n, kept=None):
        button = self.page.locator("#save-labels")
        if n or kept:
            counts = f"({n} corrected," + ("" if kept is None else f" {kept} kept)")
            expect(button).to_contain_text(counts)
        else:
            expect(button).to_be_hidden()

    def listed(self):
        """The names on the tiles."""
        return self.page.locator("#grid .tile").evaluate_all("x => x.map(tile => tile.title)")

    def review_suspects(self):
        """Begin the review, and return the names that it will go through."""
        self.page.check("#only-doubted")
        names = self.listed()
        self.page.click("#review")
        self.has_open(names[0])
        return names

    def has_open(self, name):
        expect(self.page.locator("#detail")).to_be_visible()
        expect(self.page.locator("#detail h2")).to_have_text(name)

    def looks(self):
        """Wait as a reader would. The page ignores a click on an answer that has just appeared."""
        self.page.wait_for_timeout(450)

    def middle(self, selector):
        box = self.page.locator(selector).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def saved(self, button, path):
        """Watches the folder, since Playwright misses a stock Firefox's download events."""
        self.page.click(button)
        for _ in range(400):
            self.page.wait_for_timeout(50)
            for file in Path(_DOWNLOADS.name).iterdir():
                if file.suffix not in (".part", ".crdownload") and file.stat().st_size:
                    return shutil.move(file, path)
        raise TimeoutError(f"{button} saved nothing")


@contextmanager
def launched(name):
    if not (program := shutil.which(name)):
        pytest.skip(f"needs {name} on the PATH")
    with sync_playwright() as playwright:
        options = {"executable_path": program, "downloads_path": _DOWNLOADS.name}
        if name == "chromium":
            yield playwright.chromium.launch(**options)
        else:
            yield playwright.firefox.launch(channel="moz-firefox", **options)


@contextmanager
def opened(browser, path, **device):
    page, faults = browser.new_page(**device), []
    page.set_default_timeout(20_000)
    page.on(
        "request", lambda x: x.url.startswith(("data:", "blob:", path.as_uri())) or faults.append(x)
    )
    page.on("console", lambda x: x.type == "error" and faults.append(x.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.goto(path.as_uri())
    assert not faults
    frame = page.frames[-1]
    frame.wait_for_selector("body.ready")
    yield Reader(page if frame is page.main_frame else frame)
    page.context.close()
    assert not faults
