"""The convolutional map: its accuracy and cost, and which objective trains it best.

Through `jtemb.preset`, on the test sets: cifar10, mnist, stl10 (all 5,000 labels), stl10-folds,
cifar10-500 (that many labels) and cifar10-1-epoch. The objectives' cells are seen-OBJECTIVE-D
(CIFAR-10) and unseen-OBJECTIVE-D (COIL-20, as objects.npz in --data-dir), beside
seen-pixels and unseen-pixels.
"""

from experiments.conv import objectives, presets
from experiments.harness.experiment import Experiment
from experiments.harness.run import Run


def cells(run: Run) -> None:
    presets.run_cells(run)
    objectives.run_cells(run)


main = Experiment("conv", __doc__, cells)

if __name__ == "__main__":
    main()
