"""The closing slide's extension: 1% of MNIST's labels, with and without terms over all the rows.

Every cell fine-tunes the same RBMs by dt-MCML to 30 dimensions, and classifies by 5-NN among the
labelled rows.
"""

from experiments.harness.cells import cell
from experiments.harness.experiment import Experiment
from experiments.harness.run import Run
from experiments.harness.splits import NO_LABEL, stratified
from experiments.slides.cells import OPTIONS
from experiments.slides.methods import VOTE, network
from experiments.slides.splits import mnist

_SHARES = {"full": 0.01, "quick": 0.05, "tiny": 0.25}
# The weights of the t-SNE term and of the autoencoder term.
CELLS = {"none": (0, 0), "both": (3, 1), "tsne": (3, 0), "autoencoder": (0, 1)}


def cells(run: Run) -> None:
    for name in filter(run.wants, CELLS):
        whole, (tsne, autoencoder) = mnist(run), CELLS[name]
        model = network(run, 30, tsne_weight=tsne, autoencoder_weight=autoencoder)
        # The seed draws the labels alone, so that every run starts from the same RBMs.
        model.set_params(pretrain=True, unlabeled=NO_LABEL, random_state=0)
        seeds = range(run.args.repeats or run.size.seeds)
        draws = [stratified(whole.y, _SHARES[run.args.preset], seed) for seed in seeds]
        cell(run, name, model, [whole.labelling(rows) for rows in draws], VOTE)


main = Experiment("semi_supervised", __doc__, cells, options=OPTIONS)

if __name__ == "__main__":
    main()
