"""Finds out what is behind a port, since "connection failed" has many causes. It sends no token and no receipt."""

import contextlib
import socket
import ssl
from typing import Literal

Listener = Literal["unknown_host", "nothing", "unreachable", "tls", "http", "grpc", "other"]

_TIMEOUT = 3
_SETTINGS_FRAME = b"\x04"
"""The fourth byte from an HTTP/2 server, whatever it was sent."""


def identify(host: str, port: int) -> Listener:
    """What answers at this address. Raises nothing."""
    try:
        with socket.create_connection((host, port), _TIMEOUT) as connection:
            if _speaks_tls(connection, host):
                return "tls"
        connection = socket.create_connection((host, port), _TIMEOUT)
    except (socket.gaierror, UnicodeError):
        return "unknown_host"
    except ConnectionRefusedError:
        return "nothing"
    except OSError:
        return "unreachable"
    with connection, contextlib.suppress(OSError):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        answer = connection.recv(16)
        if answer.startswith(b"HTTP/"):
            return "http"
        if answer[3:4] == _SETTINGS_FRAME:
            return "grpc"
    return "other"


def _speaks_tls(connection: socket.socket, host: str) -> bool:
    """The certificate is not checked, because nothing is sent after the handshake."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2", "http/1.1"])
    try:
        context.wrap_socket(connection, server_hostname=host).close()
    except OSError:
        return False
    return True
