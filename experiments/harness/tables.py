"""The cells of the 2012 paper's tables: a dictionary, an objective and a share of the labels."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from experiments.harness import figures
from experiments.harness.cells import cell
from experiments.harness.features import dictionary, dictionary_images, featured, paper_features
from experiments.harness.protocol import choose_and_refit, paper_embedding, schedule_for, svm_cell
from experiments.harness.run import Run
from experiments.harness.splits import Split
from jtemb.data import Dataset

OBJECTIVES = ("mcml", "cmm")
LABEL_SHARES = (100, 10, 5, 1)

FeaturesOf = Callable[[str], Split]


def dictionaries(
    run: Run, own: Callable[[], Dataset], other: Callable[[], Dataset] | None = None
) -> FeaturesOf:
    """Features by their dictionary's name: P, RP, or D, which adds `other`'s images."""

    @cache
    def features_of(name: str) -> Split:
        sources = dictionary_images(data := own())
        if name == "D" and other is not None:
            sources = dict(sorted({**sources, **dictionary_images(other())}.items()))
        # The paper normalises the contrast of colour images only.
        contrast = data.train_images.shape[-1] > 1
        patches = paper_features(
            run, dictionary="random" if name == "RP" else "omp", contrast=contrast
        )
        if name == "P":
            figures.atoms(run, dictionary(run, patches, sources)[0], data.name)
        return featured(run, Split.of(data), patches, sources)

    return features_of


def embedding_cell(
    run: Run,
    name: str,
    splits: Sequence[Split],
    objective: str,
    *,
    early_stopping: bool,
    schedule: str | None = None,
    **changes: Any,
) -> np.ndarray:
    """Run the protocol on each split, and record the cell. Returns the first's test points."""
    schedule = schedule or schedule_for(run, splits[0].n_labelled, early_stopping)
    model = paper_embedding(run, objective, schedule).set_params(**changes)
    protocol = partial(choose_and_refit, early_stopping=early_stopping, k=run.size.neighbors)
    return cell(run, name, model, splits, protocol)[1]


def label_share_table(
    run: Run,
    features_of: FeaturesOf,
    names: Sequence[str],
    *,
    early_stopping_on_subsets: bool,
    pictured: str,
    svm_folds: int | None = None,
) -> None:
    """Table 1 or 5 with its SVM, and if it is asked for, the t-SNE map of the `pictured` cell."""
    # The docs show that map, so to publish them is to ask for it.
    draws_tsne = run.args.tsne or (run.args.publish and run.args.preset == "full")
    if run.args.tsne and run.names is None and not run.wants(pictured):
        print(f"{run.name}: --tsne draws {pictured} alone, which --only leaves out.")
    for letters in names:
        for share in LABEL_SHARES:
            for objective in OBJECTIVES:
                if not run.wants(name := f"{letters}-{objective}-{share}"):
                    continue
                splits = features_of(letters).shares(share / 100, run.size.seeds)
                early = early_stopping_on_subsets and share < 100
                points = embedding_cell(run, name, splits, objective, early_stopping=early)
                if name == pictured and draws_tsne:
                    title = f"t-{objective.upper()}, {share}% of the labels"
                    figures.tsne(run, splits[0], points, title)
        if letters == "P" and run.wants("P-svm"):
            svm_cell(run, "P-svm", [features_of(letters)], svm_folds)
    figures.training_curves(run)
