"""What a map is."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.checks import check_choice
from jtemb.core.hardware import PRECISIONS, products_in

# Each built-in map's arguments for noise in training, with their defaults and what turns them off.
_NOISE: dict[str, dict[str, tuple[object, ...]]] = {
    "conv": {"shift": (1 / 16, 0), "distortion": ("auto", None, 0), "reorient": (False,)},
    "mlp": {"dropout": (None, 0)},
    "table": {"dropout": (0.15, 0)},
}


def squared_weights(params: Any) -> Any:
    """The sum of the squares of every matrix and kernel in a pytree. Biases go free."""
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params) if leaf.ndim > 1)


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Map:
    """z = apply(params, x), for rows or images `x`.

    Args:
        init: `(key, x) -> params`, from example rows. `params` is any pytree of float arrays.
        apply: `(params, x) -> (n, d)` points.
        apply_training: for dropout or batch statistics, `(params, x, key) -> (points, params)`.
            The statistics are leaves of `params`, and come back updated. Optax optimisers call
            this. L-BFGS and CG need a loss without noise, and call `apply`.
        penalty: `params -> scalar`, which training multiplies by beta.
        is_linear: whether `apply` is linear in `params`. A line search then runs on the points.
        raw_input: whether `TEmbedding` should leave its input unscaled, unless told otherwise.

    >>> scaling = core.Map(lambda key, x: jnp.ones(x.shape[1]), lambda gains, x: gains * x)
    >>> x = jnp.array([[1.0, 2.0]])
    >>> print(scaling.apply(scaling.init(jax.random.key(0), x), x))
    [[1. 2.]]
    """

    init: Callable[[Array, Any], Any]
    apply: Callable[[Any, Any], Array]
    _: KW_ONLY
    apply_training: Callable[[Any, Any, Array], tuple[Array, Any]] | None = None
    penalty: Callable[[Any], Any] = squared_weights
    is_linear: bool = False
    raw_input: bool = False
    made_by: tuple[str, dict[str, Any]] | None = field(default=None, init=False)

    # Equal maps share compiled code. What a user's functions depend on cannot be seen, so such a
    # map equals only itself.
    def __eq__(self, other: object) -> bool:
        known = isinstance(other, Map) and self.made_by is not None
        return self is other or (known and self.made_by == getattr(other, "made_by", None))

    def __hash__(self) -> int:
        return id(self) if self.made_by is None else hash(self.made_by[0])

    def __repr__(self) -> str:
        name, arguments = self.made_by or ("Map", {"init": self.init, "apply": self.apply})
        return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"

    def check_without_noise(self) -> None:
        """For a solver that calls only `apply`: refuse noise that a built-in map was asked for."""
        name, arguments = self.made_by or ("", {})
        for argument, harmless in _NOISE.get(name, {}).items():
            value = arguments[argument]
            if isinstance(value, jax.core.Tracer) or value not in harmless:
                raise ValueError(
                    f"{argument}={value!r} of core.{name} is for Adam, Muon or another optax "
                    "optimiser. L-BFGS and CG need a loss without noise."
                )

    def with_precision(self, precision: str) -> "Map":
        """This map with its products in "highest", "bfloat16" or "auto" precision."""
        plain = [getattr(self, name) for name in ("apply", "apply_training")]
        apply, training = (f and _InPrecision(getattr(f, "plain", f), precision) for f in plain)
        changed = replace(self, apply=apply, apply_training=training)
        if self.made_by is None:
            return changed
        return built_in(changed, self.made_by[0], **self.made_by[1] | {"precision": precision})


def built_in(map_: Map, name: str, **arguments: Any) -> Map:
    """Note what made one of jtemb's own maps, for model files and for equality.

    `dataclasses.replace` drops the note, so a changed map is never taken for the original.
    """
    object.__setattr__(map_, "made_by", (name, arguments))
    return map_


class _InPrecision:
    def __init__(self, plain: Callable[..., Any], precision: str) -> None:
        check_choice("precision", precision, PRECISIONS)
        self.plain, self.precision = plain, precision

    def __call__(self, *arguments: Any) -> Any:
        with products_in(self.precision):
            return self.plain(*arguments)
