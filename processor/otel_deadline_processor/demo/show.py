"""Runs the demo, and shows what the stage says."""

import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from otel_deadline.contract.vocabulary import DEFAULT_TERMS, SECOND
from otel_deadline_processor.client import Client
from otel_deadline_processor.demo.agents import ACCEPT_WITHIN, HANG_AFTER
from otel_deadline_processor.demo.processes import Processes
from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.outputs.screen import Screen
from otel_deadline_processor.outputs.table import line_width, table, wrapped
from otel_deadline_processor.outputs.wording import outline, span

Units = Sequence[dict[str, Any]]


class Scene(NamedTuple):
    story: str
    ending: str
    """The verdict, reason or findings that the demo waits for. What it prints comes only from the stage."""


SCENES = {
    "write-report": Scene("hands check-sources to a worker, and both verify their result", "complete"),
    "localize-site": Scene("puts translate on a queue that nobody reads", "orphaned"),
    "build-index": Scene("hands embed-pages to a worker, which the demo kills", "stalled"),
    "find-flight": Scene("repeats one search, and gets the same answer", "stalled looping"),
    "sum-invoices": Scene("hangs in a tool", "stalled silent"),
    "migrate-rows": Scene("moves steadily, but too slowly for its deadline", "timeout_risk"),
    "delete-branch": Scene("pauses for an approval that has no owner", "waiting_unrouted"),
    "publish-post": Scene("waits for an approval that has one, and gets it", "complete"),
    "export-csv": Scene('says "done", and has written no file', "false_complete"),
    "fix-tests": Scene("runs out of steps", "bounded_stop"),
    "refund-order": Scene("loses the bank's answer, and pays again", "failed unreconciled_effect unsafe_retry"),
}

_SHORTENED = (("sum-invoices", "stall_after", HANG_AFTER), ("translate", "accept_within", ACCEPT_WITHIN))

_PATIENCE = 150
"""Seconds. Only an overloaded machine needs more than a tenth of it."""


class Interrupted(Exception):
    """A signal asked the demo to end."""


def run(address: str, *, stay: bool) -> int:
    """Run the demo with its stage at `address`, until Ctrl-C if `stay`. Return the exit status."""
    demo = _Demo()
    with tempfile.TemporaryDirectory(prefix="otel-deadline-demo-") as folder, closing(Processes(Path(folder))) as cast:
        try:
            url = demo.start(cast, address)
            demo.watch(cast, url)
            if not stay:
                print("\nThe demo is over. Run it with --stay to look around its page.")
                return 0
            print(f"\nStill running; Ctrl-C ends it. Open {url}/ or try:")
            print(f"  otel-deadline status --url {url}", flush=True)
            while True:
                demo.pause(cast)
        except Interrupted:
            return 0 if demo.finished else 128 + demo.signal


class _Demo:
    def __init__(self) -> None:
        self.signal = 0
        self.finished = False
        self._began = time.monotonic()
        self._seen: dict[str, str] = {}
        # A signal is only noted, so that it cannot land in the middle of starting a process or of cleaning up.
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda number, _: setattr(self, "signal", number))

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def pause(self, cast: Processes) -> None:
        time.sleep(0.2)
        if self.signal:
            raise Interrupted
        cast.check()

    def start(self, cast: Processes, address: str) -> str:
        cast.start_stage(address)
        while not (url := cast.stage_url()):
            self.pause(cast)
            if self._elapsed > _PATIENCE:
                raise SetupError(f"the demo's stage did not start within {_PATIENCE} s")
        cast.start_agents(url)
        print("A real stage is judging agents in other processes:\n")
        for task, scene in SCENES.items():
            print(f"  {task:15}{scene.story}")
        print("\nThe loop and the death are found with the default terms. To save time, two others are shortened:\n")
        for task, term, seconds in _SHORTENED:
            print(f"  {task:15}{term} is {span(seconds)}, and by default {span(DEFAULT_TERMS[term] / SECOND)}")
        print("\nThe stage also waits less for late receipts than it does by default.")
        print(f"The page is at {url}/\n", flush=True)
        return url

    def watch(self, cast: Processes, url: str) -> None:
        client = Client(url, token=None)
        units: Units = []
        with Screen() as screen:
            while (missing := still_missing(units)) and self._elapsed < _PATIENCE:
                self.pause(cast)
                try:
                    units = _in_order(client.get("/api/units", "units")["units"])
                except Unavailable:
                    continue  # If the stage has died, the next pause says why.
                accepted = any(unit["task"] == "embed-pages" and unit["verdict"] != "pending" for unit in units)
                if accepted and (pid := cast.kill_worker()):
                    screen.say(f"{self._elapsed:5.1f} s  killed the worker on embed-pages (process {pid})")
                if screen.live:
                    screen.show(f"{self._elapsed:5.1f} s\n{table(units)}")
                else:
                    self._say_changes(units, screen)
        print(f"\n{table(units)}", flush=True)
        if missing:
            raise SetupError(f"after {_PATIENCE} s the stage had not given these verdicts: {'; '.join(missing)}")
        print("\nDead, looping or hung? The stage explains each stall:\n")
        for line in _stalls(client, units):
            print(line, flush=True)
        self.finished = True

    def _say_changes(self, units: Units, screen: Screen) -> None:
        for unit in units:
            state = f"{unit['verdict']}/{unit['reason']} {' '.join(unit['findings'])}".strip()
            if unit["task"] and self._seen.get(unit["task"]) != state:
                self._seen[unit["task"]] = state
                screen.say(f"{self._elapsed:5.1f} s  {unit['task']:15}{state}")


def _stalls(client: Client, units: Units) -> Iterator[str]:
    for operation_id in dict.fromkeys(unit["operation_id"] for unit in units if unit["verdict"] == "stalled"):
        for _, unit in outline(client.get(f"/api/operations/{operation_id}", "details")):
            if unit["verdict"] == "stalled" and unit["reason"] != "handoff":
                yield from wrapped(unit["explanation"], line_width(), f"  {unit['task']:15}", " " * 17)


def still_missing(units: Units) -> list[str]:
    states = {unit["task"]: {unit["verdict"], unit["reason"], *unit["findings"]} for unit in units}
    return [
        f"{task} {scene.ending}"
        for task, scene in SCENES.items()
        if not states.get(task, set()).issuperset(scene.ending.split())
    ]


def _in_order(units: Units) -> Units:
    """Rows keep their places as they change: the runs as `SCENES` lists them, each above its handoffs."""
    places = {unit["operation_id"]: list(SCENES).index(unit["task"]) for unit in units if unit["task"] in SCENES}
    ours = [unit for unit in units if unit["operation_id"] in places]
    return sorted(ours, key=lambda unit: (places[unit["operation_id"]], bool(unit["handoff_id"]), unit["began_at"]))
