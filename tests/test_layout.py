import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A part may import those on the lines above its own.
LAYERS = [
    {"core", "flags"},
    {"run"},
    {"reading"},
    {"data", "figures", "gradients", "objectives"},
    {"features"},
    {"classify"},
    {"embedding"},
    {"model"},
    {"report"},
    {"cli"},
    {"__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
SOURCES = [path for path in (ROOT / "jtemb").rglob("*.py") if path != ROOT / "jtemb/__init__.py"]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    for path in SOURCES:
        own = path.relative_to(ROOT).with_suffix("").parts[1]
        for package, part, *_ in (f"{name}.".split(".") for name in imported(path)):
            assert package not in ("experiments", "tests"), path
            if package == "jtemb" and part not in ("", own, "__version__"):
                # What `jtemb` itself exports is the model's, or below it.
                assert LEVEL.get(part, LEVEL["model"]) < LEVEL[own], (path, part)


@pytest.mark.parametrize("package", ["sklearn", "scipy", "pandas", "psutil", "tqdm"])
def test_the_core_needs_nothing_of_the_host(package):
    core = [path for path in SOURCES if "core" in path.relative_to(ROOT).parts]
    assert core and not [p for p in core for name in imported(p) if name.startswith(package)]


def test_one_module_imports_jaxopt():
    users = [path.name for path in SOURCES if any(x[:6] == "jaxopt" for x in imported(path))]
    assert users == ["minimize.py"]


def test_the_command_only_parses_and_prints():
    parts = {name.split(".")[1] for name in imported(ROOT / "jtemb/cli.py") if "jtemb." in name}
    assert parts == {"flags", "report", "run"}


def test_no_layer_calls_another_objects_private_method():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            private = isinstance(node, ast.Attribute) and re.match(
                "_(?!_|replace|fields|asdict)", node.attr
            )
            assert not private or ast.unparse(node.value) in ("self", "super()"), (path, node.attr)
