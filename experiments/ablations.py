"""The choices that the 2012 paper leaves open, changed one at a time.

Each cell is t-MCML on the pooled schedule, on a reduced CIFAR-10 problem, scored on validation
images.
"""

from typing import Any

from experiments.harness.experiment import SIZE_FLAGS, Experiment
from experiments.harness.features import featured, paper_features
from experiments.harness.protocol import paper_embedding
from experiments.harness.reduced import REDUCED, reduced_images, validation_cell
from experiments.harness.run import Run

# A large alpha gives exp(-d² / 2), and "gaussian" exp(-d²). Twice the beta makes their losses one.
_GAUSSIAN = {"kernel": "gaussian", "beta": 0.02}
EMBEDDINGS: dict[str, dict[str, Any]] = {
    "base": {},
    "gaussian": _GAUSSIAN,
    "fixed-alpha": {"learn_alpha": False},
    "dimensions-2": {"n_components": 2},
    "dimensions-2-gaussian": {"n_components": 2, **_GAUSSIAN},
    "dimensions-10": {"n_components": 10},
    **{f"beta-{beta:g}": {"beta": beta} for beta in (0, 0.001, 0.1)},
}


def cells(run: Run) -> None:
    patches: dict[str, dict[str, Any]] = {
        "no-contrast-step": {"contrast_step": False},
        "atoms-quarter": {"n_atoms": run.size.atoms // 4},
        "atoms-double": {"n_atoms": 2 * run.size.atoms},
    }
    for cell in filter(run.wants, EMBEDDINGS | patches):
        features = featured(run, reduced_images(run), paper_features(run, **patches.get(cell, {})))
        model = paper_embedding(run, "mcml", "pooled").set_params(**EMBEDDINGS.get(cell, {}))
        validation_cell(run, cell, model, features)


main = Experiment("ablations", __doc__, cells, SIZE_FLAGS, size=REDUCED)

if __name__ == "__main__":
    main()
