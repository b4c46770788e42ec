"""Tables 3 and 4 of the 2012 paper: the ten folds of STL-10.

Cells are named DICTIONARY-OBJECTIVE, such as P-cmm or RP-mcml, and P-svm. P-mcml-unstopped is
t-MCML without early stopping. The dictionary sees the unlabelled images if the data holds them, and
else the training images. D also needs CIFAR-10.
"""

from collections.abc import Sequence

import numpy as np

from experiments.harness import figures
from experiments.harness.cells import OBJECTIVES, dictionaries, embedding_cell, svm_cell
from experiments.harness.features import resized
from experiments.harness.protocol import stratified
from experiments.harness.run import Run, parser, start
from jtemb.data import Dataset

_QUICK_SIDE = 32


def load_stl10(run: Run, side: int | None = None) -> Dataset:
    data = run.dataset("stl10")
    side = side or (_QUICK_SIDE if run.args.preset == "quick" else None)
    return resized(data, side) if side else data


def folds(run: Run, data: Dataset) -> list[np.ndarray]:
    """The published folds; at a reduced size, stratified fifths of the images at hand."""
    if run.size.train_images is not None:
        return [stratified(data.train_labels, 0.2, seed)[0] for seed in range(run.size.seeds)]
    if data.folds is None:
        raise ValueError("stl10.npz has no `folds` array; use the original archive, or add one.")
    return [np.sort(fold) for fold in data.folds]


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser(__doc__)
    flags.add_argument("--side", type=int, help="resample the 96x96 images to this side")
    args = flags.parse_args(argv)
    with start("stl10", args, side=args.side) as run:
        data = load_stl10(run, args.side)
        row_sets = folds(run, data)
        features_of = dictionaries(run, data, lambda: run.dataset("cifar10"))
        for name in ("P", "RP", "D"):
            for objective in OBJECTIVES:
                if run.wants(cell := f"{name}-{objective}"):
                    features = features_of(name)
                    embedding_cell(run, cell, features, objective, row_sets, early_stopping=True)
            if name == "P" and run.wants("P-svm"):
                svm_cell(run, features_of(name), row_sets)
        if run.wants(cell := "P-mcml-unstopped"):
            features = features_of("P")
            embedding_cell(
                run, cell, features, "mcml", row_sets, early_stopping=False, schedule="pooled"
            )
        figures.training_curves(run)


if __name__ == "__main__":
    main()
