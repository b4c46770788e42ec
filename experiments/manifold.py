"""The sparse manifold transform (Chen et al., arXiv 2209.15261), beside our patch features.

Each whitened patch is coded by one atom. One eigenproblem places the atoms so that those of one
image lie together, and an image is the pooled places of its patches. No label is used, and no
gradient. Cells are smt and patches: k-NN on CIFAR-10, among the images and their mirror images.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.utils.extmath import randomized_svd

from experiments.harness.experiment import Experiment
from experiments.harness.run import Record, Run
from jtemb import LayeredFeatures, PatchFeatures, TEmbedding, classify, core

_COUNTED_IMAGES, _AT_ONCE, _NEIGHBORS, _PRINCIPAL = 20_000, 10_000, 15, 1024
_DIRECTIONS, _GRID = slice(16, 272), 6
Encoder = Callable[[np.ndarray], np.ndarray]


@core.pytree
class Places(core.Coder):
    """A patch's best atom, with its sign, picks a row of `table`. With no table, it is marked."""

    table: Array | None = None

    def n_codes(self, n_atoms: int) -> int:
        return 2 * n_atoms if self.table is None else self.table.shape[1]

    def __call__(self, patches: Array, atoms: Array) -> Array:
        best = core.best_atoms(patches, atoms)
        signed = 2 * best + (jnp.sum(patches * atoms[best], axis=1) > 0)
        return jax.nn.one_hot(signed, 2 * len(atoms)) if self.table is None else self.table[signed]


def unit(x: np.ndarray) -> np.ndarray:
    return np.asarray(x / np.linalg.norm(x, axis=-1, keepdims=True).clip(1e-12))


def slow_directions(shares: np.ndarray, count: int) -> np.ndarray:
    """The atoms' places that vary least within an image, for a variance of 1 over all patches.

    `shares` holds each atom's share h of each image's patches. With V = diag(mean h), the variance
    within images is V - mean(h hᵀ). So these are the top eigenvectors of mean(h hᵀ) against V.
    """
    scale = (shares.mean(axis=0) + 1e-7) ** -0.5
    directions = randomized_svd(shares * scale, count, n_oversamples=count, random_state=0)[2]
    return np.asarray(scale[:, None] * directions.T)


def fit_manifold(run: Run, images: np.ndarray, seed: int) -> Encoder:
    n_atoms = {"full": 4096, "quick": 512, "tiny": 32}[run.args.preset]
    patch_size, grid = (3, 3) if run.tiny else (6, _GRID)
    stage = PatchFeatures(n_atoms, patch_size=patch_size, contrast_step=False, n_rounds=10)
    stage.set_params(coder=Places(), pool_size=1, pool_grid=1, random_state=seed)
    shares = stage.fit_dictionary(images).codes(images[:_COUNTED_IMAGES])
    places = slow_directions(shares, min(_DIRECTIONS.stop, n_atoms))[:, _DIRECTIONS]
    stage.set_params(coder=Places(table=jnp.asarray(unit(places))), pool_size=None, pool_grid=grid)

    def encode(images: np.ndarray) -> np.ndarray:
        cells = stage.codes(images).reshape(len(images), grid**2, -1)
        return unit(cells).reshape(len(images), -1)

    return encode


def fit_patches(run: Run, images: np.ndarray, seed: int) -> Encoder:
    n_atoms = {"full": 1024, "quick": 256, "tiny": 16}[run.args.preset]
    return LayeredFeatures(n_atoms, random_state=seed).fit(images[:_AT_ONCE]).transform


def accuracy(fit: Callable[[Run, np.ndarray, int], Encoder], run: Run, seed: int) -> Record:
    """Both methods' features are cut to their principal components, and compared by cosine."""
    data = run.dataset("cifar10")
    known, labels = data.train_images, data.train_labels
    new, truth = data.test_images, data.test_labels
    if run.args.validation:
        n = len(known) * 4 // 5
        known, labels, new, truth = known[:n], labels[:n], known[n:], labels[n:]
    encode = fit(run, known, seed)
    first = encode(known[:_AT_ONCE])
    principal = TEmbedding(min(_PRINCIPAL, *first.shape), objective="pca", standardize=False)
    parts = [principal.set_params(random_state=seed).fit_transform(first)]
    rest = np.concatenate([known[_AT_ONCE:], known[:, :, ::-1], new])
    for start in range(0, len(rest), _AT_ONCE):
        parts.append(principal.transform(encode(rest[start : start + _AT_ONCE])))
    stored, queries = np.split(unit(np.vstack(parts)), [2 * len(known)])
    found = classify.knn_accuracies(queries, truth, stored, np.tile(labels, 2), [_NEIGHBORS])
    return {"accuracy": round(100 * found[_NEIGHBORS], 2), "images": len(known)}


def cells(run: Run) -> None:
    for cell, fit in (("smt", fit_manifold), ("patches", fit_patches)):
        if run.wants(cell):
            settings = {"size": run.args.preset, "validation": run.args.validation}
            run.repeated(cell, settings, partial(accuracy, fit, run), n=1)


_FLAGS = {
    "validation": {"action": "store_true", "help": "score the last fifth of the training set"}
}
main = Experiment("manifold", __doc__, cells, _FLAGS)

if __name__ == "__main__":
    main()
