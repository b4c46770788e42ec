"""The closing slide's extension: 1% of MNIST's labels, with and without terms over all the rows.

Every cell fine-tunes the same RBMs by dt-MCML to 30 dimensions, and classifies by 5-NN among the
labelled rows. Cells are none, tsne, autoencoder and both. The cells choice-* have the same number
of labels among fewer rows, are scored on the last 10,000 training images, and are what the terms'
defaults are chosen by.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from experiments.harness.cache import hash_arrays
from experiments.harness.cells import percent, summarize
from experiments.harness.protocol import describe, stratified
from experiments.harness.run import Record, Run, start
from experiments.slides import networks
from experiments.slides.cells import K, slides_parser
from experiments.slides.splits import Split, mnist, validation_split
from jtemb.classify import knn_accuracies
from jtemb.run.deep import DEFAULT_TERMS, UNLABELED_EPOCHS, Terms
from jtemb.run.schedules import adam_schedule

_DIMENSIONS = 30
_CHOICE_ROWS = 5000
_SHARES = {"full": 0.01, "quick": 0.05, "tiny": 0.25}
CELLS = {
    "none": Terms(),
    "both": DEFAULT_TERMS,
    "tsne": replace(DEFAULT_TERMS, autoencoder=0.0),
    "autoencoder": replace(DEFAULT_TERMS, tsne=0.0),
}
CHOICES = [Terms(), *(Terms(tsne, 1.0) for tsne in (1.0, 3.0, 10.0, 30.0)), Terms(10.0, 10.0)]


def choice_name(terms: Terms) -> str:
    return f"choice-tsne{terms.tsne:g}-autoencoder{terms.autoencoder:g}"


def terms_cell(run: Run, cell: str, split: Split, terms: Terms, n_labels: int, seeds: int) -> None:
    n_rows = len(split.train)
    schedule = adam_schedule(n_rows, UNLABELED_EPOCHS) if terms else adam_schedule(n_labels)
    settings = networks.sized(run, _DIMENSIONS, schedule, pretrain=True, terms=terms)
    described = {**split.described, "fit": describe(settings), "labels": n_labels, "k": K}

    def one_subset(seed: int) -> Record:
        labelled = stratified(split.train.labels, n_labels / n_rows, seed)[0]

        def compute() -> Record:
            # The seed draws the labels alone, so that every run starts from the same RBMs.
            network = networks.fitted(run, split, settings, 0, labelled)
            known, test = split.train.subset(labelled), split.test
            points = network.embed(test.rows), network.embed(known.rows)
            accuracy = knn_accuracies(points[0], test.labels, points[1], known.labels, [K])[K]
            return {"seed": seed, "accuracy": percent(accuracy), **network.facts}

        return run.measured({**described, "labelled": hash_arrays(np.asarray(labelled))}, compute)

    runs = [one_subset(seed) for seed in range(seeds)]
    run.record(cell, described, runs, summarize(runs))


def main(argv: Sequence[str] | None = None) -> None:
    with start("semi_supervised", slides_parser(__doc__).parse_args(argv)) as run:
        whole = mnist(run)
        n_labels = round(_SHARES[run.args.preset] * len(whole.train))
        reduced = validation_split(whole, _CHOICE_ROWS)
        for terms in CHOICES:
            if run.wants(cell := choice_name(terms)):
                terms_cell(run, cell, reduced, terms, n_labels, 1)
        for cell, terms in CELLS.items():
            if run.wants(cell):
                terms_cell(run, cell, whole, terms, n_labels, run.args.repeats or run.size.seeds)


if __name__ == "__main__":
    main()
