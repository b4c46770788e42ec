"""The loss of one embedded minibatch, before the penalty."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jtemb.core import hardware
from jtemb.core.batches import Batch
from jtemb.core.checks import check_choice
from jtemb.core.distances import Distance, check_distance, squared_distances
from jtemb.core.kernels import LogKernel, check_kernel, log_of
from jtemb.core.numerics import AnyArray, Number, pad_rows
from jtemb.core.objectives import NAMED_OBJECTIVES, NORMALIZATIONS, Objective, mcml, supcon
from jtemb.core.pytrees import Foreign, is_pytree, pytree, static

# Beyond these, a learned alpha changes nothing but would overflow.
_LOG_ALPHA_RANGE = (-7.0, 16.0)


class Params(NamedTuple):
    """All that is trained: the map's `weights`, alpha, and the loss's own `head`.

    >>> print(core.Params(weights=None, log_alpha=0.0).alpha)
    1.0
    """

    weights: Any
    log_alpha: Any
    head: Any = None

    @property
    def alpha(self) -> Array:
        return jnp.exp(jnp.clip(self.log_alpha, *_LOG_ALPHA_RANGE))


class Loss(ABC):
    """A loss of embedded rows, which may have parameters of its own. Give it as `objective=`.

    Under `@core.pytree` its fields are leaves, which `vmap` can sweep.

    >>> class Pull(core.Loss):
    ...     def init(self, key, n_classes, d):
    ...         return jax.random.normal(key, (n_classes, d))
    ...     def __call__(self, batch, params, key=None):
    ...         return ((batch.z - params.head[batch.y]) ** 2).sum(1).mean(where=batch.mask)
    >>> x, y = jnp.eye(6), jnp.arange(6) % 3
    >>> core.fit(jax.random.key(0), core.linear(2), x, y, objective=Pull(), n_epochs=1).head.shape
    (3, 2)
    """

    def init(self, key: Array, n_classes: Any, d: int) -> Any:
        """`params.head`: a pytree of floats that is trained with the map, under the same penalty.

        `n_classes` is None unless the target is classes counted from 0. If those are traced, give
        it to `core.fit`.
        """
        return None

    @abstractmethod
    def __call__(self, batch: Batch, params: Params, key: Array | None = None) -> Array:
        """A scalar, from the points `batch.z`, their `batch.y`, `params.head` and `params.alpha`.

        Rows where `batch.mask` is False must not count. `key` is None where there may be no noise.
        """


@jax.tree_util.register_static
@dataclass(frozen=True)
class PairLoss(Loss):
    """An objective with its kernel and distance. `normalization=None` is its own default.

    With groups, the loss is the mean of the objective over them. An objective of your own is given
    `kernel` and `distance` only where they are functions or "cosine".

    >>> loss = core.PairLoss(core.nca, kernel="gaussian")
    >>> z, y = jnp.array([[0.0], [0.0], [9.0], [9.0]]), jnp.array([0, 0, 1, 1])
    >>> print(loss.of_points(z, y, jnp.ones(4, bool), 1.0))
    -1.0
    """

    objective: Objective = mcml
    kernel: LogKernel = "t"
    normalization: str | None = None
    learn_alpha: bool = True
    distance: Distance = "euclidean"

    def __post_init__(self) -> None:
        check_kernel(self.kernel)
        check_distance(self.distance)
        check_choice("normalization", self.normalization, (None, *NORMALIZATIONS))
        if isinstance(self.objective, str):
            object.__setattr__(self, "objective", NAMED_OBJECTIVES[self.objective])
        if not any(self.objective is own for own in NAMED_OBJECTIVES.values()):
            object.__setattr__(self, "objective", Foreign(self.objective))
        for name in ("kernel", "distance"):
            if callable(given := getattr(self, name)):
                object.__setattr__(self, name, Foreign(given))
                if self.objective is supcon:
                    raise ValueError(f"supcon has a {name} of its own, and takes no function.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A jitted function cannot be pickled, so ours go by their names."""
        names = {function: name for name, function in NAMED_OBJECTIVES.items()}
        objective = names.get(self.objective, self.objective)
        settings = (self.kernel, self.normalization, self.learn_alpha, self.distance)
        return PairLoss, (objective, *settings)

    def kernel_alpha(self, alpha: Any) -> Any:
        """Alpha as the kernel takes it: None for the Gaussian, and held still unless learned."""
        if self.kernel == "gaussian":
            return None
        return alpha if self.learn_alpha else lax.stop_gradient(alpha)

    def log_kernel(self, squared_distance: AnyArray, alpha: Any) -> AnyArray:
        return log_of(self.kernel, squared_distance, self.kernel_alpha(alpha))

    def of_points(self, z: Array, y: Any, mask: Any, alpha: Any) -> Array:
        options: dict[str, object] = {}
        if self.normalization is not None:
            options["normalization"] = self.normalization
        if callable(self.kernel):
            options["kernel"] = self.kernel
        if self.distance != "euclidean" and self.objective is not supcon:
            options["distance"] = self.distance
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
class CentreLoss(Loss):
    """`pairs`, plus `weight` times MCML by rows between the points and a centre for each class.

    Q is a point's kernel over the centres. P is its own class, with the share `smoothing` spread
    over all. Centres hold still where a minibatch's points do not, so a network learns from them
    in fewer steps. They are 2 / sqrt(d) times the `head`, which starts as N(0, 1) draws.

    >>> core.CentreLoss().init(jax.random.key(0), n_classes=3, d=2).shape
    (3, 2)
    """

    pairs: PairLoss = PairLoss()
    weight: Number = 8.0
    smoothing: Number = 0.2

    def init(self, key: Array, n_classes: Any, d: int) -> Array:
        if n_classes is None:
            raise ValueError(
                "CentreLoss needs classes counted from 0, and n_classes if they are traced."
            )
        return jax.random.normal(key, (n_classes, d))

    def __call__(self, batch: Batch, params: Params, key: Array | None = None) -> Array:
        n_classes, d = params.head.shape
        squared = squared_distances(batch.z, params.head * (2 / d**0.5), self.pairs.distance)
        log_k = self.pairs.log_kernel(squared, params.alpha)
        own = jax.nn.one_hot(batch.y, n_classes, dtype=log_k.dtype)
        errors = optax.softmax_cross_entropy(log_k, optax.smooth_labels(own, self.smoothing))
        return self.pairs(batch, params) + self.weight * errors.mean(where=batch.mask)


@pytree
class _Given(Loss):
    """A user's loss, as `leaves` if it is a pytree. `whole` equals no other, as for a function."""

    leaves: Any
    whole: Foreign = static()
    learn_alpha: bool = static()

    def init(self, key: Array, n_classes: Any, d: int) -> Any:
        return (self.leaves or self.whole.function).init(key, n_classes, d)

    def __call__(self, batch: Batch, params: Params, key: Array | None = None) -> Array:
        if not self.learn_alpha:
            params = params._replace(log_alpha=lax.stop_gradient(params.log_alpha))
        return jnp.asarray((self.leaves or self.whole)(batch, params, key))


def as_loss(
    objective: Any,
    kernel: LogKernel = "t",
    normalization: str | None = None,
    learn_alpha: bool = True,
    distance: Distance = "euclidean",
) -> Loss:
    """What `objective=` takes: a `Loss`, or a function of the points like `mcml`."""
    if isinstance(objective, type) and issubclass(objective, Loss):
        raise ValueError(f"objective must be an instance, such as {objective.__name__}().")
    if not isinstance(objective, Loss):
        return PairLoss(objective, kernel, normalization, learn_alpha, distance)
    if (kernel, normalization, distance) != ("t", None, "euclidean"):
        raise ValueError(
            "A Loss has its own kernel, distance and normalization, such as its PairLoss's."
        )
    return _Given(objective if is_pytree(objective) else None, Foreign(objective), learn_alpha)
