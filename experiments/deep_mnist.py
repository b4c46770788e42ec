"""Table 2 of the 2010 slides: MNIST in 2 and 30 dimensions, with the 2-D pictures.

Cells are named as in experiments.deep_usps. dt-mcml-2d-few and umap-2d-few train on the first 5,000
images. The cells choice-OBJECTIVE-VARIANT train on those too, are scored on the last 10,000
training images, and are what the deep map's defaults are chosen by.
"""

from collections.abc import Sequence
from typing import Any

from experiments.harness.cells import cell
from experiments.harness.run import Run, start
from experiments.harness.splits import Split
from experiments.slides.cells import method_cell, slides_parser, slides_table
from experiments.slides.methods import VOTE, network
from experiments.slides.splits import mnist, validation_split

FEW_ROWS = 5000
VARIANTS: dict[str, dict[str, Any]] = {
    "random": {"pretrain": False},
    "random-no-dropout": {"pretrain": False, "dropout": 0.0},
    "random-more-dropout": {"pretrain": False, "dropout": 0.4},
    "rbm": {"pretrain": True},
    "rbm-more-dropout": {"pretrain": True, "dropout": 0.4},
}


def choices(run: Run, split: Split) -> None:
    for objective, d in (("mcml", 2), ("nca", 30)):
        for variant, changes in VARIANTS.items():
            if run.wants(name := f"choice-{objective}-{variant}"):
                cell(run, name, network(run, d, objective=objective, **changes), [split], VOTE)


def main(argv: Sequence[str] | None = None) -> None:
    args = slides_parser(__doc__).parse_args(argv)
    with start("deep_mnist", args, slides_epochs=args.slides_epochs) as run:
        whole = mnist(run)
        choices(run, validation_split(whole, FEW_ROWS))
        for method in ("dt-mcml", "umap"):
            method_cell(run, [whole.first(FEW_ROWS)], method, 2, "-few")
        slides_table(run, [whole])


if __name__ == "__main__":
    main()
