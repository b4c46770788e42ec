"""A name for the code behind a result, which changes whenever that code does."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_LIBRARIES = ("jax", "jaxlib", "jaxopt", "optax", "numpy", "scipy", "scikit-learn")
_OURS = ("jtemb", "experiments")
# This reads records, and makes none. It imports most experiments, for their cells' names.
_READS_RECORDS = "experiments.report"
_DOCUMENTED = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


class _Source(NamedTuple):
    digest: str
    imports: frozenset[Path]


def _is_installed(path: Path) -> bool:
    standard_library = Path(inspect.__file__).parent
    in_packages = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(in_packages) or path.is_relative_to(standard_library)


def _module_at(place: Path) -> Path | None:
    files = (place / "__init__.py", place.with_name(f"{place.name}.py"))
    return next(filter(Path.is_file, files), None)


def _place_of(module: str) -> Path | None:
    """Where one of our modules or a user's would lie, less its suffix. Nothing is imported."""
    package, *inner = module.split(".")
    if package in sys.stdlib_module_names or module.startswith(_READS_RECORDS):
        return None
    try:
        spec = find_spec(package)
    except ValueError:  # A module that was made in memory.
        return None
    if spec is None or not (spec.submodule_search_locations or spec.has_location):
        return None
    top = Path(next(iter(spec.submodule_search_locations or ()), None) or str(spec.origin))
    if package not in _OURS and _is_installed(top):
        return None
    return top.with_name(package).joinpath(*inner)


def _imports(tree: ast.Module, path: Path) -> Iterator[Path | None]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            places = (_place_of(alias.name) for alias in node.names)
            yield from (_module_at(place) for place in places if place)
        elif isinstance(node, ast.ImportFrom):
            if node.level:
                place = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            elif (found := _place_of(node.module or "")) is not None:
                place = found
            else:
                continue
            yield from (_module_at(place / x.name) or _module_at(place) for x in node.names)


@cache
def _source(path: Path) -> _Source:
    """Each file is read once: a long run keeps the code that it imported, whatever is edited."""
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    digest = hashlib.sha256(ast.dump(tree).encode()).hexdigest()
    return _Source(digest, frozenset(filter(None, _imports(tree, path))))


def _file_of(thing: object) -> Path | None:
    """The file of a module, a class or a function, or of any other object's class."""
    while isinstance(thing, partial):
        thing = thing.func
    if not (inspect.ismodule(thing) or inspect.isclass(thing) or hasattr(thing, "__qualname__")):
        thing = type(thing)
    module = thing if inspect.ismodule(thing) else inspect.getmodule(thing)
    path = Path(getattr(module, "__file__", None) or "")
    if path.suffix != ".py" or not path.is_file():
        return None
    is_ours = getattr(module, "__name__", "").partition(".")[0] in _OURS
    return path if is_ours or module is thing or not _is_installed(path) else None


def files_behind(*things: object) -> set[Path]:
    """The files that define these, and all that those import but for installed libraries."""
    files: set[Path] = set()
    waiting = set(filter(None, map(_file_of, things)))
    while waiting:
        files.add(path := waiting.pop())
        waiting |= _source(path).imports - files
    return files


def code_digest(files: set[Path]) -> str:
    """Of what these files do, and the libraries' versions. Comments and layout do not count."""
    parts = sorted(f"{path.name} {_source(path).digest}" for path in files)
    parts += [f"{name} {_version(name)}" for name in _LIBRARIES]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


_version = cache(version)
