"""The closing slide's extension: 1% of MNIST's labels, with and without terms over all the rows.

Every cell fine-tunes the same RBMs by dt-MCML to 30 dimensions, and classifies by 5-NN among the
labelled rows. Cells are none, tsne, autoencoder and both. The cells choice-* have the same number
of labels among fewer rows, are scored on the last 10,000 training images, and are what the terms'
defaults are chosen by.
"""

from collections.abc import Sequence

from experiments.harness.cells import cell
from experiments.harness.run import Run, start
from experiments.harness.splits import NO_LABEL, Split, stratified
from experiments.slides.cells import slides_parser
from experiments.slides.methods import VOTE, network
from experiments.slides.splits import mnist, validation_split

Weights = tuple[float, float]
"""Of the t-SNE term and of the autoencoder term."""

_DIMENSIONS = 30
_CHOICE_ROWS = 5000
_SHARES = {"full": 0.01, "quick": 0.05, "tiny": 0.25}
CELLS: dict[str, Weights] = {"none": (0, 0), "both": (3, 1), "tsne": (3, 0), "autoencoder": (0, 1)}
CHOICES: dict[str, Weights] = {
    f"choice-tsne{tsne}-autoencoder{autoencoder}": (tsne, autoencoder)
    for tsne, autoencoder in ((0, 0), (1, 1), (3, 1), (10, 1), (30, 1), (10, 10))
}


def terms_cell(run: Run, name: str, split: Split, n_labels: int, n_draws: int) -> None:
    tsne, autoencoder = (CELLS | CHOICES)[name]
    model = network(run, _DIMENSIONS, tsne_weight=tsne, autoencoder_weight=autoencoder)
    # The seed draws the labels alone, so that every run starts from the same RBMs.
    model.set_params(pretrain=True, unlabeled=NO_LABEL, random_state=0)
    draws = [stratified(split.y, n_labels / len(split.y), seed) for seed in range(n_draws)]
    cell(run, name, model, [split.labelling(rows) for rows in draws], VOTE)


def main(argv: Sequence[str] | None = None) -> None:
    with start("semi_supervised", slides_parser(__doc__).parse_args(argv)) as run:
        whole = mnist(run)
        n_labels = round(_SHARES[run.args.preset] * len(whole.y))
        for name in filter(run.wants, CHOICES):
            terms_cell(run, name, validation_split(whole, _CHOICE_ROWS), n_labels, 1)
        for name in filter(run.wants, CELLS):
            terms_cell(run, name, whole, n_labels, run.args.repeats or run.size.seeds)


if __name__ == "__main__":
    main()
