"""Reading from a running stage."""

import http.client
import json
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from otel_deadline_processor.errors import Unavailable


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path: str) -> Any:
        try:
            with self._opener.open(self.url + path, timeout=10) as response:
                return json.load(response)
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"no answer from {self.url}: {error}") from None
