"""Past the papers: the "best" presets on each test set.

Cells are cifar10, cifar10-1 (1% of the labels), cifar10-2d and stl10, each also with -mirror;
mnist; with half the atoms, cifar10-half, cifar10-svm and codes-*; and mnist-2d, on the paper's
features. large-images measures time and memory. The ITQ cells need `jtemb[peers]`.
"""

import time
from collections.abc import Callable
from functools import cache

import jax
from sklearn.pipeline import Pipeline

from experiments import codes
from experiments.harness.cells import cell
from experiments.harness.experiment import Experiment
from experiments.harness.features import featured, paper_features
from experiments.harness.presets import flattened, preset_features, sized_preset
from experiments.harness.protocol import paper_embedding, svm_cell
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split
from experiments.stl10 import folds, load_stl10
from jtemb import core

_SHARES = {"full": 0.01, "quick": 0.1, "tiny": 0.25}
_SIDES = (32, 224, 448, 896)


def _features(run: Run, data: str, model: Pipeline) -> Callable[[], Split]:
    return cache(lambda: preset_features(run, run.dataset(data), model))


def _best(run: Run, preset: str) -> None:
    model, suffix = sized_preset(run, preset), preset.removeprefix("best")
    line, features = model["embedding"], _features(run, "cifar10", model)
    if run.wants(name := f"cifar10{suffix}"):
        cell(run, name, line, [features()])
    if run.wants(name := f"cifar10-1{suffix}"):
        cell(run, name, line, features().shares(_SHARES[run.args.preset], run.size.seeds))
    if run.wants(name := f"cifar10-2d{suffix}"):
        cell(run, name, flattened(line), [features()])
    if run.wants(name := f"stl10{suffix}"):
        whole = preset_features(run, data := load_stl10(run), model)
        cell(run, name, line, [whole.subset(rows) for rows in folds(run, data)])
    if preset == "best" and run.wants("mnist"):
        cell(run, "mnist", line, [_features(run, "mnist", model)()])


def _large_images(run: Run, n_atoms: int) -> None:
    images = run.dataset("cifar10").train_images[:512] / 255
    learned = cache(lambda: core.learn_layered_features(jax.random.key(0), images, n_atoms=n_atoms))

    def measure(number: int) -> Record:
        side = _SIDES[number]
        image = jax.image.resize(images[:1], (1, side, side, images.shape[-1]), "cubic")
        compiled = jax.jit(core.extract).lower(learned(), image).compile()
        compiled(learned(), image).block_until_ready()
        started = time.perf_counter()
        compiled(learned(), image).block_until_ready()
        seconds = round(time.perf_counter() - started, 3)
        working = compiled.memory_analysis().temp_size_in_bytes / 2**20  # type: ignore[union-attr]
        whole = 8 * side**2 * len(learned().layers[0].atoms) / 2**20
        sizes = {"working_mib": round(working, 1), "whole_map_mib": round(whole, 1)}
        return {"side": side, "seconds_an_image": seconds, **sizes}

    run.repeated("large-images", {"atoms": n_atoms}, measure, 1 if run.tiny else len(_SIDES))


def cells(run: Run) -> None:
    half = sized_preset(run, "best")
    half.set_params(features__n_atoms=half["features"].n_atoms // 2)
    features = _features(run, "cifar10", half)
    if run.wants("cifar10-half"):
        cell(run, "cifar10-half", half["embedding"], [features()])
    if run.wants("cifar10-svm"):
        svm_cell(run, "cifar10-svm", [features()])
    codes.run_cells(run, half["embedding"], features)
    for preset in ("best", "best-mirror"):
        _best(run, preset)
    if run.wants("mnist-2d"):
        paper = featured(run, Split.of(run.dataset("mnist")), paper_features(run))
        cell(run, "mnist-2d", flattened(paper_embedding(run, "mcml", "pooled")), [paper])
    if run.wants("large-images"):
        _large_images(run, half["features"].n_atoms)


main = Experiment("beyond", __doc__, cells)

if __name__ == "__main__":
    main()
