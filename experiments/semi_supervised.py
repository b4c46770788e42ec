"""The closing slide's extension: 1% of MNIST's labels, with and without terms over all the rows.

Every cell trains a 256-256-30 network by dt-MCML, and classifies by 5-NN among the labelled rows.
"""

from experiments.harness.cells import cell
from experiments.harness.experiment import Experiment
from experiments.harness.run import Run
from experiments.harness.splits import NO_LABEL, stratified
from experiments.slides.cells import OPTIONS
from experiments.slides.methods import VOTE
from experiments.slides.splits import mnist
from jtemb import TEmbedding

_SHARES = {"full": 0.01, "quick": 0.05, "tiny": 0.25}
# The weights of the t-SNE term and of the autoencoder term.
CELLS = {"none": (0, 0), "both": (3, 1), "tsne": (3, 0)}


def cells(run: Run) -> None:
    for name in filter(run.wants, CELLS):
        whole, (tsne, autoencoder) = mnist(run), CELLS[name]
        model = TEmbedding(30, hidden_layers=(256, 256), objective="mcml", unlabeled=NO_LABEL)
        model.set_params(tsne_weight=tsne, autoencoder_weight=autoencoder)
        seeds = range(run.args.repeats or run.size.seeds)
        draws = [stratified(whole.y, _SHARES[run.args.preset], seed) for seed in seeds]
        cell(run, name, model, [whole.labelling(rows) for rows in draws], VOTE)


main = Experiment("semi_supervised", __doc__, cells, options=OPTIONS)

if __name__ == "__main__":
    main()
