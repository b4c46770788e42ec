"""Settings as pytrees: numbers are leaves, which can be swept, and sizes are static."""

from dataclasses import MISSING, dataclass, field
from typing import Any, TypeVar, dataclass_transform

import jax

Class = TypeVar("Class", bound=type)


def static(*, default: Any = MISSING) -> Any:
    """A field that decides the program, and so is compiled in."""
    return field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: Class) -> Class:
    """A frozen dataclass that passes through `jit` and `vmap`."""
    jax.tree_util.register_dataclass(dataclass(frozen=True)(cls))
    return cls
