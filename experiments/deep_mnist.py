"""Table 2 of the 2010 slides: MNIST in 2 and 30 dimensions, with the 2-D pictures.

Cells are named as in experiments.deep_usps. dt-mcml-2d-few and umap-2d-few train on the first 5,000
images. The cells choice-OBJECTIVE-VARIANT train on those too, are scored on the last 10,000
training images, and are what the deep map's defaults are chosen by.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from experiments.harness.run import Run, start
from experiments.slides.cells import method_cell, run_cell, slides_parser, slides_table
from experiments.slides.methods import network_plan
from experiments.slides.networks import sized
from experiments.slides.splits import Split, mnist, validation_split
from jtemb.core.loss import PairLoss
from jtemb.objectives import OBJECTIVES
from jtemb.run.schedules import adam_schedule

FEW_ROWS = 5000
VARIANTS: dict[str, dict[str, Any]] = {
    "random": {},
    "random-no-dropout": {"dropout": 0.0},
    "random-more-dropout": {"dropout": 0.4},
    "rbm": {"pretrain": True},
    "rbm-more-dropout": {"pretrain": True, "dropout": 0.4},
}


def choices(run: Run, split: Split) -> None:
    for objective, n_components in (("mcml", 2), ("nca", 30)):
        loss = PairLoss(OBJECTIVES[objective])
        base = sized(run, n_components, adam_schedule(len(split.train)), loss=loss, dropout=0.2)
        for variant, changes in VARIANTS.items():
            if run.wants(cell := f"choice-{objective}-{variant}"):
                run_cell(run, cell, network_plan(run, replace(base, **changes)), [split])


def main(argv: Sequence[str] | None = None) -> None:
    with start("deep_mnist", slides_parser(__doc__).parse_args(argv)) as run:
        whole = mnist(run)
        choices(run, validation_split(whole, FEW_ROWS))
        for method in ("dt-mcml", "umap"):
            method_cell(run, [whole.first(FEW_ROWS)], method, 2, "-few")
        slides_table(run, [whole])


if __name__ == "__main__":
    main()
