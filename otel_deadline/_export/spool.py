"""Where receipts wait: a directory for each service and destination, shared by that service's processes.

A process appends to one open segment, which it keeps locked. Sealing a segment unlocks it, and then any process of
the service may lock it, send it and remove it. The operating system unlocks the open segment of a process that dies,
so its receipts are sent in the same way.

Making and removing a file costs as much as sending it. So when the sender itself seals a segment, it *holds* on to the
lock, and empties the file once that is delivered. The file is then the *spare*, and becomes the next open segment.
"""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from otel_deadline._export import folders, lines, settings, token_mark
from otel_deadline._export.destination import Destination
from otel_deadline._export.report import Loss, Report
from otel_deadline._export.segment import CAN_LOCK, FileSegment, MemorySegment, Segment

SEGMENT_BYTES = 128 << 10
"""About 500 receipts, which go in one request."""
MEMORY_BYTES = 16 << 20
_BLOCK_BYTES = 4096


class Spool:
    def __init__(self, destination: Destination, resource: Callable[[], dict[str, str]], report: Report) -> None:
        """Receipts stay in memory if the destination has no identity, since no other process could send them."""
        self.resource = resource
        self._destination = destination
        self._report = report
        self._root = folders.root() if destination.identity else None
        self._max_bytes = settings.SPOOL_MAX_BYTES.number()
        self._max_age = settings.SPOOL_MAX_AGE.number()
        self._segment_bytes = min(SEGMENT_BYTES, self._max_bytes // 4)
        self._directories: dict[str, Path] = {}
        self.reset()

    def reset(self) -> None:
        """Forgets what a parent process wrote."""
        self._lock = threading.RLock()  # A finalizer or a signal handler may write in the middle of a write.
        self._open: Segment | None = None
        self._sealed: list[Segment] = []
        self._held: FileSegment | None = None
        self._spare: FileSegment | None = None

    @property
    def has_unsealed(self) -> bool:
        """Whether the open segment holds a receipt."""
        segment = self._open
        return segment is not None and segment.size > segment.start

    def append(self, line: bytes) -> Segment:
        """Returns the segment that holds the line."""
        with self._lock:
            segment = self._open
            if segment is None or segment.size > self._segment_bytes + segment.start:
                self._swap(segment := self._create())
            try:
                if segment.file.write(line) == len(line):
                    segment.size += len(line)
                    return segment
                cause: Exception = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            except (OSError, ValueError) as error:
                if segment is not self._open:  # A signal handler sealed it just now.
                    return self.append(line)
                cause = error
            self._swap(segment := MemorySegment(lines.header(self.resource())))
            segment.size += segment.file.write(line)
        self._warn_of_memory(cause)
        return segment

    def append_if_open(self, segment: Segment, line: bytes) -> bool:
        """Append the line only if `segment` can still take it, and return whether it could."""
        with self._lock:
            if segment is not self._open or segment.size > self._segment_bytes + segment.start:
                return False
            self.append(line)
            return True

    def seal(self, *, last: bool = False, hold: bool = False) -> None:
        """Makes all that was written ready to send. The next file is made here, so that no `append` waits for it.

        With `hold`, only this thread can send it, until it calls `release`.
        """
        if last or self.has_unsealed:
            following = None if last else self._take_spare() or self._create()
            with self._lock:
                self._swap(following, hold=hold)
        if last and (spare := self._take_spare()):
            _discard(spare)

    def release(self) -> None:
        """Unlock the segment that is held or, if it has been delivered, keep its file as the spare."""
        held, self._held = self._held, None
        if held and (spare := held.release()):
            with self._lock:
                if self._open and not self._spare:
                    self._spare = spare
                    return
            _discard(spare)

    def _take_spare(self) -> FileSegment | None:
        with self._lock:
            spare, self._spare = self._spare, None
        if spare and spare.header != lines.header(self.resource()):
            _discard(spare)
            return None
        return spare

    def has_company(self, own_name: str) -> bool:
        """Whether a scan might find anything. This is far cheaper than one. `own_name` is one more file of ours."""
        try:
            directory = self._directory(self.resource())
            if directory is None:
                return False
            names = set(os.listdir(directory)) - self._locked_names() - {own_name}
        except OSError:
            return True
        return any(not name.endswith(token_mark.SUFFIX) for name in names) or (
            (shared := folders.without_credentials(directory)) is not None and shared.exists()
        )

    def _locked_names(self) -> set[str]:
        return {segment.name for segment in (self._open, self._held, self._spare) if segment}

    def own(self) -> list[Segment]:
        """What this process has sealed and not yet seen delivered, oldest first."""
        return [segment for segment in self._sealed if not segment.gone]

    def scan(self) -> list[Segment]:
        """Applies the limits to the service's directory, and lists the rest."""
        try:
            directory = self._directory(self.resource())
            if directory is None:
                return []
            entries = _segments_in(directory) + self._from_first_release(directory)
        except OSError:
            return []
        found: list[Segment] = []
        total, locked = 0, self._locked_names()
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
                elif status.st_size and entry.name not in locked:
                    found.append(FileSegment(Path(entry), changed_at=status.st_ctime_ns))
        return found

    def shared_directory(self) -> Path | None:
        """The service's directory, if it exists and is this user's."""
        with contextlib.suppress(OSError):
            if directory := self._directory(self.resource()):
                _check_owner(directory)
                return directory
        return None

    def drop(self, segment: Segment, reason: Loss) -> None:
        with segment.claim() as data:
            if data is not None:
                segment.remove()
                self._report.drop(lines.count(data), reason)

    def _from_first_release(self, directory: Path) -> list[os.DirEntry[str]]:
        """What release 0.1.0 left for a service with no name. It is ours unless other credentials are in use."""
        shared = folders.without_credentials(directory)
        if shared is None or not (entries := _segments_in(shared)):
            return []
        if all(other == directory for other in shared.parent.glob(f"{shared.name}.*")):
            return entries
        self._report.once(
            "The receipts in %s may be another application's, so they are not sent. To send them, move them to %s.",
            shared,
            directory,
        )
        return []

    def _swap(self, following: Segment | None, *, hold: bool = False) -> None:
        segment, self._open = self._open, following
        if segment is None:
            return
        if segment.size == segment.start:
            _discard(segment)
            return
        with contextlib.suppress(OSError, ValueError):
            segment = segment.seal(hold=hold)
            if hold and isinstance(segment, FileSegment):
                self._held = segment
        self._sealed = [*self.own(), segment]
        self._trim()

    def _trim(self) -> None:
        """Apply the size limits here too, because the sender cannot scan while it is stuck in an exporter."""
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
                self._prepare(directory)
                return FileSegment.create(directory, header)
        except OSError as error:
            self._warn_of_memory(error)
        return MemorySegment(header)

    def _prepare(self, directory: Path) -> None:
        try:
            _check_owner(directory)
        except FileNotFoundError:
            directory.parent.mkdir(0o700, parents=True, exist_ok=True)
            directory.mkdir(0o700, exist_ok=True)
            _check_owner(directory)
        token_mark.leave(directory, self._destination.token)

    def _directory(self, resource: dict[str, str]) -> Path | None:
        if self._root is None:
            return None
        if not CAN_LOCK:
            raise OSError(errno.ENOLCK, "This platform has no flock")
        if not self._root.is_absolute():
            raise OSError(errno.ENOENT, "This user has no home directory")
        service = resource.get("service.name", "")
        if service not in self._directories:
            self._directories[service] = self._root / folders.name(service, self._destination)
        return self._directories[service]

    def _warn_of_memory(self, cause: Exception) -> None:
        self._report.once(
            "Cannot write the spool in %s (%s). Receipts wait in memory, and are lost if this process dies first. "
            "%s chooses another directory.",
            self._root,
            getattr(cause, "strerror", cause),
            settings.SPOOL.name,
        )


def _discard(empty: Segment) -> None:
    empty.remove()
    with contextlib.suppress(OSError, ValueError):
        empty.seal()


def _segments_in(directory: Path) -> list[os.DirEntry[str]]:
    try:
        _check_owner(directory)
        return [entry for entry in os.scandir(directory) if entry.name.endswith(lines.SUFFIX)]
    except OSError:
        return []


def _check_owner(directory: Path) -> None:
    """In another user's directory, they could read our receipts, and have theirs sent with our token."""
    if directory.lstat().st_uid != os.geteuid():
        raise OSError(errno.EPERM, "It belongs to another user")
