"""Fitting the deep map: an RBM or random start, then fine-tuning on the shared trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array

from jtemb import devices, memory
from jtemb.checks import check_count, check_number
from jtemb.embedding.batches import Labeled
from jtemb.embedding.kernels import first_log_alpha
from jtemb.embedding.loss import Loss, PairLoss, Params
from jtemb.embedding.network import DeepMap, Layer, forward, random_layers
from jtemb.embedding.rbm import RBM, pretrain
from jtemb.embedding.trainer import Hooks, Schedule, Trained, train, validation_loss
from jtemb.embedding.unlabeled import SemiSupervisedLoss, Terms, semi_supervised_batches
from jtemb.numerics import ceil_div, working_dtype
from jtemb.objectives import nca
from jtemb.rows import Rows

ADAM_SCHEDULE = Schedule("adam", batch_size=250, max_epochs=40)
SLIDES_SCHEDULE = Schedule("cg", batch_size=5000, n_iterations=3, max_epochs=30)

_FEWEST_ADAM_STEPS = 400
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
    terms: Terms = Terms()

    def __post_init__(self) -> None:
        check_count("n_components", self.n_components)
        for width in self.hidden_layers:
            check_count("each of hidden_layers", width)
        check_number("beta", self.beta, positive=False)
        check_number("dropout", self.dropout, positive=False, below=1)

    @property
    def activation(self) -> str:
        return "logistic" if self.pretrain else "relu"


def adam_schedule(n_rows: int, epochs: int = ADAM_SCHEDULE.max_epochs) -> Schedule:
    """A small table has few steps an epoch, so it gets more epochs."""
    enough = ceil_div(_FEWEST_ADAM_STEPS, ceil_div(n_rows, ADAM_SCHEDULE.batch_size))
    return replace(ADAM_SCHEDULE, max_epochs=max(epochs, enough))


def pretrains_by_default(loss: PairLoss, solver: str) -> bool:
    """Line searches need the RBMs' start, and NCA overfits without it. MCML does better without."""
    return solver != "adam" or loss.objective is nca


def embed_deep(rows: Rows, layers: Sequence[Layer], activation: str) -> np.ndarray:
    """The network's output for any number of rows, in bounded memory."""
    cast = jax.tree.map(lambda x: x.astype(working_dtype()), list(layers))
    on_devices = devices.copy_to_all(cast, devices.row_mesh())
    return rows.map(lambda x: _forward(on_devices, x, activation), len(layers[-1].bias))


def _spreads(rows: Rows, layers: Sequence[Layer], activation: str) -> np.ndarray:
    """The deviation of each output, over a sample of the rows."""
    sample = rows.subset(np.linspace(0, len(rows) - 1, min(len(rows), 256), dtype=int))
    return embed_deep(sample, layers, activation).std(axis=0)


def unrolled(stack: Sequence[RBM], rows: Rows, *, decoder: bool) -> list[Layer]:
    """The RBMs as layers going up and, with `decoder`, coming down again."""
    *lower, top = stack
    # RBMs that saw few rows put all points at one place, where the objective is flat.
    spread = _spreads(rows, [rbm.up for rbm in stack], "logistic").mean()
    gain = float(max(1, _LEAST_SPREAD / spread)) if spread > 0 else 1.0
    up = [*(rbm.up for rbm in lower), Layer(top.up.weights * gain, top.up.bias * gain)]
    down = [Layer(top.down.weights / gain, top.down.bias), *(rbm.down for rbm in lower[::-1])]
    return up + down if decoder else up


def _random_start(
    key: Array, rows: Rows, widths: list[int], *, gaussian_inputs: bool, decoder: bool
) -> list[Layer]:
    layers = random_layers(key, widths + widths[-2::-1] if decoder else widths)
    top = len(widths) - 2
    if gaussian_inputs:
        # Unit-scaled rows would start many kernel widths apart, and wide ones train badly so.
        distance = float(np.sqrt(2) * np.linalg.norm(_spreads(rows, layers[: top + 1], "relu")))
        layers[top] = layers[top]._replace(weights=layers[top].weights / max(distance, 1.0))
    if decoder:
        # A decoder that starts by adding noise teaches the encoder to say nothing.
        layers[-1] = layers[-1]._replace(weights=np.zeros_like(layers[-1].weights))
    return layers


def start_layers(key: Array, rows: Rows, settings: DeepSettings, hooks: Hooks) -> list[Layer]:
    """The layers that embed, followed by a mirrored decoder if the autoencoder term needs one."""
    widths = [rows.width, *settings.hidden_layers, settings.n_components]
    decoder = settings.terms.autoencoder > 0
    n_weights = (1 + decoder) * float(np.dot(np.array(widths[:-1], float), widths[1:]))
    memory.require(24 * n_weights, memory.device_bytes(), "This network", "hidden_layers")
    if not settings.pretrain:
        gaussian = settings.gaussian_inputs
        return _random_start(key, rows, widths, gaussian_inputs=gaussian, decoder=decoder)
    stack = pretrain(
        key,
        rows,
        widths[1:],
        gaussian_inputs=settings.gaussian_inputs,
        n_epochs=settings.pretrain_epochs,
        progress=hooks.progress,
    )
    return unrolled(stack, rows, decoder=decoder)


def fit_deep(
    key: Array,
    data: Labeled | None,
    settings: DeepSettings = DeepSettings(),
    *,
    all_rows: Rows | None = None,
    start: Sequence[Layer] | None = None,
    validation: Labeled | None = None,
    hooks: Hooks = Hooks(),
) -> Trained:
    """Fit the network, from the `start` layers if given. The result's `weights` is its layers.

    Pretraining and `settings.terms` see `all_rows`, by default the labelled ones. With no
    labelled `data`, those terms are the whole loss.
    """
    start_key, train_key = jax.random.split(key)
    if all_rows is None and data is not None:
        all_rows = data.rows
    if all_rows is None or (data is None and not settings.terms):
        raise ValueError("Without labels, the deep map needs rows and a t-SNE or autoencoder term.")
    log_alpha = first_log_alpha(settings.alpha, settings.n_components)
    layers = start_layers(start_key, all_rows, settings, hooks) if start is None else list(start)
    depth, beta = len(settings.hidden_layers) + 1, np.asarray(settings.beta, working_dtype())
    loss: Loss = settings.loss
    batches = None
    if settings.terms:
        loss = SemiSupervisedLoss(settings.loss, settings.terms, settings.gaussian_inputs)
        size = settings.schedule.batch_size
        batches = semi_supervised_batches(start_key, data, all_rows, settings.terms, size)

    def validate(params: Params) -> float:
        assert validation is not None
        encoder = devices.to_host(params.weights[:depth])
        points = embed_deep(validation.rows, encoder, settings.activation)
        return validation_loss(points, validation.labels, params.alpha, settings.loss)

    trained = train(
        train_key,
        DeepMap(beta, settings.activation, settings.dropout, depth),
        Params(layers, log_alpha),
        Labeled.blank(all_rows) if data is None else data,
        loss,
        settings.schedule,
        batches=batches,
        validate=None if validation is None else validate,
        hooks=hooks,
    )
    return trained._replace(weights=trained.weights[:depth])
