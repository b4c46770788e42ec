"""Check the device that JAX finds: its results, its gradients and its speed.

The cells agreement-* fit a small form of each preset, and compare what the device makes of it with
what the CPU does. The exit status is 1 if one is outside its tolerance. The others are the
benchmarks', on made-up images of CIFAR-10's shape. A CPU gets the --quick size.
Nothing is downloaded: without the backbone's files, its cell is left out.
"""

import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from sklearn.base import clone

from experiments.benchmarks.cells import describe_device, run_cells
from experiments.harness.experiment import SIZE_FLAGS, Experiment, launch
from experiments.harness.provenance import timed
from experiments.harness.run import Record, Run
from jtemb import NeighborClassifier, core, preset
from jtemb.data import Dataset
from jtemb.objectives import OBJECTIVES

TIMED = ("pipeline-paper", "pipeline-best", "pipeline-conv", "encoding", "dictionary", "knn")
SMALL: dict[str, dict[str, Any]] = {
    "paper": {"features__n_atoms": 64, "features__patch_size": 4, "features__n_rounds": 3},
    "best": {"features__n_atoms": 16},
    "conv": {"embedding__map": core.conv(8, widths=(8, 16))},
    "pretrained": {"features__model": "timm/resnet18.a1_in1k"},
}
# The default precision is bfloat16 on an accelerator, and a fit magnifies any rounding.
TOLERANCES = {"default points": 0.05, "first loss": 0.05, "repeated fit": 0.05, "accuracy": 0.1}
_TOLERANCE = 2e-3
_N_DIRECTIONS = 16


@cache
def made_up(n_train: int, n_test: int, side: int) -> Dataset:
    """Ten blocky pictures under noise, in random order."""
    rng = np.random.default_rng(0)
    pictures = np.kron(rng.integers(64, size=(10, 4, 4, 3)), np.ones((1, side // 4, side // 4, 1)))
    parts = []
    for n in (n_train, n_test):
        labels = rng.permutation(n).astype(np.int32) % 10
        noise = rng.integers(192, size=(n, side, side, 3), dtype=np.uint8)
        parts += [noise + pictures.astype(np.uint8)[labels], labels]
    return Dataset("made-up", tuple("0123456789"), *parts)


class _OnMadeUpImages(Run):
    def dataset(self, name: str, side: int | None = None) -> Dataset:
        sizes = (self.size.train_images or 50_000, self.size.test_images or 10_000)
        return made_up(*sizes, 8 if self.tiny else 32)


def _gap(found: Any, expected: Any) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def on_reference(compute: Any) -> Any:
    with jax.default_device(jax.devices("cpu")[0]):
        return compute()


def agreement(data: Dataset, name: str) -> dict[str, float]:
    """Relative errors: of the device against the CPU, and against a repeat of itself."""
    n = 60 if name == "pretrained" else 600
    images, y = data.train_images[:n], data.train_labels[:n]
    model = preset(name, random_state=0).set_params(**SMALL[name], embedding__max_epochs=3)
    exact = {f"{'embedding' if name == 'conv' else 'features'}__precision": "highest"}
    points = model.fit(images, y)[:-1].transform(images)
    again, reference = (
        clone(model).fit(images, y),
        on_reference(lambda: clone(model).fit(images, y)),
    )
    expected = on_reference(lambda: model.set_params(**exact)[:-1].transform(images))
    vote = NeighborClassifier(5).fit(
        np.tile(points, (4, 1)) + np.linspace(0, 4, 4 * len(y))[:, None], np.tile(y, 4)
    )
    losses = [np.array(x[1].history_[0]["loss"]) for x in (model, reference)]
    return {
        "exact points": _gap(model[:-1].transform(images), expected),
        "default points": _gap(points, expected),
        "repeated fit": _gap(again[:-1].transform(images), points),
        "first loss": _gap(*losses),
        "accuracy": abs(model.score(images, y) - on_reference(lambda: reference.score(images, y))),
        "neighbours": _gap(vote.kneighbors()[0], on_reference(vote.kneighbors)[0]),
    }


def gradient_errors() -> dict[str, float]:
    """The device's gradients against the CPU's central differences: a TPU has no float64.

    The directions are random, so that an error in any part of a gradient shows.
    """
    rng, y, errors = np.random.default_rng(0), np.arange(600) % 10, {}
    points, moves = rng.normal(size=(600, 8)), 1e-5 * rng.normal(size=(_N_DIRECTIONS, 600, 8))
    for name, objective in OBJECTIVES.items():
        gradient = np.asarray(jax.jit(jax.grad(objective))(points.astype("f"), y, 7.0), float)
        with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64():
            ahead, behind = (
                np.array([objective(points + side * move, y, 7.0) for move in moves])
                for side in (1, -1)
            )
        errors[name] = _gap(np.tensordot(moves, gradient), (ahead - behind) / 2)
    return errors


def _has_backbone() -> bool:
    if find_spec("huggingface_hub") and find_spec("safetensors"):
        from huggingface_hub import try_to_load_from_cache

        return bool(
            try_to_load_from_cache(SMALL["pretrained"]["features__model"], "model.safetensors")
        )
    return False


def cells(given: Run) -> None:
    run = _OnMadeUpImages(**vars(given))
    failed: Record = {}
    run_cells(run, TIMED)
    for name in (x for x in (*SMALL, "gradients") if run.wants(f"agreement-{x}")):
        if name == "pretrained" and not _has_backbone():
            print("agreement-pretrained: not run, since ResNet-18's files are not cached.")
            continue
        compute: Any = (
            gradient_errors if name not in SMALL else partial(agreement, run.dataset(""), name)
        )
        record: Record = timed(compute)
        run.record(f"{jax.default_backend()}-agreement-{name}", {}, [record])
        errors = record["result"].items()
        failed |= {f"{name}: {k}": x for k, x in errors if not x <= TOLERANCES.get(k, _TOLERANCE)}
    if failed:
        raise SystemExit(f"Outside the tolerance: {failed}")


def main(argv: Sequence[str] | None = None) -> None:
    experiment = Experiment("device_check", __doc__, cells, SIZE_FLAGS)
    args = experiment.parse(argv)
    if args.preset == "full" and not args.list and describe_device()["platform"] == "cpu":
        print("JAX finds no accelerator, so this checks the CPU at a small size.", file=sys.stderr)
        args.preset, args.publish = "quick", False
    launch(args, [(experiment, args)])


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    main()
