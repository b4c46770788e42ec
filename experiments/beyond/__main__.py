"""Past the papers: the best recipe on every data set, and the ablation that chose it.

Cells named try-* change one thing on a reduced CIFAR-10 problem, and try-mnist-* on part of MNIST.
They are scored on validation images, as choice-* are at full size. The test set's cells are
cifar10, cifar10-1 (1% of the labels), cifar10-2d and stl10, each also with -mirror; mnist; with
half the atoms, cifar10-half, cifar10-svm and codes-*; and mnist-2d, on the paper's features.
large-images measures time and memory. The ITQ cells need `jtemb[peers]`.
"""

from collections.abc import Sequence

from experiments.beyond import ablation, large_images, targets
from experiments.harness.run import Size, parser, start


def main(argv: Sequence[str] | None = None) -> None:
    with start("beyond", parser(__doc__, sizes=False).parse_args(argv), Size()) as run:
        ablation.run_cells(run)
        targets.run_cells(run)
        large_images.run_cell(run)


if __name__ == "__main__":
    main()
