"""Who may write, read and decide: the tokens, and the guard against web pages where there is none."""

import base64
import binascii
import hmac
import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from otel_deadline_processor.errors import SetupError

DEFAULT_URL = "http://127.0.0.1:4318"
"""Where a stage listens unless it is told otherwise."""

Action = Literal["write", "read", "operator"]

_ACTIONS: tuple[Action, ...] = ("write", "read", "operator")


def _variable(action: Action) -> str:
    return f"OTEL_DEADLINE_{action.upper()}_TOKEN"


@dataclass(frozen=True)
class Tokens:
    _secrets: Mapping[Action, bytes] = field(default_factory=dict, repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        """Read the tokens. Raises `SetupError` if one cannot be used, or if two are the same."""
        secrets = {action: token for action in _ACTIONS if (token := read_token(action))}
        if "operator" in secrets and list(secrets.values()).count(secrets["operator"]) > 1:
            raise SetupError("the operator token must differ from the write and read tokens")
        if len(set(secrets.values())) < len(secrets):
            raise SetupError("the write and read tokens must differ, or every agent could read every operation")
        return cls({action: token.encode() for action, token in secrets.items()})

    def guards(self, action: Action) -> bool:
        """Whether the action needs a token."""
        return action in self._secrets

    def needed_to_decide(self, *, signed: bool) -> Action | None:
        """The token that resolves an operation or records a person's check. It may be one that is not set.

        A writer can already send any check that it likes, unless receipts must be `signed`. So only then, or if the
        operator has a token, is the write token not enough.
        """
        if signed or self.guards("operator"):
            return "operator"
        return "write" if self.guards("write") else "operator" if self.guards("read") else None

    def secret(self, action: Action) -> str | None:
        """The action's token, if it has one."""
        return self._secrets[action].decode() if self.guards(action) else None

    def require(self, host: str, *actions: Action) -> None:
        """Raise `SetupError` if listening on `host` would open one of the actions to the network with no token."""
        missing = [_variable(action) for action in actions if not self.guards(action)]
        if missing and not is_loopback(host):
            raise SetupError(f"{host} is not a loopback address, so it needs a token: set {' and '.join(missing)}")

    def allow(self, action: Action, authorization: str) -> bool:
        """Whether a request with this `Authorization` header may take the action."""
        if not self.guards(action):
            return True
        scheme, _, credentials = authorization.partition(" ")
        offered = credentials.strip().encode(errors="replace")
        if scheme.lower() == "basic" and action == "read":  # What a browser can send. The user name is ignored.
            try:
                offered = base64.b64decode(offered).partition(b":")[2]
            except binascii.Error:
                return False
        elif scheme.lower() != "bearer":
            return False
        if action == "read" and self.guards("operator") and hmac.compare_digest(offered, self._secrets["operator"]):
            return True
        return hmac.compare_digest(offered, self._secrets[action])


def read_token(action: Action) -> str | None:
    """Read the action's token from its variable, or the file that `VARIABLE_FILE` names. Raises `SetupError`."""
    variable = _variable(action)
    token = os.environ.get(variable, "").strip()
    if path := os.environ.get(f"{variable}_FILE"):
        if token:
            raise SetupError(f"set either {variable} or {variable}_FILE, not both")
        try:
            token = Path(path).read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise SetupError(f"cannot read the file that {variable}_FILE names: {error.strerror}") from None
        if not token:
            raise SetupError(f"the file that {variable}_FILE names is empty")
    if not (token.isascii() and token.isprintable()):
        raise SetupError(f"{variable} must be printable ASCII on one line, since it is sent in a header")
    return token or None


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def from_another_site(headers: Mapping[str, str]) -> str | None:
    """Return why a request is refused if the browser says that another site sent it. A proxy does not change that."""
    if headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return "requests from another site are refused"
    return None


def foreign_page(method: str, headers: Mapping[str, str]) -> str | None:
    """Return why a request is refused if another site's page could have made a browser send it, and else None."""
    host = headers.get("Host", "localhost")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    if not local:  # DNS rebinding: another site's name, pointed at 127.0.0.1.
        return "the Host header is not a loopback name; set the tokens to serve other names"
    if "Origin" in headers and headers["Origin"].partition("://")[2] != host:
        return "requests from another origin are refused"
    followed_link = method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    return None if followed_link else from_another_site(headers)
