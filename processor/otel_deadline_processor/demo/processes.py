"""The demo's processes, and the temporary folder that holds all that they write."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from otel_deadline_processor.demo.agents import PROCESSES
from otel_deadline_processor.errors import SetupError

_PASSED_ON = ("OTEL_DEADLINE_EXPORT", "OTEL_DEADLINE_TRACE_URL")
_QUICK = ("--lateness", "1", "--retry-pause", "2", "--max-hold", "10", "--export-interval", "2")
_VICTIM = "embedder"


class Processes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        # The user's own settings could send the demo's receipts to production, or lock the demo out of its stage.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        self._environment["OTEL_DEADLINE_SPOOL"] = str(folder / "spool")  # The stage, too, must keep out of the user's.

    def start_stage(self, address: str) -> None:
        settings = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        arguments = ("serve", "--http", address, "--grpc", "off", "--db", "stage.db", *_QUICK)
        self._start("stage", settings, "otel_deadline_processor", *arguments)

    def stage_url(self) -> str | None:
        """None until it listens. The stage picks the free port itself, so that nothing can take it in between."""
        found = re.search(r"listening on (http://\S+),", self._log("stage"))
        return found[1] if found else None

    def start_agents(self, url: str) -> None:
        settings = {"OTEL_DEADLINE_ENDPOINT": url, "no_proxy": "*"}
        for name in PROCESSES:
            self._start(name, settings, "otel_deadline_processor.demo.agents", name)

    def kill_worker(self) -> int | None:
        """Kill the worker, once, when it is a few pages into its job, and return its process ID."""
        if _VICTIM not in self._running or not (self._folder / "page-4.vector").exists():
            return None
        with self._running.pop(_VICTIM) as worker:
            worker.kill()
        return worker.pid

    def check(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                last = self._log(name).strip().rpartition("\n")[2].removeprefix("otel-deadline: ")
                raise SetupError(f"the demo's {name} stopped: {last or f'exit status {process.returncode}'}")

    def close(self) -> None:
        if stage := self._running.get("stage"):
            stage.terminate()  # It may have metrics left to push.
            with suppress(subprocess.TimeoutExpired):
                stage.wait(5)
        for process in self._running.values():
            with process:
                process.kill()

    def _start(self, name: str, settings: dict[str, str], module: str, *arguments: str) -> None:
        with (self._folder / f"{name}.log").open("wb") as log:
            self._running[name] = subprocess.Popen(
                [sys.executable, "-m", module, *arguments],
                cwd=self._folder,
                env=self._environment | settings,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def _log(self, name: str) -> str:
        return (self._folder / f"{name}.log").read_text(errors="replace")
