"""The linear map z = Wx of the 2012 paper, and how to fit it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb import devices, memory
from jtemb.checks import check_count, check_number
from jtemb.embedding.batches import Labeled
from jtemb.embedding.kernels import first_log_alpha
from jtemb.embedding.loss import PairLoss, Params
from jtemb.embedding.trainer import Hooks, Schedule, Trained, train, validation_loss
from jtemb.embedding.variables import Preconditioner, Span, fit_preconditioner
from jtemb.numerics import host_generator, matmul, working_dtype
from jtemb.objectives import Objective, cmm, mcml
from jtemb.rows import Rows

PAPER_START_SCALE = 1e-3
_SCALE_SAMPLE = 256
_POOLED_NUMBERS_PER_DEVICE = 2**30


class LinearMap(NamedTuple):
    """W is (d, p), the layout whose two products a CPU runs fastest. The penalty is beta |W|²."""

    beta: np.ndarray
    preconditioner: Preconditioner | None = None

    def matrix(self, weights: Array) -> Array:
        return weights if self.preconditioner is None else self.preconditioner.apply(weights)

    def embed(self, weights: Array, x: Array, key: Array | None) -> Array:
        return apply_linear(self.matrix(weights), x)

    def penalty(self, weights: Array) -> Array:
        return jnp.sum(self.matrix(weights) ** 2) * self.beta


@dataclass(frozen=True)
class LinearSettings:
    """The defaults are the paper's t-MCML. `alpha=None` starts at max(n_components - 1, 1).

    W starts at `start_scale` N(0, 1). None puts the embedded points about 1 apart, which is what
    the paper's 0.001 does to its features. Much closer, CMM is blind to the scale and stays there.
    """

    n_components: int = 50
    beta: float = 0.01
    alpha: float | None = None
    loss: PairLoss = PairLoss()
    schedule: Schedule = Schedule()
    precondition: bool = False
    start_scale: float | None = None
    use_span: bool = True

    def __post_init__(self) -> None:
        check_count("n_components", self.n_components)
        check_number("beta", self.beta, positive=False)


def scaled_beta(n_rows: int) -> float:
    """A penalty that falls as the labelled rows grow. It is the paper's 0.01 at 900."""
    return float(0.3 / np.sqrt(n_rows))


def preconditioned(settings: LinearSettings) -> LinearSettings:
    """The paper's minibatches in preconditioned variables, where 3 iterations do the work of 10."""
    return replace(settings, schedule=replace(settings.schedule, n_iterations=3), precondition=True)


def pooled(
    settings: LinearSettings,
    shape: tuple[int, int],
    max_epochs: int = 2,
    *,
    early_stopping: bool = False,
) -> LinearSettings:
    """The same problem on the fast schedule, for data of `shape` (rows, features).

    An epoch is 20 preconditioned iterations on the mean loss of random groups of 500 rows,
    over as many rows at once as fit in 4 GiB a device.
    """
    n_rows, width = shape
    # CMM hardly feels the penalty, so with fewer rows than features its optimum just memorises
    # them. Plain variables fit the strong directions first, and stop short of that. An early stop
    # does the same, and plain variables would then end too soon.
    memorises = settings.loss.objective is cmm and n_rows < width and not early_stopping
    batch_size = max(500, devices.row_mesh().size * _POOLED_NUMBERS_PER_DEVICE // max(width, 1024))
    schedule = replace(
        settings.schedule,
        batch_size=batch_size,
        group_size=500,
        n_iterations=20,
        max_epochs=max_epochs,
    )
    return replace(settings, schedule=schedule, precondition=not memorises)


@jax.jit
def apply_linear(matrix: Array, x: Array) -> Array:
    return matmul(matrix, x.T).T


def project(rows: Rows, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix.T` for any number of rows, in bounded memory."""
    on_devices = devices.copy_to_all(matrix.astype(working_dtype()), devices.row_mesh())
    return rows.map(lambda x: apply_linear(on_devices, x), len(matrix))


def fit_linear(
    key: Array,
    data: Labeled,
    settings: LinearSettings = LinearSettings(),
    *,
    validation: Labeled | None = None,
    hooks: Hooks = Hooks(),
) -> Trained:
    """Fit W to centred rows. The result's `weights` is the (n_components, p) matrix.

    With `validation`, training stops early and returns the epoch with the best objective there.
    """
    start_key, sample_key, shuffle_key = jax.random.split(key, 3)
    schedule, dtype = settings.schedule, working_dtype()
    size = 10 * dtype.itemsize * settings.n_components * data.rows.width
    memory.require(size, memory.device_bytes(), "This linear map", "n_components")
    span = None
    n_passes = schedule.max_epochs * schedule.n_iterations
    if settings.use_span and Span.pays(data.rows, settings.n_components, n_passes):
        span = Span(data.rows)
        data = Labeled(span.rows, data.labels)
    preconditioner = fit_preconditioner(sample_key, data.rows) if settings.precondition else None
    map_ = LinearMap(np.asarray(settings.beta, dtype), preconditioner)

    def matrix(weights: Array) -> np.ndarray:
        plain = np.asarray(map_.matrix(jnp.asarray(devices.to_host(weights))))
        return plain if span is None else span.lift(plain)

    def validate(params: Params) -> float:
        assert validation is not None
        points = project(validation.rows, matrix(params.weights))
        return validation_loss(points, validation.labels, params.alpha, settings.loss)

    rng = host_generator(start_key)
    weights = rng.standard_normal((settings.n_components, data.rows.width), dtype)
    scale = settings.start_scale
    if scale is None:
        sample = data.rows.read(rng.permutation(len(data))[:_SCALE_SAMPLE])
        spread = (
            (sample @ np.asarray(map_.matrix(jnp.asarray(weights))).T)
            .astype(float)
            .var(axis=0)
            .sum()
        )
        scale = float(2 * spread) ** -0.5 if spread > 0 else PAPER_START_SCALE
    start = Params(scale * weights, first_log_alpha(settings.alpha, settings.n_components))
    trained = train(
        shuffle_key,
        map_,
        start,
        data,
        settings.loss,
        schedule,
        validate=None if validation is None else validate,
        hooks=hooks,
    )
    return trained._replace(weights=matrix(trained.weights))


def fit(
    key: Array,
    x: np.ndarray,
    y: np.ndarray,
    n_components: int = 50,
    *,
    objective: Objective = mcml,
    beta: float = 0.01,
    max_epochs: int = 50,
) -> Trained:
    """`fit_linear` for plain arrays, on the paper's schedule."""
    schedule = Schedule(max_epochs=max_epochs)
    settings = LinearSettings(n_components, beta, loss=PairLoss(objective), schedule=schedule)
    return fit_linear(key, Labeled(Rows.of(x), np.asarray(y)), settings)
