"""Lets a receiver read, straight from this user's spool, the receipts that were meant for it.

It acts as one more process of each service: it locks a segment, has it stored, and only then removes it. So it never
touches what a live process is writing or sending, and if it is killed, the worst is that a segment is stored twice.

A folder's name is a digest of its service and its destination. To learn whether a folder is the receiver's, we read
the service from a segment's first line, and make the name again for each of the receiver's addresses.

Another address may lead to the receiver too: a Collector's, or its own earlier one. The proof is a `stopped` in the
folder, for an execution that the receiver has heard of. Such a folder is copied and left in place, since a Collector
may feed others as well. It is not read while a living process uses it, whose heartbeats would not come this way.
"""

import contextlib
import itertools
import os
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
_MOST_ASKED = 50
"""How many executions of one folder are looked up. The oldest are those that began before the outage."""

_Execution = tuple[str, str]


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
        self._endings: dict[Path, list[_Execution]] = {}
        """By segment, the executions that end in it and began before it."""
        self._copied: set[Path] = set()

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

    def copy_over(self, store: Callable[[bytes], object], is_known: Callable[[str, str], bool]) -> Iterator[int]:
        """As `hand_over`, for other addresses that lead to the receiver. Each segment is stored once, and not removed.

        `is_known` says whether the receiver has heard of an operation's execution, given their IDs.
        """
        others = [self._root / name for name, service in self._services.items() if service is None and self._root]
        left = [folders.left_behind(folder) for folder in others if self._has_token(folder)]
        present = {path for paths in left for path in paths}
        self._endings = {path: found for path, found in self._endings.items() if path in present}
        self._copied &= present
        for paths in left:
            new = [path for path in paths if path not in self._copied]
            endings = itertools.islice(itertools.chain.from_iterable(map(self._endings_in, new)), _MOST_ASKED)
            if any(is_known(*execution) for execution in endings):
                for path in new:
                    resource, records, _ = self._read(path)
                    if records:
                        store(encode(resource, records))
                    self._copied.add(path)
                    yield len(records)

    def _endings_in(self, path: Path) -> list[_Execution]:
        if path not in self._endings:
            events: dict[_Execution, set[str]] = {}
            for record in self._read(path).records:
                execution = str(record.attributes.get("operation.id")), str(record.attributes.get("execution.id"))
                events.setdefault(execution, set()).add(record.event)
            ended = (key for key, seen in events.items() if seen & {"started", "accepted", "stopped"} == {"stopped"})
            self._endings[path] = list(itertools.islice(ended, _MOST_ASKED))
        return self._endings[path]

    def _read(self, path: Path) -> lines.Contents:
        """Nothing, if the segment is gone or too old to be sent."""
        with contextlib.suppress(OSError):
            if path.stat().st_mtime > time.time() - self._max_age:
                return lines.read(path.read_bytes())
        return lines.read(b"")

    def _has_token(self, folder: Path) -> bool:
        return not self._token or os.path.exists(token_mark.path(folder, self._token))

    def _waiting(self) -> list[tuple[int, Path, str]]:
        """Each segment that may be read: when it last changed, its path, and its service."""
        found = []
        for name in self._folder_names():
            with contextlib.suppress(OSError):
                assert self._root
                folder = self._root / name
                segments = folders.segments_in(folder)
                service = self._service_of(name, segments) if segments else None
                if service is None or not self._has_token(folder):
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


def _never_connect() -> NoReturn:
    raise NotImplementedError("this destination only names folders")
