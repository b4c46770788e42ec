"""Looking things up on the page, in Chromium."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.pipeline import make_pipeline

import jtemb
from tests.command.browsing import PHONE, launched, opened
from tests.command.conftest import CLASSES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reading():
    with launched("chromium") as browser:
        yield partial(opened, browser, offline=True)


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
        own = reader.legend(CLASSES[2])
        own.click()
        reader.shows(reader.items["label"].count(2))
        own.click()
        page.fill("#search", sloppy[1][0][-7:].upper())
        reader.shows(1)
        page.fill("#search", "")
        page.locator("#grid input").first.check()
        page.check("#only-ticked")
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
        # The square's edge lies in a gap between dots, where no rounding to pixels decides.
        apart = np.sort(abs(np.transpose(reader.spot(slice(None))) - spot).max(axis=1))
        inside = 1 + np.diff(apart.clip(5, 16)).argmax()
        half = apart.clip(5, 16)[inside - 1 : inside + 1].mean()
        page.click("#lasso")
        mouse.move(spot[0] - half, spot[1] - half)
        mouse.down()
        for corner in ((half, -half), (half, half), (-half, half)):
            mouse.move(*np.add(spot, corner))
        mouse.up()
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
        # A short screen, which ends just under the lowest dot.
        lowest = int(np.argmin(reader.items["y"]))
        page.set_viewport_size({"width": 390, "height": 640})
        page.evaluate("scrollTo(0, 0)")
        page.evaluate("y => scrollTo(0, y)", reader.spot(lowest)[1] - 632)
        page.touchscreen.tap(*reader.spot(lowest))
        assert 0 < reader.spot(lowest)[1] < page.locator("#detail").bounding_box()["y"] - 10
        last = page.locator("#matrix td").last.bounding_box()
        assert last["x"] + last["width"] <= 380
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
        page.click("#review")
        for _ in range(2):
            reader.looks()
            page.get_by_role("button", name="It is").click()
        reader.type_label('@new, "class"')
        page.get_by_role("button", name="Add it as a new class").click()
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
        assert "Model R² 0.9" in page.title() and page.input_value("#colour") == "height"
        page.mouse.move(*reader.spot(item))
        for text in (row["id"], f"height{row['height']}", "prediction", "error", f"c{row['c']}"):
            expect(page.locator("#tooltip")).to_contain_text(text)
        expect(page.locator("#grid .tile").first).to_contain_text(
            re.compile("height .*said .*error")
        )
        page.select_option("#colour", "column d")
        page.mouse.click(*reader.spot(item))
        page.locator("#correction").click()
        page.mouse.wheel(0, 300)
        reader.type_label("tall")
        expect(page.locator("#detail .question")).to_contain_text("is no number")
        page.keyboard.press("Escape")
        assert page.input_value("#correction") == str(row["height"])
        reader.corrected(0)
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
        voters = np.array(reader.report["why"]["voters"])
        # An item that was trained on is its own first voter.
        np.testing.assert_array_equal(voters[:300, 0], range(300))
        np.testing.assert_array_equal(np.r_[voters[:300, 1:2], voters[300:, :1]], nearest)


def test_many_classes_are_in_order_and_their_confusions_are_listed(reading, many):
    with reading(many) as reader:
        page = reader.page
        assert page.locator("#legend button").all_text_contents() == [
            f"object {n}" for n in range(35)
        ]
        counts = [int(x.split()[-1]) for x in page.locator("#matrix button").all_text_contents()]
        assert counts == sorted(counts, reverse=True) and not page.locator("#matrix table").count()
        clipped = (
            "[...document.querySelectorAll('.tile .wrong')].map(x => x.scrollWidth - x.clientWidth)"
        )
        assert set(page.evaluate(clipped)) == {0}
        page.fill("#search", "b1")
        reader.shows(sum(str(n % 120).startswith("1") for n in range(700)))
        first = [tile.get_attribute("title") for tile in page.locator("#grid .tile").all()[:6]]
        assert sorted(int(x.split()[1]) for x in first) == list(range(1, 700, 120))


def test_the_view_fits_what_is_shown_and_each_name_lies_on_its_class(reading, many):
    with reading(many) as reader:
        page, labels = reader.page, np.array(reader.report["classes"])[reader.items["label"]]
        page.check("#only-wrong")
        for shown in (np.array(reader.items["wrong"]) == 1, np.ones(700, bool)):
            spots, names = (
                np.transpose(reader.spot(slice(None))),
                page.locator("#names span:visible"),
            )
            assert names.count() > 15
            for name in names.all():
                box, own = name.bounding_box(), spots[shown & (labels == name.text_content())]
                corner, size = np.array([box["x"], box["y"]]), [box["width"], box["height"]]
                assert ((own > corner - 2) & (own < corner + size + 2)).all(axis=1).any()
            page.keyboard.press("Escape")
        whole = reader.width()
        page.locator("#legend button").nth(3).click()
        assert reader.width() < whole
        for presses in range(8):
            (x0, x1, y0, y1), own = reader.settled("view"), labels == "object 3"
            x, y = (np.array(reader.items[axis])[own] for axis in "xy")
            assert np.sum((x0 < x) & (x < x1) & (y0 < y) & (y < y1)) >= (1 if presses else 20)
            page.click("#zoom-in")


def test_an_item_from_far_down_opens_in_view_and_the_list_keeps_its_place(reading, many):
    with reading(many) as reader:
        page = reader.page
        (tile := page.locator("#grid .tile").nth(55)).scroll_into_view_if_needed()
        before = tile.bounding_box()
        tile.click()
        for part in ("#detail h2", "#detail .facts", "#correction"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Close").click()
        assert tile.bounding_box() == before
        expect(tile).to_be_focused()


def test_a_full_path_is_found_and_the_second_view_is_another_map(reading, pictures, sloppy):
    with reading(pictures) as reader:
        before = reader.map.screenshot()
        reader.page.select_option("#view", "with no labels")
        reader.settled("view")
        assert reader.map.screenshot() != before
        reader.page.fill("#search", str(sloppy[0] / sloppy[1][0]))
        reader.shows(1)
