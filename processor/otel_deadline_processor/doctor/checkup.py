"""The checks, in the order in which a receipt travels.

The test message is a heartbeat under a new worker ID. It has a receipt's scope and signature, so it takes the same way.
But it belongs to no run, so it leaves no unit or alarm, and the stage does not count it as a receipt.
"""

import contextlib
import logging
import os
import re
import shutil
import sys
import textwrap
import time
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

from otel_deadline.delivery import Setup, SpoolState, read_setup, send_heartbeat
from otel_deadline_processor.access import DEFAULT_URL, is_loopback, read_token
from otel_deadline_processor.client import Client, NotFound
from otel_deadline_processor.doctor import remedies
from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.outputs.wording import between, counted, printable, span

_ASK_EVERY = 0.2
_MOST_SKEW = 5
"""Seconds. A clock that is further behind uses up the stage's default allowance for late receipts."""
_REFUSALS = re.compile(r'^agent_run_stage_requests_refused_total\{[^}]*cause="(\w+)"[^}]*\} (\S+)', re.MULTILINE)


class Checkup(logging.Handler):
    """Asks the stage at `url`, or one that it finds, for `wait` seconds. As a handler, it shows the SDK's warnings."""

    def __init__(self, url: str | None, wait: float) -> None:
        super().__init__(logging.WARNING)
        self._url, self._wait = url, wait
        self._shown: set[str] = set()
        self._healthy = True

    def run(self) -> int:
        """Print each result, and return 0 if the message came and nothing else is broken, or else 1."""
        logging.getLogger().addHandler(logging.NullHandler())  # Other libraries log URLs, which may hold a key.
        logging.getLogger("otel_deadline").addHandler(self)
        setup = read_setup()
        self._say("ok", f"Receipts go to {setup.destination}, because {setup.reason}.")
        self._describe_service(setup)
        self._describe_spool(setup.spool)
        if setup.disabled:
            self._fail("OTEL_SDK_DISABLED is true, so the SDK writes no receipts. Unset it.")
        else:
            self._follow_a_message(setup)
        return 0 if self._healthy else 1

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            self._say("warn", message)

    def _describe_service(self, setup: Setup) -> None:
        service = setup.resource.get("service.name", "")
        if not service or service.startswith("unknown_service"):
            self._say("warn", remedies.NO_SERVICE_NAME)
        else:
            self._say("ok", f"The service is {service}.")

    def _describe_spool(self, spool: SpoolState) -> None:
        if spool.folder is None or not spool.writable:
            state = "is off" if spool.folder is None else f"cannot be written in {spool.folder.parent}"
            self._say("warn", f"The spool {state}, {remedies.NO_SPOOL}")
        elif spool.waiting:
            held = f"{counted(spool.waiting, 'receipt')}, the oldest for {span(round(spool.oldest))}"
            self._say("warn", f"The spool in {spool.folder} has held {held}. The service's processes will send them.")
        else:
            self._say("ok", f"Nothing of this service waits in the spool, which is in {spool.folder.parent}.")
        if spool.waiting_elsewhere:
            held = counted(spool.waiting_elsewhere, "receipt")
            self._say("warn", f"The spool holds {held} of other services, or for other destinations.")
        for old in spool.stranded:
            assert spool.folder
            self._say("warn", remedies.stranded(old, spool.folder))

    def _follow_a_message(self, setup: Setup) -> None:
        worker_id = os.urandom(8).hex()
        stage: Client | Exception
        refused_before: Counter[str] = Counter()
        try:
            stage = self._find_stage(setup)
            self._check_clock(stage)
            refused_before = _refusals(stage)
        except (SetupError, Unavailable) as error:
            stage = error
        # It is sent even if the stage cannot be asked, because a broken first hop is the more useful thing to know.
        if failure := send_heartbeat(worker_id, setup.resource):
            self._fail(f"The test message was not taken ({failure.cause}). {remedies.not_taken(setup, failure.cause)}")
            return
        self._say("ok", f"{setup.destination} took the test message.")
        try:
            if isinstance(stage, Exception):
                raise stage
            worker = self._await_worker(stage, worker_id)
            if worker is None:
                refused = _refusals(stage) - refused_before
                remedy = remedies.not_heard(setup, refused, other_stage=_is_stage(setup))
                self._fail(f"The stage at {stage.url} did not get it within {span(self._wait)}. {remedy}")
                return
        except (SetupError, Unavailable) as error:
            self._fail(f"The stage cannot be asked whether it came: {error}. {remedies.cannot_ask(setup, self._url)}")
            return
        self._say("ok", f"The stage at {stage.url} got it.")
        if not worker["trusted"]:
            self._fail(remedies.not_trusted(setup.key_id))

    def _find_stage(self, setup: Setup) -> Client:
        url = self._url or (setup.destination if _is_stage(setup) else DEFAULT_URL)
        return Client(url, read_token("read"), setup.authorities)

    def _check_clock(self, stage: Client) -> None:
        asked = time.time()
        now = between("1970-01-01T00:00:00Z", stage.get("/api/status", "now", limit=1)["now"])
        ahead = min(max(now, asked), time.time()) - now  # The time that the request took is not skew.
        if abs(ahead) > _MOST_SKEW:
            self._fail(remedies.skewed(span(round(abs(ahead))), ahead=ahead > 0))

    def _await_worker(self, stage: Client, worker_id: str) -> dict[str, Any] | None:
        give_up = time.monotonic() + self._wait
        while True:
            try:
                return stage.get(f"/api/workers/{worker_id}", "trusted")
            except NotFound as error:
                if str(error) == "404: Not Found":  # The web server's words for a route that it lacks.
                    raise SetupError(f"{stage.url} is an older stage, which knows no heartbeats; upgrade it") from None
            if time.monotonic() >= give_up:
                return None
            time.sleep(_ASK_EVERY)

    def _fail(self, text: str) -> None:
        self._healthy = False
        self._say("FAIL", text)

    def _say(self, mark: str, text: str) -> None:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
        lines = textwrap.wrap(printable(text), max(width - 6, 20), break_long_words=False, break_on_hyphens=False)
        line = f"{mark:<6}" + "\n      ".join(lines)
        print(line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)


def _is_stage(setup: Setup) -> bool:
    """Whether receipts go straight to a stage. What may be a vendor is not asked, so it never sees the read token."""
    with contextlib.suppress(SetupError, Unavailable, ValueError):
        if setup.is_own_endpoint or is_loopback(urlsplit(setup.destination).hostname or ""):
            return Client(setup.destination, None, setup.authorities).read("/healthz") == b"ok\n"
    return False


def _refusals(stage: Client) -> Counter[str]:
    """How many requests the stage has refused, by cause."""
    metrics = stage.read("/metrics").decode(errors="replace")
    return Counter({cause: int(float(count)) for cause, count in _REFUSALS.findall(metrics)})
