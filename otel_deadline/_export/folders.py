"""Which folder of the spool belongs to which service and destination.

Processes that share a folder send each other's receipts, each with its own credentials. So the name of a folder is a
digest of what must be equal for that to be right:

- A named service: its name and the destination's identity. Credentials are left out, so a token can be rotated.
- A service with no name: the credentials too, because nothing else tells two such applications apart.
"""

import hashlib
import os
import re
from pathlib import Path

from otel_deadline._export import settings
from otel_deadline._export.destination import Destination


def root() -> Path | None:
    """The spool's directory, or None if the spool is turned off."""
    chosen = settings.SPOOL.read()
    if chosen.lower() == "off":
        return None
    if chosen:
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    state = os.environ.get("XDG_STATE_HOME", "")
    return Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "otel-deadline", "spool")


def name(service: str, destination: Destination) -> str:
    """The folder in which `service` keeps its receipts for `destination`."""
    shared = f"{re.sub('[^A-Za-z0-9_-]', '_', service)[:40]}-{_digest((service, destination.identity))}"
    if service and not service.startswith("unknown_service"):
        return shared
    return f"{shared}.{_digest(destination.credentials)}"


def without_credentials(folder: Path) -> Path | None:
    """For the folder of a service with no name, the one that release 0.1.0 used whatever the credentials."""
    return folder.with_suffix("") if folder.suffix else None


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
