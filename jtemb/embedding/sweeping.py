"""Several fits of one `TEmbedding` that differ only in numbers, and so share one program."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

import jax
from sklearn.base import clone

from jtemb.embedding.estimator import TEmbedding
from jtemb.embedding.fitting import Fit, run_fits
from jtemb.run.callbacks import Hooks
from jtemb.run.console import progress_bars

# These end up as leaves of the `core.Method`, or of its state. The others decide the program.
_NUMBERS = ("alpha", "beta", "learning_rate", "n_iterations")
_WEIGHTS = ("centre_weight", "tsne_weight", "autoencoder_weight")


def differ_in_leaves(one: TEmbedding, other: TEmbedding) -> bool:
    """Whether the two differ in nothing but numbers that a compiled program takes as inputs.

    Those are `alpha`, `beta`, `learning_rate`, `n_iterations`, the terms' weights, and the leaves
    of an `objective` that is a pytree.
    """
    theirs = other.get_params(deep=False)
    for name, own in one.get_params(deep=False).items():
        if name in (*_NUMBERS, *_WEIGHTS) or own is theirs[name]:
            continue
        if name == "objective" and not jax.tree_util.all_leaves([own]):
            if len({jax.tree.structure(x) for x in (own, theirs[name])}) > 1:
                return False
        elif own != theirs[name]:
            return False
    return True


def _with_code_of(first: Fit, fit: Fit) -> Fit:
    """Each fit wraps a user's code anew, lest it has changed. These fits are known to share it."""
    plan = fit.plan
    if any(map(callable, (fit.arguments.objective, fit.arguments.kernel, fit.arguments.distance))):
        loss = jax.tree.unflatten(jax.tree.structure(first.plan.loss), jax.tree.leaves(plan.loss))
        plan = replace(plan, loss=loss)
    if plan.map.made_by is None:
        plan = replace(plan, map=first.plan.map)
    return replace(fit, plan=plan)


def sweep(
    model: TEmbedding, settings: Sequence[Mapping[str, object]], X: object, y: object = None
) -> list[TEmbedding]:
    """A fitted copy of `model` for each of the `settings`, as `set_params` and `fit` would give.

    The settings may change `alpha`, `beta`, `learning_rate`, `n_iterations`, the terms' weights,
    and the leaves of an `objective` that is a pytree. The fits share one compiled program. A GPU
    or TPU runs as many as it has memory for under `vmap`, and a CPU runs one on each core.
    """
    template = clone(model)
    models = [copy(template).set_params(**changes) for changes in settings]
    for one, changes in zip(models, settings, strict=True):
        if not differ_in_leaves(models[0], one):
            raise ValueError(
                f"{dict(changes)} needs another program than {dict(settings[0])}. A sweep changes "
                f"{', '.join(_NUMBERS + _WEIGHTS)} or an objective's leaves. Loop over the rest."
            )
    with progress_bars(model.verbose) as progress:
        fits = [one.prepared_fit(X, y, Hooks(progress)) for one in models]
        fits = [_with_code_of(fits[0], fit) for fit in fits]
        for one, fit, maps in zip(models, fits, run_fits(fits), strict=True):
            one.keep(fit, maps)
    return models
