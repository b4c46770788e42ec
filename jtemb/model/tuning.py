"""`--tune`: training a backbone's last blocks on the labels, under a linear map that is held."""

import copy
from dataclasses import dataclass

import numpy as np
import optax
from jax import Array
from sklearn.preprocessing import normalize

from jtemb import core
from jtemb.classify.choosing import Chosen
from jtemb.core.backbones.tuning import held_top_map, upper_features
from jtemb.core.numerics import AnyArray, ceil_div, matmul, unit_rows
from jtemb.embedding.estimator import TEmbedding
from jtemb.features.pretrained import PretrainedFeatures
from jtemb.model.budget import FEATURES, Budget
from jtemb.model.candidates import Request, candidates
from jtemb.run import devices, scratch
from jtemb.run.callbacks import Progress, note
from jtemb.run.rows import Matrix

EPOCHS = 6
_BATCH, _RATE, _WARMING_SHARE, _SHARPNESS = 64, 2e-4, 0.1, 12
_IMAGES_AT_ONCE = 8
_finished = devices.jit_on_mesh(upper_features, static=("family", "precision"))


@core.pytree
class _ToCentres(core.Loss):
    """Gaussian MCML by rows, between each point and the classes' centres, on a sphere."""

    centres: AnyArray

    def __call__(self, batch: core.Batch, params: core.Params, key: Array | None = None) -> Array:
        log_k = _SHARPNESS * matmul(unit_rows(batch.z), self.centres.T)
        errors = optax.softmax_cross_entropy_with_integer_labels(log_k, batch.y)
        return errors.mean(where=batch.mask)


@dataclass(frozen=True)
class Tuning:
    """`below` is what the `network`'s last `n_blocks` are given for each item."""

    network: PretrainedFeatures
    n_blocks: int
    below: np.ndarray
    epochs: int
    seed: int
    budget: Budget
    progress: Progress

    def features(self, network: PretrainedFeatures) -> np.ndarray:
        backbone, out = network.backbone(), None
        upper = devices.copy_to_all(backbone.upper(self.n_blocks))

        def compute(x: Array) -> Array:
            found: Array = _finished(upper, x, family=backbone.family, precision=network.precision)
            return found

        def read(rows: np.ndarray) -> np.ndarray:
            return scratch.taken(self.below, rows)

        for place, block in devices.map_rows(compute, read, len(self.below), _IMAGES_AT_ONCE):
            out = scratch.with_block(out, len(self.below), place, block)
            self.progress("encoding", place.stop, len(self.below))
        assert out is not None
        return out

    def tuned(self, frozen: np.ndarray, targets: np.ndarray) -> PretrainedFeatures:
        """On the items whose target is not -1.

        Under a random top, the first steps would undo what the network knows. So the top is the
        map that `fit` gives the `frozen` features.
        """
        rows = np.flatnonzero(targets >= 0)
        x, y = frozen[rows], np.unique(targets[rows], return_inverse=True)[1]
        hooks = self.budget.hooks(self.progress, FEATURES)
        top = candidates(Request("vectors", seed=self.seed), x.shape[1], y)[0].fit(
            x, y, hooks=hooks
        )
        points = top.transform(x)
        centres = normalize([points[y == one].mean(axis=0) for one in range(y.max() + 1)])

        n_steps = max(2, self.epochs * ceil_div(len(rows), _BATCH))
        rates = optax.warmup_cosine_decay_schedule(0, _RATE, int(_WARMING_SHARE * n_steps), n_steps)
        blocks = held_top_map(self.network.backbone(), self.n_blocks, top.mean_, top.components_)
        embedding = TEmbedding(map=blocks, objective=_ToCentres(centres), solver=optax.adam(rates))
        embedding.set_params(batch_size=_BATCH, max_epochs=self.epochs, beta=0.0, unlabeled=-1)
        embedding.set_params(precision=self.network.precision, random_state=self.seed)
        labels = np.full(len(targets), -1)
        labels[rows] = y
        network = copy.copy(self.network)
        network.tuned_ = embedding.fit(self.below, labels, hooks=hooks).weights_
        network.n_tuned_ = self.n_blocks
        return network

    def run(
        self, targets: np.ndarray, folds: np.ndarray
    ) -> tuple[PretrainedFeatures, Chosen[Matrix]]:
        """Once without the first fold, which then measures the model, and once on everything."""
        frozen, first = self.features(self.network), int(folds[folds >= 0].min())
        networks = []
        for known in (np.where(folds == first, -1, targets), targets):
            if not self.budget.spent(FEATURES):
                networks.append(self.tuned(frozen, known))
        if self.budget.spent(FEATURES):
            note("There was no time to tune the network, so it stays as it was.")
            return self.network, Chosen(frozen)
        blind, whole = map(self.features, networks)
        return networks[1], Chosen(whole, {first: blind}, saw_labels=True)
