"""Writing a file so that a reader sees the old one or the new one, never a part."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, which renaming would destroy."""
    named = path.as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return named or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x+b") as stream:
            if target.exists():
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` only once all of it is on the disk.

    A link and a file's permissions stay. A pipe or a device is written through, at the end.
    """
    try:
        if not is_stream(Path(path)):
            with _replacing(Path(os.path.realpath(path))) as stream:
                yield stream
            return
        whole = io.BytesIO()
        yield whole
        with Path(path).open("ab") as stream:
            stream.write(whole.getbuffer())
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def cache_folder() -> Path:
    """Where compiled code and unfinished work are kept."""
    return Path(os.environ.get("JTEMB_CACHE_DIR", "~/.cache/jtemb")).expanduser()
