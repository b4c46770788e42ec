"""Networks for images: one that learns with no labels, and one that meets new characters."""

import time
from typing import Any

import numpy as np
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

import jtemb
from experiments.conv.objectives import halved
from experiments.conv.presets import training_petaflop
from experiments.harness.cells import percent
from experiments.harness.presets import sized_preset
from experiments.harness.run import Record, Run
from jtemb import core

_WAYS, _EPISODES, _SIDE = 20, 5000, 28
_N_DRAWN = 10_000


def _drawn(data: Any, known: np.ndarray, new: np.ndarray, seed: int) -> Record:
    """The 15-NN accuracy of test images among training ones: as given, and on their 2-D map."""
    flat = jtemb.preset("map", random_state=seed).fit(known)

    def accuracy(known: np.ndarray, new: np.ndarray) -> float:
        vote = KNeighborsClassifier(15).fit(known, data.train_labels[: len(known)])
        return percent(vote.score(new, data.test_labels))

    return {
        "accuracy": accuracy(known, new),
        "accuracy_2d": accuracy(*map(flat.transform, (known, new))),
    }


def views(run: Run, seed: int) -> Record:
    data, full = run.dataset("cifar10"), run.args.preset == "full"
    train, test = map(halved, (data.train_images, data.test_images))
    network = core.conv(128, widths=(32, 64, 128) if full else (8,), symmetry="mirror", shift=0)
    model = jtemb.TEmbedding(map=network, target="views", learn_alpha=False, random_state=seed)
    model.set_params(max_epochs=24 if full else 1, batch_size=256)
    started = time.process_time()
    model.set_params(checkpoint_dir=run.cache.checkpoints).fit(train)
    cost = {
        "fit_cpu_seconds": round(time.process_time() - started, 1),
        "petaflop": round(training_petaflop(model, 2 * len(train)), 4),
    }
    known, new = map(model.transform, (train[:_N_DRAWN], test))
    return cost | _drawn(data, known, new, seed)


def patch_map(run: Run, seed: int) -> Record:
    data, started = run.dataset("cifar10"), time.process_time()
    features = jtemb.LayeredFeatures(8 if run.tiny else 256, pool_grid=2, random_state=seed)
    known = features.fit_transform(data.train_images[:_N_DRAWN])
    cost = {"fit_cpu_seconds": round(time.process_time() - started, 1)}
    return cost | _drawn(data, known, features.transform(data.test_images), seed)


def one_shot(points: np.ndarray, labels: np.ndarray, alphabets: np.ndarray | None) -> float:
    """One drawing of each of 20 characters is matched to another. They share any `alphabets`."""
    rng, right = np.random.default_rng(0), []
    drawings = [np.flatnonzero(labels == character) for character in np.unique(labels)]
    homes = np.array([0 if alphabets is None else alphabets[own[0]] for own in drawings])
    for home in rng.choice(np.unique(homes), _EPISODES):
        chosen = rng.permutation(np.flatnonzero(homes == home))[:_WAYS]
        pair = rng.permutation(min(len(drawings[x]) for x in chosen))[:2]
        shown, asked = points[np.array([drawings[x][pair] for x in chosen]).T]
        nearest = np.linalg.norm(asked[:, None] - shown, axis=2).argmin(axis=1)
        right.append(np.mean(nearest == np.arange(len(chosen))))
    return percent(np.mean(right))


def _omniglot(run: Run, part: str) -> list[np.ndarray]:
    if run.tiny:
        data = run.dataset("digits")
        return [data.train_images, data.train_labels, data.train_labels % 2]
    if not (path := run.data_dir / "omniglot.npz").exists():
        raise SystemExit(f"{path} is missing. See --help.")
    with np.load(path) as stored:
        images, *rest = (stored[f"{part}_{x}"] for x in ("images", "labels", "alphabets"))
    small = [
        Image.fromarray(x.squeeze()).resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)
        for x in images
    ]
    return [np.array(small), *rest]


def omniglot(run: Run, seed: int) -> Record:
    (images, labels, _), started = _omniglot(run, "train"), time.process_time()
    model = sized_preset(run, "conv", "none")["embedding"]
    # Turned drawings are new characters, and a heavy tail costs accuracy on new classes.
    network = core.conv(**model.map.made_by[1] | {"reorient": True})
    model.set_params(map=network, alpha=1000, normalization="row", random_state=seed)
    model.set_params(checkpoint_dir=run.cache.checkpoints).fit(images, labels)
    seconds = round(time.process_time() - started, 1)
    images, labels, alphabets = _omniglot(run, "test")
    points = model.transform(images)
    scores = {
        "across": one_shot(points, labels, None),
        "within": one_shot(points, labels, alphabets),
    }
    return scores | {"epochs": len(model.history_), "fit_cpu_seconds": seconds}
