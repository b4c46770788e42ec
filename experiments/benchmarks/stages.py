"""The encoder, the dictionary and k-NN; and what bfloat16 costs in accuracy."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from experiments.benchmarks.timing import side_by_side, square_product, stage_record
from experiments.harness.cells import percent
from experiments.harness.run import Record, Run
from jtemb import PatchFeatures, core, preset
from jtemb.classify import nearest_neighbors
from jtemb.features import learn_dictionary

# For each preset: the images to fit and to score, and what makes it small.
ROUNDED: dict[str, tuple[int, int, dict[str, Any]]] = {
    "best": (2000, 2000, {"features__n_atoms": 256}),
    "pretrained": (250, 250, {"features__model": "timm/resnet18.a1_in1k"}),
    "conv": (
        3000,
        3000,
        {"embedding__map": core.conv(50, widths=(16, 32)), "embedding__max_epochs": 3},
    ),
}


def encoding(run: Run, name: str) -> Record:
    images = run.dataset(name).train_images[: 256 if jax.default_backend() == "cpu" else 20_000]
    size, (product, product_flops) = run.size.patch_size, square_product()
    model = PatchFeatures(run.size.atoms, patch_size=size, dictionary="random", n_patches=20_000)
    model.fit(images[:64])
    timings = side_by_side(3, product=product, jtemb=lambda: model.transform(images))
    flops = 2.0 * len(images) * (images.shape[1] - size + 1) ** 2 * model.atoms_.size
    return stage_record(timings, flops, product_flops, images=len(images), atoms=run.size.atoms)


def dictionary(run: Run) -> Record:
    size, key, n_rounds = run.size, jax.random.key(0), 3
    n_patches = min(size.patches, 40_000) if jax.default_backend() == "cpu" else size.patches
    patches = np.random.default_rng(0).standard_normal((n_patches, 3 * size.patch_size**2), "f")
    # KMeans assigns once more after its last round, so one round fewer does the same products.
    kmeans = KMeans(size.atoms, init=patches[: size.atoms], n_init=1, max_iter=n_rounds - 1, tol=0)
    product, product_flops = square_product()
    timings = side_by_side(
        2,
        product=product,
        jtemb=lambda: learn_dictionary(key, patches, size.atoms, n_rounds=n_rounds),
        kmeans=lambda: kmeans.fit(patches).n_iter_,
    )
    flops = 2.0 * n_rounds * patches.size * size.atoms
    return stage_record(timings, flops, product_flops, patches=n_patches, rounds=n_rounds)


def rounded(run: Run, name: str) -> Record:
    """A small preset with one seed in each precision, scored on other training images."""
    (n, n_held, changes), result = ROUNDED[name], {}
    data = replace(run, size=replace(run.size, train_images=None)).dataset("cifar10")
    x, y, step = data.train_images, data.train_labels, "embedding" if name == "conv" else "features"
    for precision in ("highest", "bfloat16"):
        model = preset(name, random_state=0).set_params(
            **changes, **{f"{step}__precision": precision}
        )
        result[precision] = percent(model.fit(x[:n], y[:n]).score(x[-n_held:], y[-n_held:]))
    return result | {"trained": n, "scored": n_held}


def knn(run: Run) -> Record:
    n_stored, n_queries, k = run.size.train_images or 50_000, run.size.test_images or 10_000, 25
    rng = np.random.default_rng(0)
    centres = 2 * rng.standard_normal((10, 50), np.float32)
    stored, queries = (
        centres[rng.integers(10, size=n)] + rng.standard_normal((n, 50), np.float32)
        for n in (n_stored, n_queries)
    )
    product, product_flops = square_product()
    works: dict[str, Any] = {
        "product": product,
        "jtemb": lambda: nearest_neighbors(queries, stored, k),
        "scikit_learn": lambda: (
            NearestNeighbors(algorithm="brute").fit(stored).kneighbors(queries, k)
        ),
    }
    if find_spec("faiss"):
        import faiss

        index = faiss.IndexFlatL2(50)
        index.add(stored)
        works["faiss"] = lambda: index.search(queries, k)
    timings = side_by_side(3, **works)
    same = np.mean(timings["jtemb"].value[1] == timings["scikit_learn"].value[1])
    sizes = {
        "stored": n_stored,
        "queries": n_queries,
        "k": k,
        "same_neighbors": round(float(same), 5),
    }
    return stage_record(timings, 100.0 * n_stored * n_queries, product_flops, **sizes)
