"""What a program knows of its devices while it is traced: their kind, number and precision."""

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from jtemb.core.checks import check_choice

AXIS = "rows"
DIVIDED = PartitionSpec(AXIS)
COPIED = PartitionSpec()
PRECISIONS = ("highest", "bfloat16", "auto")
_ROUNDED = "BF16_BF16_F32"


def platform() -> str:
    chosen = jax.default_device.value
    return jax.default_backend() if chosen is None else str(getattr(chosen, "platform", chosen))


def on_cpu() -> bool:
    return platform() == "cpu"


def n_dividing_devices() -> int:
    """How many devices the mesh in force divides rows among."""
    mesh = jax.sharding.get_abstract_mesh()
    return int(mesh.shape[AXIS]) if AXIS in mesh.auto_axes else 1


def divided(rows: Any) -> Any:
    """Gathered rows, shared out again among the devices."""
    return jax.lax.with_sharding_constraint(rows, DIVIDED) if n_dividing_devices() > 1 else rows


def runs_in_turn() -> bool:
    """Whether parts of a batch should run one after another, and not side by side."""
    return on_cpu() and n_dividing_devices() == 1


def in_bfloat16(precision: str) -> bool:
    """Under "auto", that is on a GPU or TPU."""
    check_choice("precision", precision, PRECISIONS)
    return not on_cpu() if precision == "auto" else precision == "bfloat16"


def products_in(precision: str) -> AbstractContextManager[None]:
    """Set the precision of every product that names none. `numerics.matmul` stays exact.

    "bfloat16" rounds a product's inputs, and still adds up in float32.
    """
    return jax.default_matmul_precision(_ROUNDED if in_bfloat16(precision) else "highest")


def rounds_products() -> bool:
    return bool(jax.default_matmul_precision.value == _ROUNDED)


def narrowed(x: Array) -> Array:
    """Activations as the next product takes them, so that they cross memory in half the bytes."""
    return x.astype(jnp.bfloat16) if rounds_products() else x


def product(a: ArrayLike, b: ArrayLike) -> Array:
    """A product of features or of a map. A CPU obeys `products_in` only if it is given bfloat16."""
    if not rounds_products():
        return jnp.matmul(a, b)
    rounded, dtype = (narrowed(jnp.asarray(x)) for x in (a, b)), jnp.result_type(a, b, jnp.float32)
    return jnp.matmul(*rounded, preferred_element_type=jnp.float32).astype(dtype)
