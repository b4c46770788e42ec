"""Mending labels on the page, in Chromium and in Firefox."""

import os
import socket
import subprocess
import sys
import time

import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import jtemb
from tests.command.browsing import Reader
from tests.command.conftest import CLASSES

pytestmark = pytest.mark.slow


def accept_suspects(page):
    page.check("#only-doubted")
    page.click("#review")
    for _ in range(3):
        page.keyboard.press("y")


def test_corrections_last_and_the_whole_page_follows_them(reading, pictures, sloppy, tmp_path):
    with reading(pictures) as reader:
        page, n = reader.page, len(reader.items["x"])
        expect(page.locator("#grid .tile").first).to_contain_text(f"suggested {CLASSES[0]}")
        table = pd.read_csv(reader.saved("#save-items", tmp_path / "items.csv"))
        assert sorted(table["file"][table["suggested"] == CLASSES[0]]) == sloppy[1]
        accept_suspects(page)
        reader.shows(0)
        expect(page.locator("#detail")).to_be_hidden()
        three = reader.saved("#save-labels", tmp_path / "three.csv")
        reader.reload()
        reader.corrected(3)
        expect(page.locator("#only-wrong")).to_be_hidden()
        expect(page.locator("#headline")).to_contain_text("100.0% with your corrections")
        assert page.locator("#matrix button").count() == 3
        reader.legend(CLASSES[0]).click()
        reader.shows(reader.items["label"].count(0) + 3)
        page.locator("#grid .tile").last.click()
        reader.type_label(CLASSES[2])
        page.click("#show-all")
        page.check("#only-corrected")
        reader.shows(4)
        four = pd.read_csv(reader.saved("#save-labels", tmp_path / "four.csv"))
        in_folders = four["file"].str.lstrip("'").str.partition("/")[0]
        assert len(four) == n and (four["label"].str.lstrip("'") != in_folders).sum() == 4
    pd.read_csv(three).to_csv(three, sep=";", index=False)
    with reading(pictures) as reader:
        reader.corrected(0)
        reader.page.set_input_files("#labels-file", three)
        reader.corrected(3)
        (tmp_path / "other.csv").write_text("a,b\n1,2\n", encoding="utf-8")
        reader.page.set_input_files("#labels-file", tmp_path / "other.csv")
        expect(reader.page.locator("#notice")).to_contain_text("needs the columns file and label")


def test_typing_can_be_cancelled_a_new_class_is_asked_about_and_there_is_an_undo(reading, pictures):
    with reading(pictures) as reader:
        page = reader.page
        page.click("#review")
        reader.type_label("<scr", "Escape")
        assert page.input_value("#correction") == CLASSES[1]
        reader.type_label(CLASSES[0].upper())
        reader.corrected(0)
        page.get_by_role("button", name=f"Use “{CLASSES[0]}”").click()
        reader.corrected(1)
        reader.type_label("ship")
        page.get_by_role("button", name="Add it as a new class").click()
        expect(page.locator("#legend")).to_contain_text("ship")
        page.click("#undo")
        assert page.input_value("#correction") == CLASSES[0]
        page.click("#undo")
        reader.corrected(0)
        expect(page.locator("#switches")).to_contain_text("Mistakes (3)")


def test_ticks_last_are_all_saved_and_take_one_label(reading, pictures, tmp_path):
    with reading(pictures) as reader:
        page = reader.page
        for number in range(3):
            page.locator("#grid input").nth(number).check()
        reader.legend(CLASSES[2]).click()
        page.locator("#grid input").first.check()
        page.keyboard.press("Escape")
        page.fill("#search", "no such name")
        expect(page.locator("#switches")).to_contain_text("Ticked (4)")
        assert len(pd.read_csv(reader.saved("#save-items", tmp_path / "items.csv"))) == 4
        reader.type_label(CLASSES[0], field="#batch")
        reader.corrected(4)
        page.click("#undo")
        reader.corrected(0)


@pytest.mark.parametrize("identified", [True, False])
def test_a_tables_saved_labels_follow_their_rows_and_its_cells_are_unchanged(
    reading, blobs, identified, tmp_path
):
    table = pd.DataFrame(blobs[0].round(3), columns=list("abcdef")).assign(kind=blobs[1])
    table["income"] = 20245123 + np.arange(120) ** 2
    table = table.assign(id=[f"{n:04}" for n in range(120)]) if identified else table
    model = jtemb.fit(table, label="kind", map="linear")
    jtemb.plot(model, table).save(tmp_path / "map.html")
    with reading(tmp_path / "map.html") as reader:
        page = reader.page
        page.select_option("#order", "as read")
        items = pd.read_csv(reader.saved("#save-items", tmp_path / "items.csv"), dtype=str)
        assert items["income"].tolist() == table["income"].astype(str).tolist()
        page.click("#review")
        page.keyboard.press("2")
        labels = reader.saved("#save-labels", tmp_path / "labels.csv")
    table.loc[0, "kind"] = 2
    (table := table.sort_values("c")).to_csv(tmp_path / "sorted.csv", index=False)
    read = jtemb.read(tmp_path / "sorted.csv", label="kind", labels=labels)
    assert read.labels.tolist() == table["kind"].astype(str).tolist()


def test_a_folder_with_no_labels_gets_its_first_ones(reading, digits, command, tmp_path):
    (folder := tmp_path / "loose").mkdir()
    for number in np.flatnonzero(digits[1] < 3):
        Image.fromarray(digits[0][number] * 15).save(folder / f"{digits[1][number]}-{number}.png")
    model, path = tmp_path / "model", tmp_path / "map.html"
    command("fit", folder, "-o", model, "--atoms", 16, "--patch-size", 4)
    assert "had no labels" in command("plot", model, folder, "-o", path)
    command("plot", model, folder, "-o", tmp_path / "map.png")
    command("suggest", model, folder, "--sheet", tmp_path / "sheet.png")
    assert command("audit", model, "--json") == []
    with reading(path) as reader:
        page, known = reader.page, set()
        page.click("#review")
        for _ in range(12):
            if (digit := page.locator("#detail h2").text_content()[0]) not in known:
                reader.type_label(digit)
                page.get_by_role("button", name="Add it as a new class").click()
                known.add(digit)
            page.keyboard.press(digit)
        reader.corrected(12)
        labels = reader.saved("#save-labels", tmp_path / "labels.csv")
    command("add", model, folder, "--labels", labels)
    answers = command("predict", model, folder, "--json")
    assert np.mean([x["label"] == x["file"][0] for x in answers]) > 0.9


def test_in_jupyter_the_frame_is_shut_off_and_corrections_last(browser, model, sloppy, tmp_path):
    html = jtemb.plot(model, sloppy[0])._repr_html_()
    output = nbformat.v4.new_output("display_data", {"text/html": html})
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=[output])])
    notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "a.ipynb")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    homes = {f"JUPYTER_{x}_DIR": str(tmp_path / x) for x in ("DATA", "CONFIG", "RUNTIME")}
    options = {"cwd": tmp_path, "env": os.environ | homes}
    subprocess.run([sys.executable, "-m", "nbformat.sign", "a.ipynb"], check=True, **options)
    flags = f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --IdentityProvider.token=t"
    server = subprocess.Popen([sys.executable, "-m", "notebook", *flags.split()], **options)
    try:
        while server.poll() is None and not list(tmp_path.glob("RUNTIME/jpserver*.html")):
            time.sleep(0.2)
        page = browser.new_page(viewport={"width": 1400, "height": 1200})
        page.on("dialog", lambda dialog: dialog.accept())
        for visit in range(2):
            page.goto(f"http://127.0.0.1:{port}/notebooks/a.ipynb?token=t")
            frame = page.wait_for_selector("iframe[title*=accuracy]").content_frame()
            frame.wait_for_selector("body.ready")
            assert frame.evaluate("origin") == "null"
            if not visit:
                frame.click("#review")
                page.keyboard.press("y")
            Reader(frame).corrected(1)
            expect(frame.locator("#notice")).to_be_empty()
        page.context.close()
    finally:
        server.terminate()
        server.wait()
