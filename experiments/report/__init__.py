"""The tables in the docs, generated from the records in `experiments/results/`."""

import re
from pathlib import Path

from experiments.harness.run import ROOT
from experiments.report import (  # noqa: F401
    care,
    headline,
    papers,
    practice,
    scaling,
    speed,
    tails,
    unlabelled,
)
from experiments.report.records import TABLES, hardware, markdown
from jtemb.run.files import atomic_write

_MARKED = re.compile(r"(<!-- table: ([\w -]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _rendered(marked: re.Match[str]) -> str:
    name, *arguments = marked[2].split()
    if name == "hardware":
        return marked[1] + hardware(*arguments) + marked[3]
    header, *rows = TABLES[name](*arguments)
    return marked[1] + markdown(header, rows) + marked[3]


def rendered_docs() -> dict[Path, str]:
    """Each page as it should read, with every marked table made afresh."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    return {path: _MARKED.sub(_rendered, path.read_text(encoding="utf-8")) for path in pages}


def update_docs() -> None:
    for path, text in rendered_docs().items():
        with atomic_write(path) as stream:
            stream.write(text.encode())
