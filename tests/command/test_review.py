"""The review and its log, in Chromium and in Firefox: no label changes by accident."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import jtemb
from tests.command.browsing import PHONE

pytestmark = pytest.mark.slow

TAKE, KEEP = "#verdict button:first-child", "#verdict button:last-child"


def keys_shown(page):
    return page.locator("#class-keys button").all_text_contents()


def add_class(reader, name):
    reader.type_label(name)
    reader.page.get_by_role("button", name="Add it as a new class").click()


def test_outside_a_review_keys_move_the_map_and_change_no_label(reading, diagnoses):
    with reading(diagnoses.path) as reader:
        page, item, whole = reader.page, reader.loneliest(), reader.width()
        page.mouse.click(*reader.spot(item))
        reader.has_open(name := reader.items["name"][item])
        spot = reader.spot(item)
        page.keyboard.press("+")
        assert reader.width() < whole
        np.testing.assert_allclose(reader.spot(item), spot, atol=2)
        left = reader.settled("view")[0]
        page.keyboard.press("ArrowLeft" if reader.items["x"][item] > 0 else "ArrowRight")
        assert reader.settled("view")[0] != left
        page.keyboard.press("0")
        assert reader.width() == pytest.approx(whole)
        page.keyboard.type("1217yn")
        reader.has_open(name)

        page.locator("#grid .tile").first.click()
        page.keyboard.press("+")
        assert reader.width() < whole
        page.keyboard.type("1217yn0")
        assert reader.width() == pytest.approx(whole)
        reader.has_open(reader.listed()[0])
        reader.corrected(0)
        expect(page.locator("#undo")).to_be_hidden()


def test_a_double_click_or_a_held_key_is_one_decision_at_most(reading, diagnoses):
    with reading(diagnoses.path) as reader:
        page = reader.page
        # The second click of this one lands where the first has put "It is ...".
        page.locator("#grid .tile").first.click()
        answer = reader.middle(TAKE)
        page.keyboard.press("Escape")
        is_tile = "([x, y]) => Boolean(document.elementFromPoint(x, y).closest('#grid .tile'))"
        assert page.evaluate(is_tile, answer)
        page.mouse.dblclick(*answer)
        expect(page.locator("#detail")).to_be_visible()
        reader.corrected(0)
        page.keyboard.press("Escape")

        names = reader.review_suspects()
        reader.looks()
        page.dblclick(TAKE)
        reader.corrected(1, kept=0)
        reader.has_open(names[1])
        for key, n_corrected in (("y", 2), ("Enter", 3)):
            page.focus(TAKE)
            for _ in range(5):
                page.keyboard.down(key)
            page.keyboard.up(key)
            reader.corrected(n_corrected, kept=0)
            reader.has_open(names[n_corrected])


@pytest.mark.parametrize("width", ["desktop", "phone"])
def test_the_buttons_stay_in_place_and_each_change_is_named(browser, reading, diagnoses, width):
    # Firefox can be given a phone's size, but not its touch screen.
    has_touch = width == "phone" and browser.browser_type.name == "chromium"
    device = PHONE if has_touch else {"viewport": PHONE["viewport"]} if width == "phone" else {}
    with reading(diagnoses.path, **device) as reader:
        page, names = reader.page, reader.review_suspects()
        press = page.touchscreen.tap if has_touch else page.mouse.click
        places = [reader.middle(button) for button in (TAKE, KEEP)]
        for number, name in enumerate(names[:4]):
            row = diagnoses.page.items.iloc[reader.items["name"].index(name)]
            reader.looks()
            press(*places[number % 2])
            changes = [f"“{row['label']}” → “{row['prediction']}”", f"kept “{row['label']}”"]
            expect(page.locator("#status")).to_have_text(f"{name}: {changes[number % 2]}")
            assert [reader.middle(button) for button in (TAKE, KEEP)] == places
            is_on_top = "([x, y]) => document.elementFromPoint(x, y).id"
            assert page.evaluate(is_on_top, reader.middle("#status")) == "status"
        reader.corrected(2, kept=2)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        # A finger that bounces gives two clicks, each of which counts as a first one.
        bounce = """() => { for (const _ of [1, 2]) document.querySelector("#verdict button")
            .dispatchEvent(new MouseEvent("click", {detail: 1, bubbles: true})); }"""
        reader.looks()
        page.evaluate(bounce)
        reader.corrected(3, kept=2)


def test_ctrl_z_takes_back_the_last_step_of_any_kind_and_shows_its_item(reading, diagnoses):
    with reading(diagnoses.path) as reader:
        page, press, names = reader.page, reader.page.keyboard.press, reader.review_suspects()
        press("y")
        press("n")
        press("Control+z")
        reader.has_open(names[1])
        reader.corrected(1, kept=0)
        expect(page.locator("#status")).to_contain_text(f"Undone: {names[1]}: kept")
        other = "benign" if page.input_value("#correction") == "malignant" else "malignant"
        reader.type_label(other)
        reader.corrected(2, kept=0)
        press("Control+z")
        reader.corrected(1, kept=0)
        press("Control+z")
        reader.has_open(names[0])
        reader.corrected(0)
        expect(page.locator("#progress")).to_contain_text("Reviewing: 0 of")

        # Outside a review the field keeps the focus, and only typing is the field's to undo.
        press("Escape")
        page.locator("#grid .tile").nth(1).click()
        reader.type_label(other)
        page.keyboard.type("xx")
        press("Control+z")
        reader.corrected(1, kept=0)
        page.fill("#correction", other)
        press("Control+z")
        reader.corrected(0)


def test_a_review_goes_on_after_a_reload_or_a_look_aside(reading, diagnoses, tmp_path):
    with reading(diagnoses.path) as reader:
        page, names = reader.page, reader.review_suspects()
        assert 22 < len(names) < 60
        for _ in range(20):
            page.keyboard.press("n")
        reader.reload()
        reader.corrected(0, kept=20)
        page.get_by_role("button", name=f"Go on with the review: 20 of {len(names)}").click()
        reader.has_open(names[20])
        reader.reload()
        assert reader.review_suspects() == names[20:]
        expect(page.locator("#progress")).to_have_text(f"Reviewing: 20 of {len(names)} done")

        (voter := page.locator("#why button").first).click()
        expect(page.locator("#detail h2")).not_to_have_text(names[20])
        page.keyboard.type("yn1")
        reader.corrected(0, kept=20)
        page.get_by_role("button", name="Go on with the review").click()
        for name in names[20:]:
            reader.has_open(name)
            page.keyboard.press("y")
        expect(voter).to_be_hidden()
        expect(page.locator("#resume")).to_contain_text(f"done: {len(names)} of {len(names)}")
        labels = reader.saved("#save-labels", tmp_path / "labels.csv")

        page.click("#discard")
        reader.reload()
        reader.corrected(0)
        expect(page.locator("#switches")).to_contain_text(f"Suspect labels ({len(names)})")
        page.click("#undo")
        reader.corrected(len(names) - 20, kept=20)

    saved, table = pd.read_csv(labels), diagnoses.table
    assert saved["decision"].value_counts().to_dict() == {"kept": 20, "corrected": len(names) - 20}
    assert ((saved["label"] != table["diagnosis"]) == (saved["decision"] == "corrected")).all()
    table.sort_values("size", kind="stable").to_csv(tmp_path / "sorted.csv", index=False)
    read = jtemb.read(tmp_path / "sorted.csv", label="diagnosis", labels=labels)
    assert list(read.labels) == list(saved["label"][table["size"].argsort(kind="stable")])
    with reading(diagnoses.path) as reader:
        reader.page.set_input_files("#labels-file", labels)
        reader.corrected(len(names) - 20, kept=20)


def test_a_file_that_would_undo_work_or_add_a_class_is_asked_about(reading, diagnoses, tmp_path):
    with reading(diagnoses.path) as reader:
        page, names = reader.page, reader.review_suspects()
        dialog, click = page.locator("#asking"), lambda x: page.get_by_text(x, exact=True).click()
        page.keyboard.press("y")
        older = reader.saved("#save-labels", tmp_path / "older.csv")
        page.keyboard.type("yy")
        page.set_input_files("#labels-file", older)
        expect(dialog).to_contain_text("older.csv would change 2 labels")
        expect(dialog).to_contain_text("overrules 2 of your decisions")
        assert all(name in dialog.text_content() for name in names[1:3])
        page.keyboard.press("y")
        page.keyboard.press("Escape")
        reader.corrected(3, kept=0)
        reader.has_open(names[3])

        # As a release with no column of decisions wrote it, and then edited by hand.
        edited = pd.read_csv(reader.saved("#save-labels", tmp_path / "edited.csv"))
        rows = edited.index[edited["decision"].isna() & (edited["label"] == "benign")][:3]
        edited.loc[rows, "label"] = ["Malignant", "", "malignant"]
        edited.drop(columns="decision").to_csv(tmp_path / "edited.csv", index=False)
        page.set_input_files("#labels-file", tmp_path / "edited.csv")
        expect(dialog).to_contain_text("adds 1 class: “Malignant” (beside “malignant”)")
        expect(dialog).to_contain_text(f"leaves 1 item with no label: row {rows[1]}")
        click("Load it without these")
        reader.corrected(4, kept=0)
        assert page.locator("#legend button").all_text_contents() == ["benign", "malignant"]
        page.set_input_files("#labels-file", tmp_path / "edited.csv")
        click("Load all of it")
        reader.corrected(6, kept=0)
        expect(page.locator("#status")).to_contain_text("edited.csv, which changed 2 labels")
        page.click("#undo")
        reader.corrected(4, kept=0)

        twice = pd.concat([edited, edited[:1].assign(label="cyst")])
        for refusal, table in {
            "two labels": twice,
            "names none of these items": edited.assign(fingerprint="x"),
        }.items():
            table.to_csv(tmp_path / "bad.csv", index=False)
            page.set_input_files("#labels-file", tmp_path / "bad.csv")
            expect(page.locator("#notice")).to_contain_text(refusal)
        reader.corrected(4, kept=0)


@pytest.fixture(scope="module")
def two_wards(diagnoses, tmp_path_factory):
    """Pages of two tables whose rows have the same ids and labels."""
    table, folder = diagnoses.table.assign(id=range(1000, 1300)), tmp_path_factory.mktemp("wards")
    model = jtemb.fit(table, label="diagnosis", id="id", map="linear")
    for name, rows in {"east": table[:27], "west": table[27:54]}.items():
        page = jtemb.plot(model, rows.assign(id=range(27)).reset_index(drop=True))
        assert page.given.keys()[0] == "id"
        page.save(folder / f"{name}.html")
    return folder / "east.html", folder / "west.html"


def test_pages_whose_rows_have_the_same_ids_keep_their_own_logs(reading, two_wards, tmp_path):
    # Firefox stores by the file's path, so the pages take turns at one.
    path = tmp_path / "map.html"
    with reading(shutil.copy(two_wards[0], path)) as reader:

        def visit(source):
            shutil.copy(source, path)
            reader.reload()

        for source, count in zip(two_wards, (1, 2), strict=True):
            visit(source)
            reader.corrected(0)
            reader.page.click("#review")
            reader.page.keyboard.type("n" * count)
        for source, count in zip(two_wards, (1, 2), strict=True):
            visit(source)
            reader.corrected(0, kept=count)


def test_a_class_keeps_its_key_and_an_undone_one_goes(reading, diagnoses):
    with reading(diagnoses.path) as reader:
        page, names = reader.page, reader.review_suspects()
        add_class(reader, "atypical")
        page.keyboard.press("n")
        add_class(reader, "cysst")
        assert keys_shown(page) == ["1benign", "2malignant", "3atypical", "4cysst"]
        page.keyboard.press("Control+z")
        assert keys_shown(page) == ["1benign", "2malignant", "3atypical"]
        expect(page.locator("body")).not_to_contain_text(re.compile("cysst(?!”)"))
        add_class(reader, "adenoma")
        reader.reload()
        page.get_by_role("button", name="Go on with the review").click()
        page.keyboard.press("3")
        expect(page.locator("#status")).to_contain_text(re.compile(f"{names[2]}: .* “atypical”"))

        # A class that has lost its last item goes too, and the later ones keep their keys.
        add_class(reader, "typo")
        reader.type_label("benign")
        add_class(reader, "cyst")
        assert keys_shown(page) == ["1benign", "2malignant", "3atypical", "4adenoma", "6cyst"]
        reader.legend("cyst").click()
        reader.shows(1)
        page.click("#undo")
        expect(page.locator("#chips")).to_be_empty()


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory):
    """A page of ten classes that overlap, with 19 wrong labels among 600."""
    rng, y = np.random.default_rng(0), np.arange(600) % 10
    x = 1.1 * rng.normal(size=(10, 6))[y] + rng.normal(size=(600, 6))
    wrong = rng.choice(600, 19, replace=False)
    y[wrong] = (y[wrong] + rng.integers(1, 10, 19)) % 10
    page = jtemb.plot(jtemb.fit(x, y, map="linear"), x, y)
    page.save(path := tmp_path_factory.mktemp("mislabelled") / "map.html")
    return page.items, wrong, path


def test_the_suspects_are_the_labels_of_most_doubt(reading, mislabelled, tmp_path):
    items, wrong, path = mislabelled
    with reading(path) as reader:
        reader.page.check("#only-doubted")
        saved = pd.read_csv(reader.saved("#save-items", tmp_path / "items.csv"))
    rows = [reader.items["key"].index(str(row)) for row in saved["row"]]
    assert rows == list(items["doubt"].nlargest(len(rows)).index)
    assert len(rows) == np.sum(items["doubt"] >= 0.9) < items["wrong"].sum() / 2
    surest = items["probability"][items["wrong"]].nlargest(len(rows)).index
    assert np.isin(wrong, rows).sum() > max(14, np.isin(wrong, surest).sum())


@pytest.fixture(scope="module")
def first_labels(diagnoses, tmp_path_factory):
    """The page of a table with no labels, after `add` has given the model 40."""
    folder = tmp_path_factory.mktemp("first")
    diagnoses.table.drop(columns="diagnosis").to_csv(data := folder / "rows.csv", index=False)
    labels = pd.DataFrame({"row": range(1, 41), "label": diagnoses.table["diagnosis"][:40]})
    labels.to_csv(folder / "labels.csv", index=False)
    model = jtemb.add(jtemb.fit(data), data, labels=folder / "labels.csv")
    jtemb.plot(model, data).save(folder / "map.html")
    return labels["label"], jtemb.evaluate(model)["accuracy"], folder / "map.html"


def test_after_add_the_page_has_the_models_labels_and_scores_only_those(
    reading, first_labels, tmp_path
):
    labels, accuracy, path = first_labels
    with reading(path) as reader:
        page, headline = reader.page, f"Model accuracy {accuracy:.1%}, on 40 items, each held out"
        expect(page.locator("#headline")).to_have_text(f"{headline} of training")
        expect(page.locator("#remarks")).to_contain_text("40 label(s) come from the model")
        reader.legend("(no label)").click()
        reader.shows(260)
        page.click("#review")
        page.keyboard.press("y")
        reader.corrected(1)
        expect(page.locator("#headline")).to_have_text(f"{headline} of training")
        saved = pd.read_csv(reader.saved("#save-labels", tmp_path / "labels.csv"))
        assert list(saved["label"][:40]) == list(labels) and saved["label"].count() == 41
        page.click("#show-all")
        page.check("#only-wrong")
        page.click("#review")
        page.keyboard.press("y")
        expect(page.locator("#headline")).to_contain_text(f"{accuracy + 1 / 40:.1%} with your")


@pytest.fixture(scope="module")
def heights(height_model, plants, tmp_path_factory):
    page = jtemb.plot(height_model, plants)
    page.save(path := tmp_path_factory.mktemp("heights") / "map.html")
    return page.items, path


def test_a_values_error_is_signed_and_explained_and_infinity_is_refused(reading, heights, tmp_path):
    items, path = heights
    errors = (items["prediction"] - items["label"]).to_numpy(float)
    with reading(path) as reader:
        page, limit = reader.page, 2 * abs(errors).mean()
        expect(page.locator("#remarks")).to_contain_text(f"mistake is off by over {limit:.3g}")
        expect(page.locator("#switches")).to_contain_text(f"Mistakes ({sum(abs(errors) > limit)})")
        page.select_option("#order", "as read")
        saved = pd.read_csv(reader.saved("#save-items", tmp_path / "items.csv"))
        np.testing.assert_allclose(saved["error"], errors, atol=limit / 100)
        assert saved["error"].min() < -limit and saved["error"].max() > limit

        page.click("#review")
        reader.type_label("1e999")
        expect(page.locator("#detail .question")).to_contain_text("“1e999” is no number")
        page.keyboard.press("Escape")
        page.keyboard.press("Escape")
        saved.assign(label=["1e999", *saved["label"][1:]]).to_csv(tmp_path / "a.csv", index=False)
        page.set_input_files("#labels-file", tmp_path / "a.csv")
        expect(page.locator("#notice")).to_contain_text("“1e999” is no number")
        saved.to_csv(tmp_path / "b.csv", index=False, float_format="%.6f")
        page.set_input_files("#labels-file", tmp_path / "b.csv")
        expect(page.locator("#notice")).to_contain_text("b.csv changes nothing")
        reader.corrected(0)
