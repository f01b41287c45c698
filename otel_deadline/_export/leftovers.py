"""Lets a receiver read, straight from this user's spool, the receipts that were meant for it.

It acts as one more process of each service: it locks a segment, has it stored, and only then removes it. So it never
touches what a live process is writing or sending, and if it is killed, the worst is that a segment is stored twice.

A folder's name is a digest of its service and its destination. To learn whether a folder is the receiver's, we read
the service from a segment's first line, and make the name again for each of the receiver's addresses.
"""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from otel_deadline._export import folders, lines, settings, token_mark
from otel_deadline._export.destination import Destination
from otel_deadline._export.protobuf import encode
from otel_deadline._export.report import logger
from otel_deadline._export.segment import CAN_LOCK, FileSegment

_HEADER_BYTES = 64 << 10


class Leftovers:
    """The spooled receipts that are addressed to one receiver.

    Args:
        addresses: Every way to write the receiver's address, such as `http://localhost:4318/v1/traces` and
            `grpc://localhost:4317`, in lower case.
        token: The bearer token that the receiver demands, if any. Only a service that sends with it is then read.
    """

    def __init__(self, addresses: Iterable[str], token: str | None = None) -> None:
        self._root = folders.root() if CAN_LOCK else None
        self._max_age = settings.SPOOL_MAX_AGE.number()
        self._destinations = [Destination("", f"{address} []", _never_connect) for address in addresses]
        self._token = token and token_mark.digest({"authorization": f"Bearer {token}"})
        self._services: dict[str, str | None] = {}
        """The service of each folder that is known to be the receiver's, and None for one known to be another's."""

    def hand_over(self, store: Callable[[bytes], object]) -> Iterator[int]:
        """Call `store` with each segment as an OTLP protobuf request, remove the segment, and yield its receipt count.

        Raises what `store` raises. That segment is then kept, and comes last the next time.
        """
        for _, path, service in sorted(self._waiting()):
            segment = FileSegment(path)
            with segment.claim() as data:
                if data is None:
                    continue
                resource, records, damaged = lines.read(data)
                try:
                    if records:
                        store(encode(resource or {"service.name": service}, records))
                except Exception:
                    segment.postpone()
                    raise
                segment.remove()
            if damaged:
                logger.warning("Dropped %d damaged lines of %r.", damaged, str(path))
            yield len(records)

    def _waiting(self) -> list[tuple[int, Path, str]]:
        """Each segment that may be read: when it last changed, its path, and its service."""
        found = []
        for name in self._folder_names():
            with contextlib.suppress(OSError):
                assert self._root
                folder = self._root / name
                segments = segments_in(folder)
                service = self._service_of(name, segments) if segments else None
                if service is None or (self._token and not token_mark.path(folder, self._token).exists()):
                    continue
                oldest = time.time() - self._max_age
                found += [(each.st_ctime_ns, path, service) for path, each in segments if each.st_mtime > oldest]
        return found

    def _folder_names(self) -> list[str]:
        """The folders, but for those known to be another destination's."""
        try:
            names = os.listdir(self._root) if self._root and self._root.is_absolute() else []
        except OSError:
            return []
        self._services = {name: self._services[name] for name in names if name in self._services}
        return [name for name in names if self._services.get(name, "") is not None]

    def _service_of(self, name: str, segments: list[tuple[Path, os.stat_result]]) -> str | None:
        """The folder's service, if the folder is the receiver's."""
        if name not in self._services:
            readable = name.rpartition("-")[0]
            for path, _ in segments:
                with contextlib.suppress(OSError), path.open("rb") as file:
                    service = lines.read(file.readline(_HEADER_BYTES)).resource.get("service.name", "")
                    if folders.name(service, self._destinations[0]).rpartition("-")[0] == readable:
                        self._services[name] = service if self._is_named_for(name, service) else None
                        break
            else:  # Every first line is damaged, but most services can be read from the folder's name.
                return readable if self._is_named_for(name, readable) else None
        return self._services[name]

    def _is_named_for(self, name: str, service: str) -> bool:
        """What follows a dot stands for an unnamed service's credentials, which do not change the destination."""
        names = (folders.name(service, destination) for destination in self._destinations)
        return name.partition(".")[0] in (each.partition(".")[0] for each in names)


def segments_in(folder: Path) -> list[tuple[Path, os.stat_result]]:
    """The segments that only this user can have written. Raises `OSError` if the folder cannot be read."""
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        return []
    found = []
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            status = (path := folder / name).lstat()
            # An empty file is one that its writer has yet to lock.
            usable = stat.S_ISREG(status.st_mode) and status.st_size and status.st_uid == os.geteuid()
            if usable and name.endswith(lines.SUFFIX):
                found.append((path, status))
    return found


def _never_connect() -> NoReturn:
    raise NotImplementedError("this destination only names folders")
