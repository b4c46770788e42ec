"""Section 2.2.3 of the 2012 paper: do the batch size, the iterations and the solver matter?

Each cell changes one thing in t-MCML on a reduced CIFAR-10 problem, and is scored on validation
images. The last two cells measure what the pooled schedule costs in accuracy.
"""

from dataclasses import replace
from typing import Any

from experiments.harness.experiment import SIZE_FLAGS, Experiment
from experiments.harness.features import featured, paper_features
from experiments.harness.protocol import paper_embedding
from experiments.harness.reduced import REDUCED, reduced_images, validation_cell
from experiments.harness.run import Run


def cells(run: Run) -> None:
    size = run.size
    long = {"max_epochs": 4 * size.epochs, "batch_size": 2 * size.batch_size}
    changes: dict[str, dict[str, Any]] = {
        "base": {},
        "batch-third": {"batch_size": size.batch_size // 3},
        "batch-double": {"batch_size": 2 * size.batch_size},
        "iterations-third": {"n_iterations": max(1, size.iterations // 3)},
        "iterations-double": {"n_iterations": 2 * size.iterations},
        "cg": {"solver": "cg"},
        "pooled": {},
        "paper": long,
    }
    for cell in filter(run.wants, changes):
        model = paper_embedding(run, "mcml", "pooled" if cell == "pooled" else "paper")
        features = featured(run, reduced_images(run), paper_features(run))
        validation_cell(run, cell, model.set_params(**changes[cell]), features)


main = Experiment(
    "optimisers", __doc__, cells, SIZE_FLAGS, size=replace(REDUCED, batch_size=1500, epochs=5)
)

if __name__ == "__main__":
    main()
