"""The `jtemb` command, in this process, so that its runs share what they compile."""

import io
import json
from contextlib import redirect_stdout
from typing import Any

from jtemb import cli


def command(*arguments: object) -> Any:
    """What the command prints with --json."""
    with redirect_stdout(io.StringIO()) as printed:
        if cli.run([*map(str, arguments), "--json"]):
            raise RuntimeError(f"jtemb {arguments[0]} failed.")
    return json.loads(printed.getvalue())
