"""Tables 3 and 4 of the 2012 paper: the ten folds of STL-10.

Cells are named DICTIONARY-OBJECTIVE, such as P-cmm or RP-mcml, and P-svm. The dictionary sees the
unlabelled images if the data holds them, and else the training images. D also needs CIFAR-10.
P-OBJECTIVE-CHANGE departs from the protocol: "unstopped" has no early stopping, "accuracy" stops on
the k-NN accuracy, "pooled" has that schedule, and "pooled-unstopped" makes both changes.
"""

from functools import cache
from typing import Any

import numpy as np

from experiments.harness import figures
from experiments.harness.experiment import SIZE_FLAGS, Experiment, count
from experiments.harness.protocol import svm_cell
from experiments.harness.run import Run
from experiments.harness.splits import Split, stratified
from experiments.harness.tables import OBJECTIVES, dictionaries, embedding_cell
from jtemb.data import Dataset

SMALL_SIDE = 32
CHANGES: dict[str, dict[str, Any]] = {
    "unstopped": {"early_stopping": False, "schedule": "paper"},
    "accuracy": {"early_stopping": True, "stop_on": "accuracy"},
    "pooled": {"early_stopping": True, "schedule": "pooled"},
    "pooled-unstopped": {"early_stopping": False, "schedule": "pooled"},
}


def load_stl10(run: Run, side: int | None = None) -> Dataset:
    return run.dataset("stl10", side or (SMALL_SIDE if run.args.preset == "quick" else None))


def folds(run: Run, data: Dataset) -> list[np.ndarray]:
    """The published folds; at a reduced size, stratified fifths of the images at hand."""
    if run.size.train_images is not None:
        return [stratified(data.train_labels, 0.2, seed) for seed in range(run.size.seeds)]
    if data.folds is None:
        raise SystemExit("stl10.npz has no `folds` array; use the original archive, or add one.")
    return [np.sort(fold) for fold in data.folds]


def cells(run: Run) -> None:
    data = cache(lambda: load_stl10(run, run.args.side))
    features_of = dictionaries(run, data, lambda: run.dataset("cifar10"))

    def splits(letters: str) -> list[Split]:
        return [features_of(letters).subset(rows) for rows in folds(run, data())]

    for objective in OBJECTIVES:
        for letters in ("P", "RP", "D"):
            if run.wants(cell := f"{letters}-{objective}"):
                embedding_cell(run, cell, splits(letters), objective, early_stopping=True)
        for change, settings in CHANGES.items():
            if run.wants(cell := f"P-{objective}-{change}"):
                embedding_cell(run, cell, splits("P"), objective, **settings)
    if run.wants("P-svm"):
        svm_cell(run, "P-svm", splits("P"))
    figures.training_curves(run)


main = Experiment(
    "stl10", __doc__, cells, SIZE_FLAGS | {"side": count("resample the images to this side")}
)

if __name__ == "__main__":
    main()
