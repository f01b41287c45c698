"""Noticing that SQLite's files were deleted, moved or replaced under an open connection, and putting them back.

The operating system keeps a deleted file for as long as a process has it open. So SQLite goes on working and reports
no error, though the next process would find nothing. The same fact lets us recover: the open connection still sees
every commit, and can write them all to a new file under the old name.
"""

import logging
import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

from otel_deadline_processor.errors import Unavailable

_log = logging.getLogger(__name__)


class Files:
    """Which files a connection has just opened at `path`: the database, its write-ahead log and the log's index."""

    def __init__(self, path: str) -> None:
        self._paths = (path, *_companions(Path(path).resolve()))
        self._opened = [_identity(_status(each)) for each in self._paths]
        database = Path(path).stat()
        self._mode, self._size = stat.S_IMODE(database.st_mode), database.st_size
        self._overwritten = self._damaged = False

    def in_place(self) -> bool:
        """Whether a process that started now would open the same files, and find in them what we wrote."""
        found = list(map(_status, self._paths))
        if found[0] and _identity(found[0]) == self._opened[0]:
            self._overwritten |= found[0].st_size < self._size  # The stage never makes the file smaller.
            self._size = found[0].st_size
        return not self._overwritten and list(map(_identity, found)) == self._opened

    def restore(self, connection: sqlite3.Connection) -> None:
        """Write all that `connection` sees to a new database at the path. Every connection must then be reopened.

        Another file that has taken the database's place is kept, with `.replaced` added to its name. Raises
        `Unavailable` if that name is taken too or if pages were overwritten, and `OSError` or `sqlite3.Error` if the
        disk refuses.
        """
        path = Path(self._paths[0]).resolve()
        draft, aside = Path(f"{path}.restoring"), Path(f"{path}.replaced")
        replaced = _identity(_status(path)) not in (None, self._opened[0])
        if replaced and aside.exists():
            raise Unavailable(f"{path} was replaced while in use, and cannot be set aside: move {aside} away")
        if self._overwritten and not self._damaged:
            self._damaged = True  # It stays so if the check raises.
            self._damaged = connection.execute("PRAGMA quick_check").fetchall() != [("ok",)]
        if self._damaged:
            raise Unavailable(f"{path} was overwritten while in use: stop the stage, and restore a backup")
        connection.execute("PRAGMA wal_checkpoint")  # The old file then needs no log, if we die before it is replaced.
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            draft.touch(self._mode)
            with closing(sqlite3.connect(draft)) as new:
                connection.backup(new)
            if replaced:
                path.rename(aside)
            for companion, beside in zip(_companions(path), _companions(aside), strict=True):
                if replaced and _identity(_status(companion)) not in (None, *self._opened):
                    Path(companion).rename(beside)
                Path(companion).unlink(missing_ok=True)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _log.error(
            "%s or its write-ahead log was deleted, moved or replaced while in use, and has been written again from "
            "the open connection%s. Stop the stage before you change its files",
            path,
            f"; the file that took its place is now {aside}" if replaced else "",
        )


def _companions(database: Path) -> tuple[str, str]:
    return f"{database}-wal", f"{database}-shm"


def _status(path: str | Path) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _identity(found: os.stat_result | None) -> tuple[int, int] | None:
    return (found.st_dev, found.st_ino) if found else None
