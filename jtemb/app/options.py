"""The arguments and flags that several verbs share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jtemb.app.targets import file_name


def output_option(metavar: str, text: str) -> Any:
    return Option("--output", "-o", metavar=metavar, parser=file_name, help=text)


Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by `jtemb fit`.")]
Data = Annotated[
    Path, Argument(metavar="DATA", help="A folder of images, an image, a table or an .npz file.")
]
Json = Annotated[bool, Option("--json", help="Give the result as JSON.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="A table's column of labels.")]
Decimal = Annotated[str | None, Option(metavar=".|,", help="A table's decimal mark, if in doubt.")]
Target = Annotated[Path | None, output_option("FILE", "Write here, not to the terminal.")]
Sheet = Annotated[
    Path | None, Option(metavar="PNG", parser=file_name, help="Also draw thumbnails.")
]
Labels = Annotated[Path | None, Option(metavar="FILE", help="A table of items' names and labels.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="A table's text encoding.")]
SheetName = Annotated[str | None, Option(metavar="NAME", help="The sheet of an .xlsx file.")]
Exclude = Annotated[list[str] | None, Option(metavar="GLOB", help="Leave these images out.")]
Skip = Annotated[bool, Option("--skip-unreadable", help="List bad images, and go on.")]
