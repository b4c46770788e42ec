"""Fine classes in real photographs: 196 models of car, on DINOv2's features.

Half of the models are learned. The cell known classifies those over five folds, tuned trains the
network's last blocks too, and unseen searches among the others. The folder cars in --data-dir holds
Cars196's training images, cut to their boxes, as cars_train/00001.jpg and so on, and their classes
from 1 in train_perfect_preds.txt.
"""

import time
from functools import partial

import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import normalize

import jtemb
from experiments.harness.cells import percent
from experiments.harness.experiment import Experiment
from experiments.harness.identity import data_digest
from experiments.harness.run import Record, Run
from experiments.harness.verdicts import paired_gap
from experiments.pretrained.accuracy import beside_peers
from experiments.pretrained.sets import BACKBONES, backbone_features, tuned_lda
from jtemb import core

SEARCHES = {
    "search": "`search`",
    "embedding": "The embedding alone, `keep=0`",
    "mixed": "80% features, `keep=0.8`",
    "whitened": "Whitening by tuned LDA's covariance, then cosine",
    "frozen": "The frozen features",
}
_SIDE = 256


def photographs(run: Run) -> tuple[np.ndarray, np.ndarray]:
    if not (paths := sorted((run.data_dir / "cars" / "cars_train").glob("*.jpg"))):
        raise SystemExit(f"{run.data_dir / 'cars'} is missing. See python -m experiments.cars -h.")
    labels = np.loadtxt(run.data_dir / "cars" / "train_perfect_preds.txt", int)
    run.uses_data("cars196", data_digest(labels, np.array([x.stat().st_size for x in paths])))
    return jtemb.read(paths, most_side=_SIDE, thumbnails=False).values, labels


def features(run: Run) -> tuple[np.ndarray, np.ndarray]:
    if run.tiny:
        data = run.dataset("digits")
        return data.train_images.reshape(len(data.train_labels), -1) / 16, data.train_labels + 1
    images, labels = photographs(run)
    return backbone_features(run, images, "dinov2")[0], labels


def _folds(y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(StratifiedKFold(5, shuffle=True, random_state=0).split(y, y))


def known(x: np.ndarray, y: np.ndarray, fold: int) -> Record:
    train, test = _folds(y)[fold]
    return beside_peers(x, y, train, test, seed=0)


def unseen(x: np.ndarray, y: np.ndarray, is_known: np.ndarray, seed: int) -> Record:
    model, new = jtemb.fit(x[is_known], y[is_known], vectors=True, seed=seed), x[~is_known]
    kept = {"search": None, "embedding": 0, "mixed": 0.8, "frozen": 1}
    vectors = {name: jtemb.embed(model, new, keep=keep).to_numpy() for name, keep in kept.items()}
    variances, axes = np.linalg.eigh(tuned_lda(x[is_known], y[is_known]).covariance_)
    centred = new - x[is_known].mean(axis=0)
    vectors["whitened"] = normalize(centred @ axes / np.sqrt(variances.clip(1e-9)))
    found = {name: core.retrieval(z, y[~is_known], ks=[1]) for name, z in vectors.items()}
    return {
        name: {
            "recall_at_1": percent(float(one.recall[0])),
            "map_at_r": percent(float(one.map_at_r)),
        }
        for name, one in found.items()
    }


def tuned(run: Run) -> Record:
    """`--tune 2` beside the frozen network, from the photographs, on the first of those folds."""
    images, y = photographs(run)
    rows = np.flatnonzero(y <= y.max() // 2)
    train, test = (rows[part] for part in _folds(y[rows])[0])
    started = time.process_time()
    model = jtemb.fit(images[train], y[train], backbone=BACKBONES["dinov2"], tune=2)
    seconds = round(time.process_time() - started)
    x = backbone_features(run, images, "dinov2")[0]
    frozen = jtemb.fit(x[train], y[train], vectors=True).predict(x[test]) == y[test]
    right = jtemb.assess(model, images[test])["label"].to_numpy() == y[test]
    return {
        "tuned": percent(right.mean()),
        "frozen": percent(frozen.mean()),
        "gap": paired_gap(right[None], frozen[None]).interval(1),
        "reported": percent(model[-1].report_["held_out"]["accuracy"]),
        "tuned_seconds": seconds,
    }


def cells(run: Run) -> None:
    if run.wants("tuned") and not run.tiny:
        run.repeated("tuned", {"size": run.args.preset}, lambda _: tuned(run), n=1)
    if not (wanted := [cell for cell in ("known", "unseen") if run.wants(cell)]):
        return
    x, y = features(run)
    is_known, settings = y <= y.max() // 2, {"size": run.args.preset}
    if "unseen" in wanted:
        run.repeated("unseen", settings, partial(unseen, x, y, is_known), n=1)
    if "known" in wanted:
        n_folds = 1 if run.tiny else 5
        run.repeated("known", settings, partial(known, x[is_known], y[is_known]), n=n_folds)


main = Experiment("cars", __doc__, cells)

if __name__ == "__main__":
    main()
