"""Checks on settings, with messages that name the setting."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")


def check_number(name: str, value: object, *, positive: bool, below: float = math.inf) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < below or (positive and value == 0):
        lower = "above 0" if positive else "of at least 0"
        upper = "" if below == math.inf else f" and below {below:g}"
        raise ValueError(f"{name} must be a finite number {lower}{upper}, got {value!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
