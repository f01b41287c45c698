"""What this environment would make of a `DeadlineSpanProcessor()`. Finding out sends nothing and writes nothing."""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from opentelemetry.sdk.resources import Resource

from otel_deadline._export import folders, lines, settings
from otel_deadline._export.destination import choose
from otel_deadline._export.record import shareable
from otel_deadline._export.segment import CAN_LOCK
from otel_deadline._export.signer import configured_signer


class SpoolState(NamedTuple):
    folder: Path | None
    """This service's folder for this destination. None if the spool is off."""
    writable: bool = False
    waiting: int = 0
    oldest: float = 0
    """Seconds since the oldest file with a waiting receipt was written."""
    waiting_elsewhere: int = 0
    """Receipts in the folders of other services and destinations."""
    stranded: tuple[Path, ...] = ()
    """This service's folders for other destinations, in which receipts wait that no living process is sending."""


class Setup(NamedTuple):
    """No field holds a secret."""

    disabled: bool
    destination: str
    """Its scheme (`http`, `https` or `grpc`), host and port."""
    reason: str
    is_own_endpoint: bool
    """Whether the destination is for receipts alone, and not the application's standard one."""
    authorities: str
    """The file of certificate authorities for the destination, if one is set."""
    resource: dict[str, str]
    key_id: str | None
    """None if receipts go unsigned."""
    spool: SpoolState


def read_setup() -> Setup:
    """Read the environment and the spool. A setting that is wrong is logged to `otel_deadline`, and not raised."""
    destination = choose(None)
    resource = shareable(Resource.create().attributes)
    own = bool(settings.ENDPOINT.read())
    standard = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE") or os.environ.get(
        "OTEL_EXPORTER_OTLP_CERTIFICATE"
    )
    root, signer = folders.root(), configured_signer()
    return Setup(
        disabled=os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true",
        destination=destination.label,
        reason=destination.reason,
        is_own_endpoint=own,
        authorities=settings.CERTIFICATE.read() if own else (standard or "").strip(),
        resource=resource,
        key_id=settings.SIGNING_KEY_ID.read() if signer and signer.has_key else None,
        spool=_state(root / folders.name(resource.get("service.name", ""), destination)) if root else SpoolState(None),
    )


def _state(folder: Path) -> SpoolState:
    if not (CAN_LOCK and folder.is_absolute()):
        return SpoolState(folder)
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    if nearest == folder and folder.lstat().st_uid != os.geteuid():
        writable = False
    ours = _waiting(folder)
    others = [each for other in folder.parent.glob("*") if other != folder for each in _waiting(other)]
    oldest = max((age for _, age in ours), default=0)
    stranded = [each for each in folders.for_other_destinations(folder) if _waiting(each) and folders.left_behind(each)]
    waiting, elsewhere = (sum(count for count, _ in found) for found in (ours, others))
    return SpoolState(folder, writable, waiting, oldest, elsewhere, tuple(stranded))


def _waiting(folder: Path) -> list[tuple[int, float]]:
    """The count of receipts in each segment that has any, and its age in seconds."""
    found = []
    with contextlib.suppress(OSError):
        for path, status in folders.segments_in(folder):
            with contextlib.suppress(OSError):
                if count := lines.count(path.read_bytes()):
                    found.append((count, time.time() - status.st_mtime))
    return found
