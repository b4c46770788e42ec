"""Check the device that JAX finds, with no download: its results, its gradients and its speed.

Cells: the benchmarks' pipeline, encoding, dictionary, minibatch-* and knn, on made-up images of
CIFAR-10's shape; and agreement, which compares each stage with the CPU and each objective's
gradient with central differences. The exit status is 1 if one is outside its tolerance. A CPU gets
the --quick size. Records go to experiments/results/device_check, and fill docs/performance.md.
"""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

import jax
import numpy as np

from experiments.benchmarks.cells import IN_THIS_PROCESS, describe_device, run_cells
from experiments.harness.provenance import provenance
from experiments.harness.run import Run, parser, start
from experiments.report import update_docs
from jtemb import NeighborClassifier, PatchFeatures, TEmbedding, core
from jtemb.data import Dataset
from jtemb.objectives import OBJECTIVES

CELLS = ["pipeline", *(cell for cell in IN_THIS_PROCESS if cell != "page"), "agreement"]
TOLERANCES = {"bfloat16 features": 3e-2, "repeated dictionary": 0, "repeated fit": 0, "fit": 2e-2}
_TOLERANCE = 2e-3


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


def agreement(data: Dataset) -> dict[str, float]:
    """Relative errors: of the device against the CPU, and against a repeat of itself."""
    images, y, cpu = data.train_images[:600], data.train_labels[:600], jax.devices("cpu")[0]
    patches = PatchFeatures(64, patch_size=4, n_rounds=3, verbose=False, random_state=0)
    atoms, x = patches.fit(images).atoms_, patches.fit_transform(images)
    line = TEmbedding(8, batch_size=300, max_epochs=2, verbose=False, random_state=0)
    z, again = line.fit_transform(x, y), line.fit_transform(x, y)

    def stages() -> dict[str, np.ndarray]:
        return {
            "features": patches.transform(images),
            "whitening": np.asarray(core.fit_whitening(x).matrix),
            "neighbours": NeighborClassifier(5).fit(z, y).kneighbors()[0],
            "fit": np.array(line.fit(x, y).history_[0]["loss"]),
        }

    here = stages()
    with jax.default_device(cpu):
        errors = {name: _gap(here[name], expected) for name, expected in stages().items()}
    errors["repeated dictionary"], errors["repeated fit"] = (
        _gap(patches.atoms_, atoms),
        _gap(again, z),
    )
    errors["bfloat16 features"] = _gap(
        patches.set_params(precision="bfloat16").transform(images), x
    )

    points = np.random.default_rng(0).normal(size=z.shape)
    for name, objective in OBJECTIVES.items():
        gradient = np.asarray(
            jax.jit(jax.grad(objective))(points.astype(np.float32), y, 7.0), float
        )
        move = 1e-4 * gradient / np.linalg.norm(gradient)
        # A TPU has no float64, so the differences are the CPU's.
        with jax.default_device(cpu), jax.enable_x64():
            rise = float(objective(points + move, y, 7.0) - objective(points - move, y, 7.0))
        errors[f"{name} gradient"] = _gap(np.vdot(gradient, move), np.array(rise / 2))
    return errors


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser(__doc__)
    flags.set_defaults(only=CELLS)
    args = flags.parse_args(argv)
    if args.preset == "full" and describe_device()["platform"] == "cpu":
        print("JAX finds no accelerator, so this checks the CPU at a small size.", file=sys.stderr)
        args.preset = "quick"
    failed = {}
    with start("device_check", args) as started:
        run = _OnMadeUpImages(**vars(started))
        run_cells(run)
        if run.wants("agreement"):
            errors = agreement(run.dataset("cifar10"))
            failed = {k: v for k, v in errors.items() if not v <= TOLERANCES.get(k, _TOLERANCE)}
            record = {"result": {"errors": errors, "failed": list(failed)}, **provenance()}
            summary = ", ".join(f"{name} {error:.0e}" for name, error in errors.items())
            run.record(f"{jax.default_backend()}-agreement", asdict(run.size), [record], summary)
    if failed:
        raise SystemExit(f"Outside the tolerance: {failed}")
    if args.preset == "full" and args.output is None:
        update_docs()


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    main()
