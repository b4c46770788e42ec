"""What a person does on the page, in Chromium. Every test also fails on a request or an error."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.pipeline import make_pipeline

import jtemb
from jtemb.cli import run
from tests.command.conftest import CLASSES

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


class Reader:
    def __init__(self, page):
        self.page, self.map = page, page.locator("#map")
        self.report = json.loads(page.locator("#report").text_content())
        self.items = self.report["items"]

    def settled(self, name):
        self.page.evaluate(
            "new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))"
        )
        return np.array(self.map.get_attribute(f"data-{name}").split(","), float).squeeze()

    def width(self):
        return np.diff(self.settled("view")[:2])[0]

    def spot(self, item):
        (x0, x1, y0, y1), box = self.settled("view"), self.map.bounding_box()
        across, down = (
            (self.items["x"][item] - x0) / (x1 - x0),
            (y1 - self.items["y"][item]) / (y1 - y0),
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

    def saved(self, button, path):
        with self.page.expect_download() as download:
            self.page.click(button)
        download.value.save_as(path)
        return path


@pytest.fixture(scope="module")
def reading():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        @contextmanager
        def opened(path, **device):
            page, faults = browser.new_page(offline=True, **device), []
            page.set_default_timeout(20_000)
            page.on(
                "request", lambda x: x.url.startswith(("data:", path.as_uri())) or faults.append(x)
            )
            page.on("console", lambda x: x.type == "error" and faults.append(x.text))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog))
            page.goto(path.as_uri())
            assert not faults
            frame = page.frames[-1]
            frame.wait_for_selector("body.ready")
            yield Reader(page if frame is page.main_frame else frame)
            page.close()
            assert not faults

        yield opened


@pytest.fixture(scope="module")
def pictures(model, sloppy, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "map.html"
    assert run(["plot", str(model), str(sloppy[0]), "-o", str(path)]) == 0
    return path


def test_the_title_gives_the_models_accuracy_first_and_nothing_can_be_sent(reading, pictures):
    with reading(pictures) as reader:
        page = reader.page
        assert page.title().startswith("model.jtemb: Model accuracy")
        expect(page.locator("#remarks")).to_contain_text("The 2-D plane alone scores")
        assert page.locator("a, form").count() == 0
        policy = page.locator("meta[http-equiv]").get_attribute("content")
        assert policy.startswith("default-src 'none'") and "connect-src" not in policy
        assert sorted(page.locator("#names span").all_text_contents()) == CLASSES


def test_the_views_narrow_each_other_and_one_button_goes_back(reading, pictures, sloppy):
    with reading(pictures) as reader:
        page, n = reader.page, len(reader.items["x"])
        page.check("#only-wrong")
        reader.shows(3)
        titles = [tile.get_attribute("title") for tile in page.locator("#grid .tile").all()]
        assert sorted(titles) == sloppy[1]
        assert page.locator("#matrix button").all_text_contents() == ["3"]
        page.click("#show-all")
        reader.shows(n)
        page.get_by_role("button", name=f"{CLASSES[1]} → {CLASSES[0]}: 3").click()
        reader.shows(3)
        page.locator("#chips button").click()
        own = page.locator("#legend button").nth(2)
        own.click()
        reader.shows(reader.items["label"].count(2))
        own.click()
        page.fill("#search", sloppy[1][0][-7:].upper())
        reader.shows(1)
        page.fill("#search", "")
        page.locator("#grid input").first.check()
        assert reader.settled("shown") == 1
        assert page.locator("#matrix button").all_text_contents() == ["1"]


def test_a_mouse_points_zooms_to_pictures_drags_and_selects(reading, pictures):
    with reading(pictures) as reader:
        page, mouse, item = reader.page, reader.page.mouse, reader.loneliest()
        mouse.move(*(spot := reader.spot(item)))
        expect(page.locator("#tooltip h2")).to_have_text(reader.items["name"][item])
        assert reader.settled("pictures") == 0
        mouse.wheel(0, -600)
        expect(reader.map).not_to_have_attribute("data-pictures", "0")
        np.testing.assert_allclose(reader.spot(item), spot, atol=5)
        mouse.down()
        mouse.move(spot[0] + 30, spot[1] + 20, steps=3)
        mouse.up()
        np.testing.assert_allclose(reader.spot(item), np.add(spot, (30, 20)), atol=6)
        expect(page.locator("#detail")).to_be_hidden()
        page.click("#fit")
        mouse.click(*reader.spot(item))
        assert page.locator("#detail .neighbours canvas").count() >= 5
        points = np.c_[reader.items["x"], reader.items["y"]]
        near = np.linalg.norm(points - points[item], axis=1).argsort()[:6]
        page.click("#lasso")
        mouse.move(spot[0] - 6, spot[1] - 6)
        mouse.down()
        for corner in ((6, -6), (6, 6), (-6, 6)):
            mouse.move(*np.add(spot, corner))
        mouse.up()
        inside = sum(np.abs(np.subtract(reader.spot(n), spot)).max() < 6 for n in near)
        reader.shows(inside)


def test_each_colouring_paints_the_dots_its_own_way(reading, pictures):
    with reading(pictures) as reader:
        shots = set()
        for colouring in ("label", "prediction", "probability", "suspect label"):
            reader.page.select_option("#colour", colouring)
            reader.settled("shown")
            shots.add(reader.map.screenshot())
        assert len(shots) == 4


def test_on_a_phone_a_tap_opens_and_a_pinch_zooms(reading, pictures):
    with reading(pictures, **PHONE) as reader:
        page, item = reader.page, reader.loneliest()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        sizes = "[...document.querySelectorAll('body *')].map(x => getComputedStyle(x).fontSize)"
        assert min(float(size[:-2]) for size in page.evaluate(sizes)) >= 12
        page.touchscreen.tap(*reader.spot(item))
        expect(page.locator("#detail h2")).to_have_text(reader.items["name"][item])
        expect(page.locator("#detail .facts canvas")).to_be_in_viewport()
        expect(page.locator("#tooltip")).to_be_hidden()
        page.get_by_role("button", name="Close").tap()
        box, before = reader.map.bounding_box(), reader.width()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        send = page.context.new_cdp_session(page).send
        for kind, gap in (
            ("touchStart", 30),
            ("touchMove", 60),
            ("touchMove", 90),
            ("touchEnd", 0),
        ):
            fingers = [{"x": x + side * gap, "y": y, "id": side + 1} for side in (-1, 1) if gap]
            send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        assert reader.width() == pytest.approx(before / 3, rel=0.05)
        expect(page.locator("#detail")).to_be_hidden()


def test_the_keyboard_reaches_everything(reading, pictures):
    with reading(pictures) as reader:
        page, press = reader.page, reader.page.keyboard.press

        def tab_to(selector):
            for _ in range(40):
                press("Tab")
                if page.evaluate("x => document.activeElement.matches(x)", selector):
                    return
            pytest.fail(f"Tab never reaches {selector}")

        tab_to("#only-wrong")
        press("Space")
        reader.shows(3)
        press("Escape")
        tab_to("#map")
        before, left = reader.width(), reader.settled("view")[0]
        press("ArrowRight")
        assert reader.settled("view")[0] > left
        press("+")
        assert reader.width() < before
        press("0")
        assert reader.width() == pytest.approx(before)
        press("Enter")
        expect(page.locator("#detail")).to_be_visible()
        press("Escape")
        tab_to("#matrix button")
        press("Enter")
        expect(page.locator("#matrix [aria-pressed=true]")).to_be_focused()
        tab_to("#grid .tile")
        press("Enter")
        tab_to("#correction")
        press("Escape")
        expect(page.locator("#grid .tile").first).to_be_focused()


def test_saved_files_stay_text_and_corrections_return_to_the_command(
    reading, pictures, sloppy, command, model, tmp_path
):
    with reading(pictures) as reader:
        page = reader.page
        page.check("#only-wrong")
        chosen = pd.read_csv(reader.saved("#save-items", tmp_path / "items.csv"))
        assert sorted(chosen["file"]) == sloppy[1] and set(chosen["predicted"]) == {CLASSES[0]}
        for number in range(3):
            page.locator("#grid .tile").nth(number).click()
            page.get_by_role("button", name="It is").click()
        page.fill("#correction", '@new, "class"')
        page.keyboard.press("Enter")
        labels = reader.saved("#save-labels", tmp_path / "labels.csv")
    assert not pd.read_csv(labels).stack().str.match("[=@]").any()
    scored = command("evaluate", model, sloppy[0], "--labels", labels, "--json")
    assert scored["n"] == len(reader.items["x"])
    assert [mistake["label"] for mistake in scored["mistakes"]] == ['@new, "class"']


def test_a_tables_row_shows_its_values_and_colours_by_them(
    reading, command, height_model, plants, tmp_path
):
    command("plot", height_model, plants, "-o", tmp_path / "map.html")
    with reading(tmp_path / "map.html") as reader:
        page, item = reader.page, reader.loneliest()
        row = pd.read_csv(plants).iloc[item]
        assert "Model R² 0.9" in page.title() and page.input_value("#colour") == "value"
        page.mouse.move(*reader.spot(item))
        for text in (row["id"], f"value{row['height']}", "prediction", f"c{row['c']}"):
            expect(page.locator("#tooltip")).to_contain_text(text)
        page.select_option("#colour", "column d")
        page.mouse.click(*reader.spot(item))
        page.fill("#correction", "999.5")
        page.keyboard.press("Enter")
        labels = reader.saved("#save-labels", tmp_path / "labels.csv")
    worst = command("evaluate", height_model, plants, "--labels", labels, "--json")["mistakes"][0]
    assert (worst["name"], worst["label"]) == (str(item + 1), 999.5)


def test_python_gives_the_page_in_a_notebook_and_names_thirty_classes(reading, rng, tmp_path):
    y = np.arange(600) % 30
    x = 6 * rng.normal(size=(30, 6))[y] + rng.normal(size=(600, 6))
    model = make_pipeline(jtemb.TEmbedding(6, random_state=0), jtemb.NeighborClassifier())
    page = jtemb.plot(model.fit(x[:300], y[:300]), x, y)
    Path(tmp_path / "notebook.html").write_text(page._repr_html_(), encoding="utf-8")
    with reading(tmp_path / "notebook.html") as reader:
        assert sum(reader.items["trained"]) == 300 and len(set(reader.report["colours"])) == 30
        assert f"{model.score(x[300:], y[300:]):.1%}" in reader.report["headline"]
        reader.settled("shown")
        assert reader.page.locator("#names span:visible").count() == 30
        nearest = [
            *model[-1].kneighbors(None, 1)[1],
            *model[-1].kneighbors(model[0].transform(x[300:]), 1)[1],
        ]
        np.testing.assert_array_equal(np.array(reader.items["neighbours"])[:, :1], nearest)
