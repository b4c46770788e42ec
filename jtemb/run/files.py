"""Writing a file so that a reader sees the old one or the new one, never a part."""

import hashlib
import io
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, which renaming would destroy."""
    named = path.as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return named or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def _replacing(target: Path, mode: int | None) -> Iterator[BinaryIO]:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x+b") as stream:
            if target.exists():
                shutil.copymode(target, partial)
            elif mode is not None:
                partial.chmod(mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: str | os.PathLike[str], mode: int | None = None) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` only once all of it is on the disk.

    A link and a file's permissions stay, and a new file gets `mode`. A pipe or a device is written
    through, at the end.
    """
    try:
        if not is_stream(Path(path)):
            with _replacing(Path(os.path.realpath(path)), mode) as stream:
                yield stream
            return
        whole = io.BytesIO()
        yield whole
        with Path(path).open("ab") as stream:
            stream.write(whole.getbuffer())
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def version_of(path: str | os.PathLike[str]) -> tuple[int, ...]:
    """Changes whenever the file does."""
    status = Path(path).stat() if Path(path).is_file() else None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else ()


@contextmanager
def one_writer(path: Path) -> Iterator[None]:
    """Keep other writers waiting. The lock is a file beside this one, which is itself replaced."""
    if is_stream(path):
        yield
        return
    path = Path(os.path.realpath(path))
    name = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    with FileLock(lock := path.with_name(f".{name}.lock")):
        try:
            yield
        finally:
            # A waiting writer sees that its file is gone, and makes another.
            with suppress(OSError):
                lock.unlink()


def cache_folder() -> Path:
    """Where compiled code and unfinished work are kept."""
    return Path(os.environ.get("JTEMB_CACHE_DIR", "~/.cache/jtemb")).expanduser()


def drops_damaged_programs(show: Callable[..., None], folder: Path) -> Callable[..., None]:
    """A `warnings.showwarning`. JAX only warns of a damaged entry in its cache, and keeps it."""

    def show_or_drop(message: Any, *arguments: Any, **options: Any) -> None:
        named = re.match(
            r"Error reading persistent compilation cache entry for '([\w.-]+)'", str(message)
        )
        for entry in folder.glob(f"{named[1]}-*") if named else ():
            entry.unlink(missing_ok=True)
        if not named:
            show(message, *arguments, **options)

    return show_or_drop
