"""The report page for all of CIFAR-10: its size, and its speed in Chromium beside a small one's."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jtemb
from experiments.harness.run import Record, Run

_FEW, _TRAINED_ON = 600, 2000
# Presses a key for each frame, and gives the frames' lengths in milliseconds.
_PAN = """async () => {
    const frame = () => new Promise(requestAnimationFrame), times = [await frame()];
    for (let n = 0; n < 120; n++) {
        const key = n % 4 < 2 ? "ArrowLeft" : "ArrowRight";
        document.getElementById("map").dispatchEvent(new KeyboardEvent("keydown", {key}));
        times.push(await frame());
    }
    return times.slice(1).map((time, n) => time - times[n]);
}"""
_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def _in_browser(path: Path) -> Record:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("body.ready", timeout=120_000)
        result = {"open_seconds": round(time.perf_counter() - started, 2)}
        result["pan_ms"] = round(float(np.median(page.evaluate(_PAN))), 1)
        for _ in range(4):
            page.click("#zoom-in")
        result["zoomed_pan_ms"] = round(float(np.median(page.evaluate(_PAN))), 1)
        started = time.perf_counter()
        page.check("#only-wrong")
        page.evaluate(_FRAMES)
        return {**result, "filter_seconds": round(time.perf_counter() - started, 2)}


def page(run: Run) -> Record:
    """The model sees a few pixels only. So most dots are mistakes, which cost the most to draw."""
    if not shutil.which("chromium"):
        return {}
    data = run.dataset("cifar10")
    images = np.concatenate([data.train_images, data.test_images])
    labels = np.array(data.class_names)[np.append(data.train_labels, data.test_labels)]
    pixels = FunctionTransformer(lambda x: x[:, 2::4, 2::4].reshape(len(x), -1))
    embedding = jtemb.TEmbedding(16, schedule="pooled", random_state=0)
    model = make_pipeline(pixels, embedding, jtemb.NeighborClassifier(10))
    model.fit(images[:_TRAINED_ON], labels[:_TRAINED_ON])
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in (("few", slice(-_FEW, None)), ("all", slice(None))):
            path, started = Path(folder, f"{name}.html"), time.perf_counter()
            jtemb.plot(model, images[rows], labels[rows]).save(path)
            results[name] = {
                "items": len(labels[rows]),
                "write_seconds": round(time.perf_counter() - started, 1),
                "megabytes": round(path.stat().st_size / 1e6, 1),
                **_in_browser(path),
            }
    return results


def photograph(report: Any, target: Path) -> None:
    """A picture of the page as it opens, if Chromium is there to draw it."""
    if not (program := shutil.which("chromium")):
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        tab = browser.new_page(viewport={"width": 1280, "height": 860})
        tab.set_content(report.html)
        tab.wait_for_selector("body.ready")
        tab.select_option("#order", "as read")
        tab.screenshot(path=target)
