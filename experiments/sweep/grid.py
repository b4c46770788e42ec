"""`--set` and `--labels`: the grid of settings, and a recipe at one of its points."""

import argparse
import ast
import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import product
from typing import NamedTuple

from sklearn.base import BaseEstimator

from experiments.sweep.recipes import Steps, imported

LABELS = "labels"
_IMPORT = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


class Axis(NamedTuple):
    """A setting, and the values that it takes, as they were typed."""

    name: str
    texts: tuple[str, ...]


def _split_at_commas(text: str) -> list[str]:
    """But for those in brackets, so that `(64,),(64,64)` is two values."""
    parts, depth = [""], 0
    for letter in text:
        depth += (letter in "([{") - (letter in ")]}")
        if letter == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += letter
    if depth:
        raise argparse.ArgumentTypeError(f"the brackets in {text!r} do not match")
    return [part.strip() for part in parts]


def _axis(name: str, text: str) -> Axis:
    texts = _split_at_commas(text)
    if "" in texts or len(set(texts)) < len(texts):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty value, or has one twice")
    return Axis(name, tuple(texts))


def setting(text: str) -> Axis:
    """For argparse: STEP__NAME=VALUE,VALUE."""
    name, equals, values = text.partition("=")
    if not equals or "__" not in name:
        raise argparse.ArgumentTypeError(f"{text!r} is not like embedding__beta=0.01,0.1")
    return _axis(name, values)


def shares(text: str) -> Axis:
    """For argparse: PERCENT,PERCENT."""
    axis = _axis(LABELS, text)
    if not all(0 < float(share) <= 100 for share in axis.texts):
        raise argparse.ArgumentTypeError("must be above 0, and at most 100")
    return axis


def value_of(text: str) -> object:
    """A Python literal, what MODULE:NAME names, or else the text itself."""
    if _IMPORT.fullmatch(text):
        return imported(text, "--set")
    try:
        # As text, "false" would count as true.
        return ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text


def _inner(owner: object) -> dict[str, object]:
    """A pipeline's steps, an estimator's arguments, or a loss's fields."""
    if isinstance(owner, dict):
        return owner
    if isinstance(owner, BaseEstimator):
        return dict(owner.get_params(deep=False))
    if is_dataclass(owner) and not isinstance(owner, type) and not hasattr(owner, "apply"):
        return {field.name: getattr(owner, field.name) for field in fields(owner)}
    return {}


def setting_names(owner: object) -> Iterator[str]:
    for name, inner in _inner(owner).items():
        yield name
        yield from (f"{name}__{deeper}" for deeper in setting_names(inner))


def _changed(owner: object, path: Sequence[str], value: object) -> object:
    """A shallow copy, so that a grid's points are seen to share all that is not set."""
    name, *deeper = path
    change = {name: _changed(_inner(owner)[name], deeper, value) if deeper else value}
    if isinstance(owner, BaseEstimator):
        return copy(owner).set_params(**change)
    return replace(owner, **change)  # type: ignore[type-var]


def _with_setting(steps: Steps, name: str, text: str) -> Steps:
    step, *path = name.split("__")
    return steps | {step: _changed(steps[step], path, value_of(text))}


def described(settings: Mapping[str, str]) -> str:
    """As part of a file's name."""
    text = "".join(f",{name}={value}" for name, value in settings.items())
    return re.sub(r"[^\w,=.()+-]", ".", text.replace(" ", ""))


@dataclass(frozen=True, eq=False)
class Variant:
    """A recipe at one point of the grid. Its `name` holds the settings that have several values."""

    name: str
    recipe: str
    settings: dict[str, str]

    @property
    def labelled_share(self) -> float:
        return float(self.settings.get(LABELS, 100)) / 100

    @property
    def imports(self) -> list[str]:
        return [x for x in (self.recipe, *self.settings.values()) if _IMPORT.fullmatch(x)]

    def applied(self, steps: Steps) -> Steps:
        for name, text in self.settings.items():
            if name != LABELS:
                steps = _with_setting(steps, name, text)
        return steps


def _variant(recipe: str, steps: Steps, axes: Sequence[Axis], texts: Sequence[str]) -> Variant:
    """Of the grid's point `texts`, a recipe takes the settings that it has."""
    settings, swept = {}, {}
    for axis, text in zip(axes, texts, strict=True):
        if axis.name in setting_names(steps):
            steps = _with_setting(steps, axis.name, text)
        elif axis.name != LABELS:
            continue
        settings[axis.name] = text
        if len(axis.texts) > 1:
            swept[axis.name] = text
    return Variant(recipe + described(swept), recipe, settings)


def variants_of(recipes: Mapping[str, Steps], axes: Sequence[Axis]) -> list[Variant]:
    """Each recipe at each point of the grid. A setting that no recipe has is refused."""
    names = [axis.name for axis in axes]
    for name in (name for name in names if names.count(name) > 1):
        raise SystemExit(f"--set {name} is given twice. Put commas between its values.")
    # An objective must be set before any of its fields.
    axes = sorted(axes, key=lambda axis: max(1, axis.name.count("__")))
    variants: dict[str, Variant] = {}
    for recipe, steps in recipes.items():
        for texts in product(*(axis.texts for axis in axes)):
            variant = _variant(recipe, steps, axes, texts)
            if variants.setdefault(variant.name, variant).settings != variant.settings:
                raise SystemExit(f"Two points of the grid would share the name {variant.name}.")
    for name in names:
        if not any(name in variant.settings for variant in variants.values()):
            known = {x for steps in recipes.values() for x in setting_names(steps)}
            nearest = " or ".join(difflib.get_close_matches(name, sorted(known), 2, 0))
            raise SystemExit(f"No recipe has --set {name}. Did you mean {nearest}?")
    return list(variants.values())
