"""Settings as pytrees: numbers are leaves, which can be swept, and sizes are static."""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array

Class = TypeVar("Class", bound=type)


class Foreign:
    """A user's code, equal to no other: it may have changed since it was last compiled."""

    def __init__(self, function: Any) -> None:
        self.function: Any = function.function if isinstance(function, Foreign) else function
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __call__(self, *arguments: Any, **options: Any) -> Array:
        return jnp.asarray(self.function(*arguments, **options))


def is_pytree(value: object) -> bool:
    return not jax.tree_util.all_leaves([value])


def static(*, default: Any = MISSING) -> Any:
    """A field that decides the program, and so is compiled in."""
    return field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: Class) -> Class:
    """A frozen dataclass that passes through `jit` and `vmap`."""
    made: Any = dataclass(frozen=True)(cls)
    fixed = [one.name for one in fields(made) if one.metadata.get("static")]
    traced = [one.name for one in fields(made) if one.name not in fixed]

    # Under `register_dataclass`, two classes of one shape have equal structures, and `jit` then
    # now and again runs one's program for the other. So the class is part of the static data.
    def flatten(value: Any) -> tuple[list[Any], Any]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(value, name)) for name in traced]
        return children, (cls, *(getattr(value, name) for name in fixed))

    def unflatten(settings: Any, children: Any) -> Any:
        return made(**dict(zip([*traced, *fixed], [*children, *settings[1:]], strict=True)))

    jax.tree_util.register_pytree_with_keys(made, flatten, unflatten)
    return cls
