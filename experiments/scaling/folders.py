"""`jtemb.fit` on a large folder: random crops of the cars' photographs, each under its model."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import jtemb
from experiments.harness.provenance import peak_bytes
from experiments.harness.run import Record, Run

CHEAP = {"image_size": 32, "layers": 1, "atoms": 64, "patch_size": 6, "pool_grid": 2}
_SIZE, _LEAST_SHARE = (192, 128), 0.7


def _photographs(run: Run) -> tuple[list[Path | Image.Image], np.ndarray]:
    if run.tiny:
        data = run.dataset("digits")
        pixels = (15 * data.train_images[..., 0]).astype(np.uint8)
        return [Image.fromarray(image) for image in pixels], data.train_labels
    labels = np.loadtxt(run.data_dir / "cars" / "train_perfect_preds.txt", int)
    return [*sorted((run.data_dir / "cars" / "cars_train").glob("*.jpg"))], labels


def crops(run: Run, count: int) -> Path:
    """The folder, which is made once. A crop's name begins with its photograph's number."""
    folder = run.cache.root / "crops" / f"{run.args.preset}-{count}"
    if (done := folder / ".done").exists():
        return folder
    (photographs, labels), rng = _photographs(run), np.random.default_rng(0)
    for number, source in enumerate(photographs[:count]):
        image = (Image.open(source) if isinstance(source, Path) else source).convert("RGB")
        image.thumbnail((2 * _SIZE[0], 2 * _SIZE[0]))
        (folder / str(labels[number])).mkdir(parents=True, exist_ok=True)
        for turn in range(number, count, len(photographs)):
            sides = rng.uniform(_LEAST_SHARE, 1, 2) * image.size
            left, top = rng.random(2) * (image.size - sides)
            box = left, top, left + sides[0], top + sides[1]
            crop = image.resize((12, 12) if run.tiny else _SIZE, Image.Resampling.BILINEAR, box)
            crop.save(folder / str(labels[number]) / f"{number}_{turn}.jpg")
    done.touch()
    return folder


def fit_folder(folder: Path, flags: dict[str, object]) -> Record:
    """In a process of its own, with an empty cache of features. Saving the model counts."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"JTEMB_CACHE_DIR": scratch, "JTEMB_FEATURE_CACHE_GIB": ""}
        fit, started = jtemb.fit, time.perf_counter()
        model = fit(folder, group=r"(\d+)_", **flags)
        jtemb.save(model, path := Path(scratch, "model"))
        report = model[-1].report_
        return {
            "images": report["items"],
            "seconds": round(time.perf_counter() - started),
            "gib": round(peak_bytes() / 2**30, 2),
            "features": model[-1].items_["features"].shape[1],
            "picked": report["picked"],
            "accuracy": round(100 * report["held_out"]["accuracy"], 1),
            "file_gib": round(path.stat().st_size / 2**30, 2),
            "cache_gib": round(int(jtemb.cache()["bytes"]) / 2**30, 2),
        }
