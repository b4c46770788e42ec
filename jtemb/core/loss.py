"""The loss of one embedded minibatch, before the penalty."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jtemb.core import hardware
from jtemb.core.batches import Batch
from jtemb.core.checks import check_choice
from jtemb.core.kernels import KERNELS, log_kernel
from jtemb.core.numerics import Number, distance_factors, matmul, pad_rows
from jtemb.core.objectives import NAMED_OBJECTIVES, NORMALIZATIONS, Objective, mcml
from jtemb.core.pytrees import pytree

# Beyond these, a learned alpha changes nothing but would overflow.
_LOG_ALPHA_RANGE = (-7.0, 16.0)


class Params(NamedTuple):
    """All that is trained: the map's `weights`, alpha, and a `head` that only the loss reads."""

    weights: Any
    log_alpha: Any
    head: Any = None

    @property
    def alpha(self) -> Array:
        return jnp.exp(jnp.clip(self.log_alpha, *_LOG_ALPHA_RANGE))


class Loss(Protocol):
    """A pytree that scores `batch.z`. `key` is given only where noise may be added."""

    def __call__(self, batch: Batch, params: Params, key: Array | None) -> Array: ...


class _Foreign:
    """A user's objective, equal to no other: it may have changed since it was last compiled."""

    def __init__(self, function: Objective) -> None:
        self.function = function
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __call__(self, *arguments: Any, **options: Any) -> Array:
        return self.function(*arguments, **options)


@jax.tree_util.register_static
@dataclass(frozen=True)
class PairLoss:
    """An objective with its kernel. `normalization=None` is the objective's own default.

    With groups, the loss is the mean of the objective over them.

    >>> loss = core.PairLoss(core.nca, kernel="gaussian")
    >>> z, y = jnp.array([[0.0], [0.0], [9.0], [9.0]]), jnp.array([0, 0, 1, 1])
    >>> print(loss.of_points(z, y, jnp.ones(4, bool), 1.0))
    -1.0
    """

    objective: Objective = mcml
    kernel: str = "t"
    normalization: str | None = None
    learn_alpha: bool = True

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, KERNELS)
        check_choice("normalization", self.normalization, (None, *NORMALIZATIONS))
        if isinstance(self.objective, str):
            object.__setattr__(self, "objective", NAMED_OBJECTIVES[self.objective])
        if not any(self.objective is own for own in NAMED_OBJECTIVES.values()):
            object.__setattr__(self, "objective", _Foreign(self.objective))

    def __reduce__(self) -> tuple[Any, ...]:
        """A jitted function cannot be pickled, so ours go by their names."""
        names = {function: name for name, function in NAMED_OBJECTIVES.items()}
        objective = names.get(self.objective) or getattr(self.objective, "function", None)
        return PairLoss, (objective, self.kernel, self.normalization, self.learn_alpha)

    def kernel_alpha(self, alpha: Any) -> Any:
        """Alpha as the kernel takes it: None for the Gaussian, and held still unless learned."""
        if self.kernel != "t":
            return None
        return alpha if self.learn_alpha else lax.stop_gradient(alpha)

    def of_points(self, z: Array, y: Any, mask: Any, alpha: Any) -> Array:
        options = {} if self.normalization is None else {"normalization": self.normalization}
        return self.objective(z, y, self.kernel_alpha(alpha), mask=mask, **options)

    def __call__(self, batch: Batch, params: Params, key: Array | None = None) -> Array:
        rows = (batch.z, batch.y, batch.mask)
        if batch.groups is None:
            return self.of_points(*rows, params.alpha)
        return lax.map(
            lambda group: self.of_points(group[0], group[1], group[2], params.alpha),
            jax.tree.map(lambda x: pad_rows(x, batch.groups.size)[batch.groups], rows),
            batch_size=None if hardware.on_cpu() else len(batch.groups),
        ).mean()


@pytree
class CentreLoss:
    """`pairs`, plus `weight` times MCML by rows between the points and a centre for each class.

    Q is a point's kernel over the centres. P is its own class, with the share `smoothing` spread
    over all. Centres hold still where a minibatch's points do not, so a network learns from them
    in fewer steps. They are 2 / sqrt(d) times the `head`, which starts as N(0, 1) draws.

    >>> method = core.Method(core.linear(2), core.shuffle(4, 4), core.CentreLoss(), core.adam())
    >>> key = jax.random.key(0)
    >>> core.init(key, method, jnp.eye(4), head=jax.random.normal(key, (3, 2))).params.head.shape
    (3, 2)
    """

    pairs: PairLoss = PairLoss()
    weight: Number = 8.0
    smoothing: Number = 0.2

    def __call__(self, batch: Batch, params: Params, key: Array | None = None) -> Array:
        n_classes, d = params.head.shape
        points, centres = distance_factors(batch.z, params.head * (2 / d**0.5))
        alpha = self.pairs.kernel_alpha(params.alpha)
        log_k = log_kernel(jnp.maximum(matmul(points, centres.T), 0), alpha)
        own = jax.nn.one_hot(batch.y, n_classes, dtype=log_k.dtype)
        errors = optax.softmax_cross_entropy(log_k, optax.smooth_labels(own, self.smoothing))
        return self.pairs(batch, params) + self.weight * errors.mean(where=batch.mask)
