"""Seeing that an idle Collector is up, when it sends over gRPC.

The stage closes a gRPC connection that has been idle for some seconds. A Collector that is running opens another at
once, and one that is dead or frozen does not. grpcio does not report connections, so they are read from the kernel's
table. That works only on Linux.
"""

import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

_ESTABLISHED = "01"


class Reconnections:
    """Watches the connections to the stage's gRPC `port`."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._before: set[str] = set()

    def look(self, sender: str) -> bool:
        """Whether `sender`, such as `ipv4:192.0.2.1`, has replaced a connection since the last look."""
        before, self._before = self._before, self._connections(sender)
        return bool(before - self._before and self._before - before)

    def _connections(self, sender: str) -> set[str]:
        found = set()
        for table in ("tcp", "tcp6"):
            with suppress(OSError, ValueError):
                host = ip_address(sender.partition(":")[2].strip("[]").partition("%")[0])
                for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                    _, local, remote, state, _ = line.split(maxsplit=4)
                    if state == _ESTABLISHED and local.endswith(f":{self._port:04X}") and _host(remote) == host:
                        found.add(remote)
        return found


def _host(address: str) -> IPv4Address | IPv6Address:
    """The kernel prints an address as 32-bit words in hex, each in the machine's byte order."""
    digits = address.partition(":")[0]
    host = ip_address(b"".join(int(digits[n : n + 8], 16).to_bytes(4, sys.byteorder) for n in range(0, len(digits), 8)))
    return getattr(host, "ipv4_mapped", None) or host
