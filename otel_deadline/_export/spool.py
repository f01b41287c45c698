"""Where receipts wait: a directory for each service and destination, shared by that service's processes.

A process appends to one open segment. A sealed one has no owner: whoever locks it sends it and removes it. The
system unlocks a dead process's open segment, so adopting it takes nothing more.
"""

import contextlib
import errno
import hashlib
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path

from opentelemetry.sdk.resources import Resource

from otel_deadline._export import lines, settings
from otel_deadline._export.record import shareable
from otel_deadline._export.report import Loss, Report
from otel_deadline._export.segment import CAN_LOCK, FileSegment, MemorySegment, Segment

SEGMENT_BYTES = 128 << 10
"""About 500 receipts, which go in one request."""
MEMORY_BYTES = 16 << 20
_BLOCK_BYTES = 4096


class Spool:
    def __init__(self, destination: str | None, resource: Callable[[], Resource], report: Report) -> None:
        """With no `destination` to share a directory by, receipts stay in memory."""
        self._destination = destination
        self._resource = resource
        self._last_resource = {"service.name": os.environ.get("OTEL_SERVICE_NAME") or "unknown_service"}
        self._report = report
        self._root = _root() if destination else None
        self._max_bytes = settings.SPOOL_MAX_BYTES.number()
        self._max_age = settings.SPOOL_MAX_AGE.number()
        self._segment_bytes = min(SEGMENT_BYTES, self._max_bytes // 4)
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forgets what a parent process wrote."""
        self._lock = threading.RLock()  # A finalizer or a signal handler may write in the middle of a write.
        self._open: Segment | None = None
        self._sealed: list[Segment] = []

    @property
    def written(self) -> bool:
        """Whether the open segment holds a receipt."""
        segment = self._open
        return segment is not None and segment.size > segment.start

    def append(self, line: bytes) -> None:
        with self._lock:
            segment = self._open
            if segment is None or segment.size > self._segment_bytes + segment.start:
                self._swap(segment := self._create())
            try:
                if segment.file.write(line) == len(line):
                    segment.size += len(line)
                    return
                cause: Exception = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            except (OSError, ValueError) as error:
                if segment is not self._open:  # A signal handler sealed it just now.
                    self.append(line)
                    return
                cause = error
            self._swap(segment := MemorySegment(lines.header(self.resource())))
            segment.size += segment.file.write(line)
        self._warn_of_memory(cause)

    def seal(self, *, last: bool = False) -> None:
        """Makes all that was written ready to send. The next file is made here, so that no `append` waits for it."""
        if last or self.written:
            following = None if last else self._create()
            with self._lock:
                self._swap(following)

    def own(self) -> list[Segment]:
        """What this process has sealed and not yet seen delivered, oldest first."""
        return [segment for segment in self._sealed if not segment.gone]

    def scan(self) -> list[Segment]:
        """Applies the limits to the service's directory, and lists the rest."""
        try:
            directory = self._directory(self.resource())
            if directory is None:
                return []
            _check_owner(directory)
            entries = [entry for entry in os.scandir(directory) if entry.name.endswith(lines.SUFFIX)]
        except OSError:
            return []
        found: list[Segment] = []
        total = 0
        for entry in sorted(entries, key=lambda entry: entry.name, reverse=True):
            with contextlib.suppress(OSError):
                if not entry.is_file(follow_symlinks=False):
                    continue
                status = entry.stat()
                total += max(status.st_size, _BLOCK_BYTES)
                if time.time() - status.st_mtime > self._max_age:
                    self.drop(FileSegment(Path(entry)), "age")
                elif total > self._max_bytes and status.st_size:
                    self.drop(FileSegment(Path(entry)), "size")
                elif status.st_size:
                    found.append(FileSegment(Path(entry), turn=status.st_ctime_ns))
        return found

    def drop(self, segment: Segment, reason: Loss) -> None:
        with segment.claim() as data:
            if data is not None:
                segment.remove()
                self._report.drop(lines.count(data), reason)

    def resource(self) -> dict[str, str]:
        with contextlib.suppress(Exception):  # `Resource.create` starts threads, which it cannot do at exit.
            self._last_resource = shareable(self._resource().attributes)
        return self._last_resource

    def _swap(self, following: Segment | None) -> None:
        segment, self._open = self._open, following
        if segment is None:
            return
        if segment.size == segment.start:
            segment.remove()
        with contextlib.suppress(OSError, ValueError):
            segment = segment.seal()
        self._sealed = [*self.own(), segment]
        self._trim()

    def _trim(self) -> None:
        """Keeps to the size limits even while the sender, which scans, is stuck in an exporter."""
        total = in_memory = 0
        for segment in reversed(self.own()):
            total += segment.size
            in_memory += segment.size if isinstance(segment, MemorySegment) else 0
            if total > self._max_bytes or (in_memory > MEMORY_BYTES and isinstance(segment, MemorySegment)):
                self.drop(segment, "size")

    def _create(self) -> Segment:
        resource = self.resource()
        header = lines.header(resource)
        try:
            if directory := self._directory(resource):
                if not directory.is_dir():
                    directory.parent.mkdir(0o700, parents=True, exist_ok=True)
                    directory.mkdir(0o700, exist_ok=True)
                _check_owner(directory)
                return FileSegment.create(directory, header)
        except OSError as error:
            self._warn_of_memory(error)
        return MemorySegment(header)

    def _directory(self, resource: dict[str, str]) -> Path | None:
        if self._root is None:
            return None
        if not CAN_LOCK:
            raise OSError(errno.ENOLCK, "This platform has no flock")
        if not self._root.is_absolute():
            raise OSError(errno.ENOENT, "This user has no home directory")
        service = resource.get("service.name", "")
        digest = hashlib.sha256(ascii((service, self._destination)).encode()).hexdigest()
        return self._root / f"{re.sub('[^A-Za-z0-9_-]', '_', service)[:40]}-{digest[:16]}"

    def _warn_of_memory(self, cause: Exception) -> None:
        self._report.once(
            "Cannot write the spool in %s (%s). Receipts wait in memory, and are lost if this process dies first. "
            "%s chooses another directory.",
            self._root,
            getattr(cause, "strerror", cause),
            settings.SPOOL.name,
        )


def _root() -> Path | None:
    chosen = settings.SPOOL.read()
    if chosen.lower() == "off":
        return None
    if chosen:
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    state = os.environ.get("XDG_STATE_HOME", "")
    return Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "otel-deadline", "spool")


def _check_owner(directory: Path) -> None:
    """In another user's directory, they could read our receipts, and have theirs sent with our token."""
    if directory.lstat().st_uid != os.geteuid():
        raise OSError(errno.EPERM, "It belongs to another user")
