"""The encoder, the dictionary and k-NN."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from experiments.benchmarks.timing import side_by_side, square_product, stage_record
from experiments.harness.run import Record, Run
from jtemb.classify import nearest_neighbors
from jtemb.core.hardware import in_bfloat16, on_cpu
from jtemb.core.numerics import matmul
from jtemb.core.patches.layer import Layer, paper_layer
from jtemb.core.patches.pooling import axis_weights
from jtemb.core.patches.sampling import normalize_contrast, sample_patches, unfold
from jtemb.features import Encoding, encode, fit_whitening, learn_dictionary, whiten
from jtemb.run.patches import encode_stack, fit_stack

_KEY_SEED = 0


@jax.jit
def plain_encode(images: Array, layer: Layer) -> Array:
    """The paper's steps one after another, 16 images at a time, with nothing folded."""
    settings = layer.settings
    along = axis_weights(images.shape[1] - settings.patch_size + 1, 4, settings.grid)

    def one(image: Array) -> Array:
        patches = whiten(normalize_contrast(unfold(image, settings.patch_size)), layer.whitening)
        codes = jnp.maximum(jnp.tanh(patches @ layer.atoms.T) - settings.coder.threshold, 0)
        sigma = codes.std(axis=1, keepdims=True)
        codes = (codes - codes.mean(axis=1, keepdims=True)) / jnp.maximum(sigma, sigma.mean())
        return jnp.ravel(np.kron(along, along) @ codes)

    return lax.map(one, images, batch_size=16 if on_cpu() else 250)


@partial(jax.jit, static_argnames="patch_size")
def products_alone(images: Array, atoms: Array, patch_size: int) -> Array:
    return lax.map(lambda image: matmul(unfold(image, patch_size), atoms.T)[0], images)


def encoding(run: Run) -> Record:
    images = run.dataset("cifar10").train_images[: 128 if on_cpu() else 20_000]
    settings, size = Encoding(run.size.patch_size), run.size
    recipe = (paper_layer(size.atoms, size.patch_size, dictionary="random", n_patches=20_000),)
    stack = fit_stack(jax.random.key(_KEY_SEED), [images], (0, 255), recipe)
    (book,) = stack.layers
    scaled, (product, product_flops) = jnp.asarray(images / np.float32(255)), square_product()
    timings = side_by_side(
        5,
        product=product,
        jtemb=lambda: encode_stack(images, stack),
        bfloat16=lambda: encode_stack(images, stack, precision="bfloat16"),
        products_alone=lambda: products_alone(scaled, book.atoms, size.patch_size),
        convolution=lambda: encode(scaled, book.whitening, book.atoms, settings),
        plain=lambda: plain_encode(scaled, book),
    )
    flops = 2.0 * len(images) * (images.shape[1] - size.patch_size + 1) ** 2 * book.atoms.size
    exact, rounded = (timings[name].value for name in ("jtemb", "bfloat16"))
    facts = {
        "auto_is_bfloat16": in_bfloat16("auto"),
        "bfloat16_error": round(float(np.linalg.norm(rounded - exact) / np.linalg.norm(exact)), 5),
    }
    return stage_record(
        timings, flops, product_flops, images=len(images), atoms=size.atoms, **facts
    )


def dictionary(run: Run) -> Record:
    size, key, n_rounds = run.size, jax.random.key(_KEY_SEED), 5
    n_patches = min(size.patches, 40_000) if on_cpu() else size.patches
    sampled = sample_patches(key, [run.dataset("cifar10").train_images], n_patches, size.patch_size)
    normalized = normalize_contrast(sampled / np.float32(255))
    patches = np.asarray(whiten(normalized, fit_whitening(normalized)))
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
    sizes = {"patches": n_patches, "atoms": size.atoms, "rounds": n_rounds}
    return stage_record(timings, flops, product_flops, **sizes)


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
