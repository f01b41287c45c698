import os
import socket
import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn

from otel_deadline import testing
from otel_deadline.adapters import _peers
from tests.peers import services
from tests.servers import free_port, until


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    services.seen.clear()
    services.gates.clear()
    _peers.warn_once.cache_clear()


@pytest.fixture
def captured():
    with testing.capture() as captured:
        yield captured


@contextmanager
def _serving(build):
    url = f"http://127.0.0.1:{(port := free_port())}"
    config = uvicorn.Config(build(url), host="127.0.0.1", port=port, log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    until(lambda: server.started, pause=0.005)
    try:
        yield url
    finally:
        services.gates["open"] = server.should_exit = True
        thread.join()


@pytest.fixture
def serve(captured):
    """Runs `build(url)` on uvicorn, in a thread so that its receipts are captured, and returns the URL."""
    with ExitStack() as servers:
        yield lambda build: servers.enter_context(_serving(build))


@pytest.fixture
def mute():
    """The URL of a server that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
