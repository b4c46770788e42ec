"""Fitting the deep map: an RBM or random start, then fine-tuning on the shared trainer."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from jtemb import devices, memory
from jtemb.checks import check_count, check_number
from jtemb.embedding.batches import Labeled
from jtemb.embedding.kernels import first_log_alpha
from jtemb.embedding.loss import PairLoss, Params
from jtemb.embedding.network import DeepMap, Layer, forward, random_layers
from jtemb.embedding.rbm import pretrain
from jtemb.embedding.trainer import Hooks, Schedule, Trained, train, validation_loss
from jtemb.numerics import working_dtype
from jtemb.rows import Rows

ADAM_SCHEDULE = Schedule("adam", batch_size=250, max_epochs=40)
SLIDES_SCHEDULE = Schedule("cg", batch_size=5000, n_iterations=3, max_epochs=30)

_LEAST_SPREAD = 0.1

_forward = jax.jit(forward, static_argnames="activation")


@dataclass(frozen=True)
class DeepSettings:
    """With `pretrain`, logistic units start from RBMs; without, ReLU units start at random.

    `dropout` applies under Adam only, since a line search needs a loss without noise.
    """

    n_components: int = 2
    hidden_layers: tuple[int, ...] = (500, 500, 2000)
    pretrain: bool = False
    pretrain_epochs: int = 50
    gaussian_inputs: bool = False
    dropout: float = 0.2
    beta: float = 0.0
    alpha: float | None = None
    loss: PairLoss = PairLoss()
    schedule: Schedule = ADAM_SCHEDULE

    def __post_init__(self) -> None:
        check_count("n_components", self.n_components)
        for width in self.hidden_layers:
            check_count("each of hidden_layers", width)
        check_number("beta", self.beta, positive=False)
        check_number("dropout", self.dropout, positive=False, below=1)

    @property
    def activation(self) -> str:
        return "logistic" if self.pretrain else "relu"


def embed_deep(rows: Rows, layers: Sequence[Layer], activation: str) -> np.ndarray:
    """The network's output for any number of rows, in bounded memory."""
    cast = jax.tree.map(lambda x: x.astype(working_dtype()), list(layers))
    on_devices = devices.copy_to_all(cast, devices.row_mesh())
    return rows.map(lambda x: _forward(on_devices, x, activation), len(layers[-1].bias))


def start_layers(key: Array, rows: Rows, settings: DeepSettings, hooks: Hooks) -> list[Layer]:
    widths = [rows.width, *settings.hidden_layers, settings.n_components]
    n_weights = float(np.dot(np.array(widths[:-1], float), widths[1:]))
    memory.require(24 * n_weights, memory.device_bytes(), "This network", "hidden_layers")
    if not settings.pretrain:
        return random_layers(key, widths)
    stack = pretrain(
        key,
        rows,
        widths[1:],
        gaussian_inputs=settings.gaussian_inputs,
        n_epochs=settings.pretrain_epochs,
        progress=hooks.progress,
    )
    *lower, top = (rbm.up for rbm in stack)
    # RBMs that saw few rows put all points at one place, where the objective is flat.
    sample = rows.subset(np.linspace(0, len(rows) - 1, min(len(rows), 256), dtype=int))
    spread = embed_deep(sample, [*lower, top], settings.activation).std(axis=0).mean()
    gain = max(1, _LEAST_SPREAD / spread) if spread > 0 else 1
    return [*lower, Layer(top.weights * float(gain), top.bias)]


def fit_deep(
    key: Array,
    data: Labeled,
    settings: DeepSettings = DeepSettings(),
    *,
    start: Sequence[Layer] | None = None,
    validation: Labeled | None = None,
    hooks: Hooks = Hooks(),
) -> Trained:
    """Fit the network, from the `start` layers if given. The result's `weights` is its layers."""
    start_key, train_key = jax.random.split(key)
    log_alpha = first_log_alpha(settings.alpha, settings.n_components)
    layers = start_layers(start_key, data.rows, settings, hooks) if start is None else list(start)

    def validate(params: Params) -> float:
        assert validation is not None
        points = embed_deep(validation.rows, devices.to_host(params.weights), settings.activation)
        return validation_loss(points, validation.labels, params.alpha, settings.loss)

    return train(
        train_key,
        DeepMap(np.asarray(settings.beta, working_dtype()), settings.activation, settings.dropout),
        Params(layers, log_alpha),
        data,
        settings.loss,
        settings.schedule,
        validate=None if validation is None else validate,
        hooks=hooks,
    )
