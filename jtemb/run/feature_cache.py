"""Images' features on disk, by their pixels and their extractor, in one SQLite file."""

import io
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from jtemb.run.callbacks import note
from jtemb.run.files import cache_folder

_LIMIT, _USUAL_GIB = "JTEMB_FEATURE_CACHE_GIB", 4
_SECONDS_TO_WAIT = 60
# Deleted features are written over, and the file shrinks.
_SCHEMA = """
PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = ON; PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS features (key TEXT UNIQUE, item TEXT, checksum INTEGER, npy BLOB);
CREATE INDEX IF NOT EXISTS by_item ON features (item);
"""


def _path() -> Path:
    return cache_folder() / "features" / "features.sqlite"


def limit_bytes() -> int:
    try:
        gib = float(os.environ.get(_LIMIT) or _USUAL_GIB)
    except ValueError:
        gib = -1
    if not 0 <= gib < np.inf:
        raise ValueError(f"{_LIMIT} must be a number of 0 or more, not {os.environ[_LIMIT]!r}.")
    return int(gib * 2**30)


@contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    """One transaction, so that a process that is killed leaves all of it or none."""
    _path().parent.mkdir(0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(_path(), _SECONDS_TO_WAIT)) as connection, connection:
        connection.executescript(_SCHEMA)
        yield connection


def _used_bytes(connection: sqlite3.Connection) -> int:
    query = (
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(connection.execute(query).fetchone()[0])


class FeatureCache:
    """A cache that fails is named once, and the work goes on without it."""

    def __init__(self, *, writes: bool = True) -> None:
        self.limit = limit_bytes()
        self.reads = self.limit > 0
        self.writes = writes and self.reads

    def _give_up(self, error: Exception) -> None:
        self.reads = self.writes = False
        note(f"Features are not cached, since {_path()} fails: {error}. See `jtemb cache --clear`.")

    def get(self, keys: Sequence[str]) -> list[np.ndarray | None]:
        if not (self.reads and os.path.exists(_path())):  # noqa: PTH110
            return [None] * len(keys)
        query = "SELECT checksum, npy FROM features WHERE key = ?"
        try:
            with _opened() as connection:
                found = [connection.execute(query, [key]).fetchone() for key in keys]
        except (sqlite3.Error, OSError) as error:
            self._give_up(error)
            return [None] * len(keys)
        return [
            np.load(io.BytesIO(x[1])) if x and x[0] == zlib.crc32(x[1]) else None for x in found
        ]

    def put(self, keys: Sequence[str], items: Sequence[str], features: np.ndarray) -> None:
        """`items` are the images' ids, for `forget`. The oldest features make room."""
        if not self.writes:
            return
        try:
            with _opened() as connection:
                for key, item, own in zip(keys, items, features, strict=True):
                    np.save(stream := io.BytesIO(), own)
                    row = key, item, zlib.crc32(stream.getvalue()), stream.getvalue()
                    connection.execute("INSERT OR REPLACE INTO features VALUES (?, ?, ?, ?)", row)
                oldest = "DELETE FROM features WHERE rowid = (SELECT min(rowid) FROM features)"
                while _used_bytes(connection) > self.limit:
                    if not connection.execute(oldest).rowcount:
                        break
        except (sqlite3.Error, OSError) as error:
            self._give_up(error)

    def forget(self, items: Sequence[str]) -> None:
        """Delete all the features of the images with these ids."""
        if not os.path.exists(_path()):  # noqa: PTH110
            return
        try:
            with _opened() as connection:
                connection.executemany("DELETE FROM features WHERE item = ?", zip(items))
        except (sqlite3.Error, OSError) as error:
            self._give_up(error)


def cache(*, clear: bool = False) -> dict[str, str | int]:
    """The `file` of images' cached features, its `bytes` and its `limit`. `clear` empties it."""
    if clear:
        for file in _path().parent.glob(f"{_path().name}*"):
            file.unlink(missing_ok=True)
    size = _path().stat().st_size if _path().exists() else 0
    return {"file": str(_path()), "bytes": size, "limit": limit_bytes()}
