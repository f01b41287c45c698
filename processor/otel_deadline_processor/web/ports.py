"""Addresses, sockets and certificates, with errors that say what to change."""

import errno
import socket
import ssl
from pathlib import Path
from typing import NamedTuple, Self

from otel_deadline_processor.errors import SetupError


class Address(NamedTuple):
    option: str
    host: str
    port: int

    @classmethod
    def parse(cls, option: str, text: str) -> Self:
        host, _, port = text.rpartition(":")
        if not host or not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 2**16):
            raise SetupError(f"{option} must be HOST:PORT, such as 127.0.0.1:4318, not {text!r}")
        return cls(option, host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def bind(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server((self.host, self.port), family=family, backlog=1024)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise SetupError(
                    f"{self} is in use, perhaps by a Collector or another stage: "
                    f"stop that, or choose another port with {self.option} HOST:PORT"
                ) from None
            cause = str(error.strerror).partition(" (while")[0]
            raise SetupError(f"cannot listen on {self} ({cause}): choose another address with {self.option}") from None


class Certificate(NamedTuple):
    chain: Path
    key: Path

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.chain, self.key, password="")
        except OSError as error:
            cause = (
                "not a PEM certificate and its unencrypted key" if isinstance(error, ssl.SSLError) else error.strerror
            )
            raise SetupError(f"cannot use --tls-cert and --tls-key: {cause}") from None
        return context
