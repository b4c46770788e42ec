"""The "best" presets on each test set, and the choices made for them at full size."""

from collections.abc import Callable
from functools import cache

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from experiments.beyond import codes
from experiments.harness.cells import cell
from experiments.harness.features import featured, paper_features
from experiments.harness.presets import flattened, preset_features, sized_preset
from experiments.harness.protocol import paper_embedding, svm_cell
from experiments.harness.run import Run
from experiments.harness.splits import Split
from experiments.stl10 import folds, load_stl10

_SHARES = {"full": 0.01, "quick": 0.1, "tiny": 0.25}
# The penalties to try for each percentage of the labels that a validation part leaves.
BETAS = {
    1: (0.3, 0.1, 0.03, 0.01, 0.003),
    10: (0.03, 0.01, 0.003, 0.001),
    100: (0.003, 0.001, 0.0003),
}


def _held_out(features: Split) -> Split:
    return features.validation(None, len(features.y) // 5)


def _features(run: Run, data: str, model: Pipeline) -> Callable[[], Split]:
    return cache(lambda: preset_features(run, run.dataset(data), model))


def _best(run: Run, preset: str) -> None:
    model, suffix = sized_preset(run, preset), preset.removeprefix("best")
    line, features = model["embedding"], _features(run, "cifar10", model)
    if run.wants(name := f"choice-best{suffix}"):
        cell(run, name, line, [_held_out(features())])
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


def _with_half_the_atoms(run: Run) -> None:
    model = sized_preset(run, "best")
    model.set_params(features__n_atoms=model["features"].n_atoms // 2)
    line, features = model["embedding"], _features(run, "cifar10", model)
    for percent, betas in BETAS.items():
        for beta in betas:
            if run.wants(name := f"choice-beta-{percent}-{beta:g}"):
                share = max(percent / 100, _SHARES[run.args.preset])
                splits = _held_out(features()).shares(share, run.size.seeds if percent == 1 else 1)
                cell(run, name, clone(line).set_params(beta=beta), splits)
    if run.wants("choice-half"):
        cell(run, "choice-half", line, [_held_out(features())])
    if run.wants("cifar10-half"):
        cell(run, "cifar10-half", line, [features()])
    if run.wants("cifar10-svm"):
        svm_cell(run, "cifar10-svm", [features()])
    codes.run_cells(run, line, features, lambda: _held_out(features()))


def run_cells(run: Run) -> None:
    _with_half_the_atoms(run)
    for preset in ("best", "best-mirror"):
        _best(run, preset)
    if run.wants("mnist-2d"):
        features = featured(run, Split.of(run.dataset("mnist")), paper_features(run))
        cell(run, "mnist-2d", flattened(paper_embedding(run, "mcml", "pooled")), [features])
