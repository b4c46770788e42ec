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
# JAX's names for rounded products. XLA refuses the first on a card with no bfloat16 units.
_ROUNDED, _ROUNDED_BY_CASTS = "BF16_BF16_F32", "bfloat16"
_FIRST_WITH_BFLOAT16 = 8


def platform() -> str:
    chosen = jax.default_device.value
    return jax.default_backend() if chosen is None else str(getattr(chosen, "platform", chosen))


def on_cpu() -> bool:
    return platform() == "cpu"


def compute_capability() -> str:
    """As in "7.5" for an NVIDIA GPU. Other devices have a name here, or nothing."""
    chosen = jax.default_device.value
    device = chosen if hasattr(chosen, "platform") else jax.local_devices(backend=chosen)[0]
    return str(getattr(device, "compute_capability", ""))


def _is_old_gpu() -> bool:
    major = compute_capability().partition(".")[0]
    return major.isdigit() and int(major) < _FIRST_WITH_BFLOAT16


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
    """Under "auto", that is on a TPU, or a GPU that has units for it."""
    check_choice("precision", precision, PRECISIONS)
    if precision == "auto":
        return not (on_cpu() or _is_old_gpu())
    return precision == "bfloat16"


def products_in(precision: str) -> AbstractContextManager[None]:
    """Set the precision of every product that names none. `numerics.matmul` stays exact.

    "bfloat16" rounds a product's inputs, and still adds up in float32.
    """
    if not in_bfloat16(precision):
        return jax.default_matmul_precision("highest")
    return jax.default_matmul_precision(_ROUNDED_BY_CASTS if _is_old_gpu() else _ROUNDED)


def rounds_products() -> bool:
    return jax.default_matmul_precision.value in (_ROUNDED, _ROUNDED_BY_CASTS)


def narrowed(x: Array) -> Array:
    """Activations as the next product takes them, so that they cross memory in half the bytes."""
    return x.astype(jnp.bfloat16) if rounds_products() else x


def product(a: ArrayLike, b: ArrayLike) -> Array:
    """A product of features or of a map. A CPU obeys `products_in` only if it is given bfloat16."""
    if not rounds_products():
        return jnp.matmul(a, b)
    rounded, dtype = (narrowed(jnp.asarray(x)) for x in (a, b)), jnp.result_type(a, b, jnp.float32)
    return jnp.matmul(*rounded, preferred_element_type=jnp.float32).astype(dtype)
