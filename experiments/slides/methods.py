"""Every method of the slides' tables: an estimator, and the trial that scores it by 5-NN.

The slides give no settings for their baselines. Here linear MCML is Gaussian, by rows, with no
penalty, on the pooled schedule. The deep autoencoder is the unrolled RBMs, fine-tuned by Adam.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.preprocessing import FunctionTransformer

from experiments.harness.cells import Trial, fit_and_vote, fitted, percent, training_facts
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split
from experiments.slides import margin
from jtemb import NeighborClassifier, TEmbedding, core

K = 5
VOTE = partial(fit_and_vote, k=K)
SLIDES_EPOCHS = 30
# Chosen on USPS's validation images. MCML on MNIST gets as many batches a pass.
CONVERGED_BATCH = {
    "deep_usps": {"mcml": 250, "nca": 5000},
    "deep_mnist": {"mcml": 2000, "nca": 5000},
}
_MOST_EPOCHS = 300
_ADAM_EPOCHS = 40
_MARGIN_ROWS = 500
_SIZES: dict[str, dict[str, Any]] = {
    "full": {"hidden_layers": (500, 500, 2000)},
    "quick": {"hidden_layers": (100, 200), "pretrain_epochs": 10, "max_epochs": 10},
    "tiny": {"hidden_layers": (32,), "pretrain_epochs": 40, "max_epochs": 100},
}

Method = Callable[[Run, int], tuple[Any, Trial]]
"""Called with the run and the number of dimensions."""


def network(run: Run, n_components: int, **arguments: Any) -> TEmbedding:
    """The slides' network at the run's size. What is not given is `TEmbedding`'s default."""
    return TEmbedding(n_components, **{**arguments, **_SIZES[run.args.preset]})


def converged(run: Run, n_components: int, objective: str, **arguments: Any) -> TEmbedding:
    """The slides' recipe, until the k-NN error on a tenth of the training rows stops falling."""
    stopping = {"validation_fraction": 0.1, "stop_on": "accuracy", "max_epochs": _MOST_EPOCHS}
    rows = CONVERGED_BATCH[run.name][objective]
    recipe = {"solver": "cg", "learn_alpha": False, "batch_size": rows}
    return network(run, n_components, objective=objective, **{**recipe, **stopping, **arguments})


def _deep(run: Run, d: int, **arguments: Any) -> tuple[Any, Trial]:
    return network(run, d, **arguments), VOTE


def _slides(objective: str, run: Run, d: int) -> tuple[Any, Trial]:
    epochs = run.args.slides_epochs or SLIDES_EPOCHS
    return _deep(run, d, objective=objective, solver="cg", learn_alpha=False, max_epochs=epochs)


def _unsupervised(run: Run, d: int, **weights: float) -> tuple[Any, Trial]:
    model = network(run, d, pretrain=True, dropout=0.0, max_epochs=_ADAM_EPOCHS, **weights)
    return model, partial(VOTE, supervised=False)


def _umap(run: Run, d: int) -> tuple[Any, Trial]:
    from umap import UMAP

    return UMAP(n_components=d), VOTE


def _linear_mcml(run: Run, d: int) -> tuple[Any, Trial]:
    plain = TEmbedding(d, kernel="gaussian", normalization="row", beta=0.0, standardize=False)
    return plain.set_params(schedule="pooled", max_epochs=run.size.pooled_epochs), VOTE


def by_margin(run: Run, model: Any, split: Split, seed: int) -> tuple[Record, np.ndarray]:
    """LMNN starts from PCA and has a pull. DNet-kNN starts from RBMs and has hinges alone."""
    (x, y), is_linear = split.train(), not model.hidden_layers
    # LMNN weighs its pull like one hinge. A minibatch holds only a share of the hinges.
    objective = margin.Margin(min(1.0, _MARGIN_ROWS / len(y)) if is_linear else 0.0)
    model, targets = clone(model).set_params(objective=objective), margin.targets_of(x, y)
    if is_linear:
        start = PCA(model.n_components, random_state=0).fit(x).components_
        line = core.linear(model.n_components)
        model.set_params(map=core.Map(lambda key, rows: start, line.apply, is_linear=True))
    model = fitted(run, model, x, targets, seed)
    known, points = model.transform(x), model.transform(split.test_x)
    by_energy = margin.energies(points, known, targets, float(is_linear)).argmin(axis=1)
    return {
        "accuracy": percent(NeighborClassifier(K).fit(known, y).score(points, split.test_y)),
        "energy_accuracy": percent(np.mean(by_energy == split.test_y)),
        **training_facts(model),
    }, points


def _lmnn(run: Run, d: int) -> tuple[Any, Trial]:
    model = TEmbedding(d, solver="adam", beta=0.0, standardize=False, batch_size=_MARGIN_ROWS)
    return model, by_margin


def _dnet_knn(run: Run, d: int) -> tuple[Any, Trial]:
    return network(
        run, d, pretrain=True, batch_size=_MARGIN_ROWS, max_epochs=_ADAM_EPOCHS
    ), by_margin


def _kernel_family(name: str) -> dict[str, Method]:
    return {
        f"dt-{name}": partial(_deep, objective=name),
        f"dt-{name}-fixed": partial(_deep, objective=name, learn_alpha=False),
        f"dt-{name}-slides": partial(_slides, name),
        f"dt-{name}-converged": lambda run, d: (converged(run, d, objective=name), VOTE),
        f"dg-{name}": partial(_deep, objective=name, kernel="gaussian"),
    }


METHODS: dict[str, Method] = {
    **_kernel_family("mcml"),
    **_kernel_family("nca"),
    "pixels": lambda run, d: (FunctionTransformer(), VOTE),
    "pca": lambda run, d: (PCA(d), VOTE),
    "mcml": _linear_mcml,
    "autoencoder": partial(_unsupervised, tsne_weight=0.0, autoencoder_weight=1.0),
    "lmnn": _lmnn,
    "dnet-knn": _dnet_knn,
    "umap": _umap,
}

TITLES = {
    **{
        cell: title
        for name in ("mcml", "nca")
        for cell, title in {
            f"dt-{name}": f"dt-{name.upper()}, learned alpha",
            f"dt-{name}-fixed": f"dt-{name.upper()}, alpha = d - 1",
            f"dt-{name}-slides": "the same, by the slides' recipe for 30 epochs",
            f"dt-{name}-converged": "the same, by the slides' recipe until it stops gaining",
            f"dg-{name}": f"dG-{name.upper()}",
        }.items()
    },
    "pixels": "k-NN on the pixels",
    "pca": "PCA",
    "mcml": "linear MCML",
    "autoencoder": "deep autoencoder",
    "lmnn": "LMNN",
    "dnet-knn": "DNet-kNN",
    "umap": "supervised UMAP",
}
