"""The site's reference: each public name, and each of our types that those take or give."""

from collections.abc import Iterator
from pathlib import Path

import griffe

import jtemb

_MODULES = ("core", "features", "embedding", "classify", "data", "figures")
_OF_TYPES = (
    "The names above take or give these. Their places may change between releases, so do not "
    "import them."
)


def _defined(package: griffe.Module, path: str) -> griffe.Object:
    found = package[path.removeprefix("jtemb.")]
    return found.final_target if found.is_alias else found


def _public_paths(package: griffe.Module) -> dict[str, list[str]]:
    """By the module that exports them."""
    top = [name for name in jtemb.__all__ if name not in ("core", "objectives")]
    paths = {"jtemb": [f"jtemb.{name}" for name in top]}
    for module in _MODULES:
        paths[f"jtemb.{module}"] = own = []
        for name in getattr(jtemb, module).__all__:
            if name in top and getattr(jtemb, name) is getattr(getattr(jtemb, module), name):
                continue
            path = f"jtemb.{module}.{name}"
            # griffe takes a function that is named like its module for the module.
            own.append(f"{path}.{name}" if _defined(package, path).is_module else path)
    return paths


def _annotations(thing: griffe.Object) -> Iterator[griffe.Expr | str | None]:
    if isinstance(thing, griffe.Function):
        yield from (thing.returns, *(parameter.annotation for parameter in thing.parameters))
    elif isinstance(thing, griffe.Class):
        yield from thing.bases
        for name, member in thing.members.items():
            if not name.startswith("_") or name in ("__init__", "__call__"):
                yield from _annotations(member)
    elif isinstance(thing, griffe.Attribute):
        # At the top of a module, it is an alias of other types.
        yield thing.value if thing.parent and thing.parent.is_module else thing.annotation


def _is_a_type(thing: griffe.Object) -> bool:
    if isinstance(thing, griffe.Attribute):
        return not str(thing.value).startswith("TypeVar(")
    return thing.is_class


def _named_types(package: griffe.Module, thing: griffe.Object) -> Iterator[griffe.Object]:
    for annotation in _annotations(thing):
        for part in annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else ():
            if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("jtemb."):
                yield from filter(_is_a_type, [_defined(package, part.canonical_path)])


def _types_of(package: griffe.Module, public: list[str]) -> list[str]:
    """The types that the `public` names mention, and those that these types mention in turn."""
    waiting = [_defined(package, path) for path in public]
    seen, types = {thing.path for thing in waiting}, []
    while waiting:
        for found in _named_types(package, waiting.pop()):
            if found.path not in seen:
                seen.add(found.path)
                types.append(found)
                waiting.append(found)
    return [found.path for found in sorted(types, key=lambda found: (found.name, found.path))]


def reference(root: Path) -> str:
    package = griffe.load("jtemb", search_paths=[root])
    public, lines = _public_paths(package), ["# Every argument"]
    for module, paths in public.items():
        lines += [f"## {module}", *(f"::: {path}" for path in paths)]
    types = _types_of(package, [path for paths in public.values() for path in paths])
    options = "\n    options: {show_root_full_path: false}"
    lines += ["## Types", _OF_TYPES, *(f"::: {path}{options}" for path in types)]
    return "\n\n".join(lines)
