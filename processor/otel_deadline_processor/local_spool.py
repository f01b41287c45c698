"""Takes up the receipts that a process on this machine left in its spool because the stage or its Collector was away.

Otherwise they would wait for that service's next process, and a script that ended well would look stalled until then.
They are decoded as a request is, so signatures are checked in the same way.
"""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain

from otel_deadline.delivery import Leftovers
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.engine.worker import Worker
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.ingest import Batch, Keys, decode_protobuf

_log = logging.getLogger(__name__)

_LOOK_EVERY = 2
_STOP_WITHIN = 5
_LOCALHOST = ("localhost", "localhost.", "localhost.localdomain")
_IPV4 = ("127.0.0.1", "127.1", "0.0.0.0", "[::ffff:127.0.0.1]", *_LOCALHOST)
_IPV6 = ("[::1]", "[0:0:0:0:0:0:0:1]", "[::]", "ip6-localhost", *_LOCALHOST)
_SPELLINGS = {"127.0.0.1": _IPV4, "0.0.0.0": _IPV4, "localhost": _IPV4, "::1": _IPV6, "::": _IPV6}
_USUAL_PORTS = {"http": 80, "https": 443}


def addresses(scheme: str, host: str, port: int) -> Iterator[str]:
    """The ways to write a listener's address on its own machine. `scheme` is `http`, `https` or `grpc`."""
    host = host.lower()
    names: tuple[str, ...] = _SPELLINGS.get(host, (f"[{host}]" if ":" in host else host,))
    if host == "0.0.0.0":
        names += (socket.gethostname().lower(),)
    if scheme == "grpc" and host == "::":  # gRPC listens on both families there.
        names += _IPV4
    for name in names:
        if scheme == "grpc":
            yield from (f"grpc://{name}:{port}", f"grpc:///{name}:{port}")  # The second is how `dns:///` is kept.
        else:
            yield f"{scheme}://{name}:{port}/v1/traces"
            if port == _USUAL_PORTS[scheme]:
                yield f"{scheme}://{name}/v1/traces"


class LocalSpool:
    """Moves `leftovers` into `stage`: once with `take_up_first`, then on a thread from `start` until `stop`."""

    def __init__(self, leftovers: Leftovers, stage: Stage, keys: Keys | None) -> None:
        self._leftovers, self._stage, self._keys = leftovers, stage, keys
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._failing = False

    def take_up_first(self) -> None:
        """Call this before the worker starts, so that no timer runs ahead of these receipts. Raises nothing."""
        self._take_up(self._leftovers.hand_over(lambda body: self._stage.take([self._decode(body)])))

    def start(self, worker: Worker) -> None:
        reader = Reader(self._stage)

        def store(body: bytes) -> None:
            worker.ingest(partial(self._decode, body)).result()

        def is_known(operation_id: str, execution_id: str) -> bool:
            operation = reader.operation(operation_id)
            return operation is not None and any(each.execution == execution_id for each in operation.receipts)

        def watch() -> None:
            with closing(reader):
                while not self._stopping.wait(_LOOK_EVERY):
                    self._take_up(chain(self._leftovers.hand_over(store), self._leftovers.copy_over(store, is_known)))

        self._thread = threading.Thread(target=watch, name="local-spool", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread:
            self._thread.join(_STOP_WITHIN)

    def _decode(self, body: bytes) -> Batch:
        return decode_protobuf(body, self._stage.clock.arrival(), self._keys)

    def _take_up(self, counts: Iterator[int]) -> None:
        taken = 0
        try:
            for count in counts:
                taken += count
                if self._stopping.is_set():
                    break
            self._failing = False
        except Exception as error:
            if not self._failing:
                unexpected = not isinstance(error, Unavailable)
                _log.error("cannot take up the local spool, and will keep trying: %s", error, exc_info=unexpected)
            self._failing = True
        if taken:
            _log.info("took up %d receipts from the local spool", taken)
