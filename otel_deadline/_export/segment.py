"""One batch of spooled receipts: a file, locked by whoever writes or sends it, or else a piece of memory."""

import contextlib
import copy
import errno
import io
import os
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

from otel_deadline._export.lines import SUFFIX

try:
    import fcntl
except ImportError:  # Windows
    CAN_LOCK = False
else:
    CAN_LOCK = True

_READ_LIMIT = 8 << 20
_open_files: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def close_inherited_files() -> None:
    """A forked child shares its parent's locks, and would keep them alive after the parent died."""
    for file in list(_open_files):
        with contextlib.suppress(OSError):
            file.close()


def _new_name() -> str:
    return f"{time.time_ns():020}-{os.urandom(6).hex()}{SUFFIX}"


class MemorySegment:
    changed_at = 0
    is_ours = True

    def __init__(self, header: bytes) -> None:
        self.name = _new_name()
        self.file = io.BytesIO()
        self.size = self.start = self.file.write(header)
        self.gone = False

    def seal(self, *, hold: bool = False) -> "MemorySegment":
        return self

    @contextlib.contextmanager
    def claim(self) -> Iterator[bytes | None]:
        yield None if self.gone else self.file.getvalue()

    def replace(self, data: bytes) -> None:
        self.file, self.size = io.BytesIO(data), len(data)

    def postpone(self) -> None:
        pass

    def remove(self) -> None:
        self.gone = True
        self.file = io.BytesIO()


class FileSegment:
    file: io.FileIO
    header: bytes
    _holder: int | None = None
    """The thread that has kept the file open and locked since it was sealed."""

    def __init__(self, path: Path, changed_at: int = 0) -> None:
        self.path = path
        self.changed_at = changed_at
        """When a file that a scan found was last written or tried. 0 for this process's own, which are sent first."""
        self.is_ours = not changed_at
        self.name = path.name
        self.size = self.start = 0
        self.gone = False

    @classmethod
    def create(cls, directory: Path, header: bytes, name: str = "") -> "FileSegment":
        segment = cls(directory / (name or _new_name()))
        segment.header = header
        file = segment.file = _open(segment.path, "x+", os.O_APPEND)
        try:
            # Other processes ignore empty files, so none can lock this one before we do.
            _lock(file)
            segment.size = segment.start = file.write(header)
            if segment.size < len(header):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            segment.remove()
            file.close()
            raise
        return segment

    def seal(self, *, hold: bool = False) -> "Segment":
        """End the writing, so that any process of the service may send it. With `hold`, only this thread may."""
        try:
            if not self.gone and os.fstat(self.file.fileno()).st_nlink == 0:
                self.file.seek(0)  # The file was deleted while we had it open, so rescue its contents.
                return MemorySegment(self.file.readall())
            self._holder = threading.get_ident() if hold else None
            return self
        finally:
            if self._holder is None:
                _close(self.file)

    def release(self) -> "FileSegment | None":
        """End the hold. If the segment was removed meanwhile, return a new and empty one in the same file."""
        self._holder = None
        if self.size > self.start:
            _close(self.file)
            return None
        new = copy.copy(self)
        new.gone = False
        return new

    @contextlib.contextmanager
    def claim(self) -> Iterator[bytes | None]:
        """Holds the lock and gives the contents, or None if the file is someone else's for now, or gone."""
        if self._holder == threading.get_ident():
            yield os.pread(self.file.fileno(), self.size, 0)
            return
        with contextlib.ExitStack() as stack:
            data = None
            try:
                file = _open(self.path, "r+")
                stack.callback(_close, file)
                _lock(file)
                status = os.fstat(file.fileno())
                if status.st_nlink:
                    data = file.read(min(status.st_size, _READ_LIMIT))
            except FileNotFoundError:
                self.gone = True
            except OSError:
                pass
            yield data

    def is_locked(self) -> bool:
        """Whether a process is writing or sending it."""
        try:
            file = _open(self.path, "r+")
        except OSError:
            return False
        try:
            _lock(file)
        except OSError:
            return True
        finally:
            _close(file)
        return False

    def replace(self, data: bytes) -> None:
        """Replace the contents, keeping the name and age. If that fails, some receipts are merely sent twice."""
        with contextlib.suppress(OSError):
            status = self.path.stat()
            new = FileSegment.create(self.path.parent, data)
            try:
                os.utime(new.path, ns=(status.st_atime_ns, status.st_mtime_ns))
                new.path.replace(self.path)
            finally:
                _close(new.file)

    def postpone(self) -> None:
        """Moves it to the back for later processes too, by renewing its change time."""
        with contextlib.suppress(OSError):
            self.path.chmod(0o600)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            if self._holder == threading.get_ident():
                self.size = self.file.truncate(self.start)
            else:
                self.path.unlink()
        self.gone = True


Segment = MemorySegment | FileSegment


def _open(path: Path, mode: str, more_flags: int = 0) -> io.FileIO:
    file = io.FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | more_flags | os.O_NOFOLLOW, 0o600))
    _open_files.add(file)
    return file


def _lock(file: io.FileIO) -> None:
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _close(file: io.FileIO) -> None:
    with contextlib.suppress(OSError, ValueError), file:
        fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough while a child holds a copy.
