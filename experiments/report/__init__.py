"""The tables in the docs, generated from the records in `experiments/results/`."""

import re
from pathlib import Path

from experiments.harness.run import ROOT
from experiments.report import (
    beyond,
    conv,
    paper,
    performance,
    practice,
    pretrained,
    slides,
    tables,
)
from jtemb.run.files import atomic_write

_MODULES = (paper, performance, practice, slides, beyond, conv, pretrained, tables)
TABLES = {name: table for module in _MODULES for name, table in module.TABLES.items()}
_MARKED = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rendered_docs() -> dict[Path, str]:
    """Each page as it should read, with every marked table made afresh."""
    return {
        path: _MARKED.sub(lambda m: m[1] + TABLES[m[2]]() + m[3], path.read_text(encoding="utf-8"))
        for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    }


def update_docs() -> None:
    for path, text in rendered_docs().items():
        with atomic_write(path) as stream:
            stream.write(text.encode())
