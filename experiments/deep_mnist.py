"""Table 2 of the 2010 slides: MNIST in 2 and 30 dimensions, with the 2-D pictures.

Cells are named as in experiments.deep_usps. Those named -few train on the first 5,000 images.
"""

from functools import cache

from experiments.harness.experiment import Experiment
from experiments.harness.run import Run
from experiments.slides.cells import FLAGS, OPTIONS, method_cell, slides_table
from experiments.slides.splits import mnist

FEW_ROWS = 5000


def cells(run: Run) -> None:
    whole = cache(lambda: [mnist(run)])
    for method in ("dt-mcml", "umap"):
        method_cell(run, lambda: [whole()[0].first(FEW_ROWS)], method, 2, "-few")
    slides_table(run, whole)


main = Experiment("deep_mnist", __doc__, cells, FLAGS, OPTIONS)

if __name__ == "__main__":
    main()
