"""SIGKILL at any moment loses nothing that was acknowledged, and invents nothing."""

import contextlib
import itertools
import json
import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.ingest.wire import as_json, as_protobuf, request
from tests.pipeline.parts import MergedCollector, Sink
from tests.servers import Stage, until
from tests.stage.sending import Writer, over_grpc

from .drill import COMMAND, all_units, deliver, history, packed, size, timers_pass

EAGER = ("--lateness", "0", "--retry-pause", "0")
"""Timers then fire between the kills, and late receipts take their verdicts back: many transitions to get wrong."""


def story(chance):
    """One operation's receipts. Within a second of the last, its verdicts are final."""
    write, ending = Writer(), chance.choice(["verified", "refuted", "error", "silent", "overdue", "unclaimed", "busy"])
    terms = {"silent": {"stall_after": 1}, "overdue": {"deadline": 1}}.get(ending, {})
    yield write(**{"task": ending, "deadline": 86_400, "estimate": 0, "stall_after": 86_400} | terms)
    for _ in range(chance.randrange(30)):
        yield write("progress", progress__changed=True)
    if ending == "unclaimed":
        yield write("delegated", task="part", handoff__id="0c" * 8, accept_within=1)
    elif ending == "error":
        yield write("stopped", stop__cause="error")
    elif ending in ("verified", "refuted"):
        yield write("stopped", stop__cause="natural_finish")
        yield write("outcome_checked", outcome__verified=ending == "verified", outcome__source="destination")


class Load:
    """Senders that draw on the same operations, so each one's receipts arrive by several routes and out of order."""

    def __init__(self):
        self.acknowledged = []
        self.flowing = threading.Event()
        self._chance, self._lock, self._ending = random.Random(0), threading.Lock(), False
        self._stories = [story(self._chance) for _ in range(20)]

    def _draw(self):
        with self._lock:
            if self._ending:
                return list(itertools.chain(*self._stories))
            spans = []
            while len(spans) < 50:
                slot = self._chance.randrange(len(self._stories))
                if span := next(self._stories[slot], None):
                    spans.append(span)
                else:
                    self._stories[slot] = story(self._chance)
            return spans

    def _keep_sending(self, route):
        while self.flowing.wait() and (spans := self._draw()):
            route(spans)
            self.acknowledged.append(spans)

    @contextlib.contextmanager
    def through(self, *routes):
        with ThreadPoolExecutor(len(routes)) as pool:
            senders = [pool.submit(self._keep_sending, route) for route in routes]
            try:
                yield
            finally:
                self._ending = True
                self.flowing.set()
        for sender in senders:
            sender.result()


def by_http(url):
    return lambda spans: deliver(url, packed(*spans))


def by_grpc(address):
    def taken(body):
        with contextlib.suppress(grpc.RpcError):
            return not over_grpc(address, body).HasField("partial_success")

    def route(spans):
        body = as_protobuf(request(*spans))
        until(lambda: taken(body), 600)

    return route


def identity(span):
    values = {each["key"]: each["value"] for each in span["attributes"]}
    return values["agent_run.operation.id"]["stringValue"], int(values["agent_run.sequence"]["intValue"])


def kill_under_load(stage, kills, collector=None):
    load, chance = Load(), random.Random(1)
    with load.through(by_http(stage.url), by_grpc(stage.grpc), *([by_http(collector.url)] if collector else [])):
        for number in range(kills):
            before = len(load.acknowledged)
            load.flowing.set()
            until(lambda before=before: len(load.acknowledged) > before + 3, pause=0.01)
            time.sleep(chance.uniform(0, 0.5))  # Two sweeps' worth, so that the kill falls anywhere.
            stage.kill()
            if collector and number % 5 < 2:
                collector.stop() if number % 5 else collector.kill()
                collector.start()
            load.flowing.clear()
            stage.start()
    return load.acknowledged


def check(stage, acknowledged):
    """Returns the number of transitions."""
    sent = {}
    for operation, sequence in map(identity, itertools.chain(*acknowledged)):
        sent.setdefault(operation, []).append(sequence)
    for operation, sequences in sent.items():

        def stored(operation=operation, sequences=sequences):
            resources = stage.get(f"/api/operations/{operation}/receipts").json().get("resourceSpans", [])
            spans = [span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]]
            assert sorted(identity(span)[1] for span in spans) == sorted(sequences), operation
            return True

        until(stored)

    # Only now, because progress that the Collector delivers late starts its run's silence again.
    timers_pass(stage, time.time() + 1)
    transitions = 0
    for operation in sent:
        last = {}
        for change in history(stage, operation):
            published = change["verdict"], change["reason"], change["findings"]
            assert last.get(change["handoff_id"]) != published, f"recorded twice in {operation}"
            last[change["handoff_id"]] = published
            transitions += 1

    lines = b"\n".join(as_json(request(*spans)) for spans in acknowledged)
    replayed = subprocess.run([*COMMAND, "replay", "--json"], input=lines, capture_output=True, check=True).stdout

    def by_unit(units):
        return {(unit["operation_id"], unit["handoff_id"]): unit for unit in units}

    units = all_units(stage)
    assert by_unit(units) == by_unit(map(json.loads, replayed.splitlines()))
    verdicts = Counter(unit["verdict"] for unit in units)
    assert verdicts.keys() >= {"complete", "failed", "stalled", "orphaned", "deadline_exceeded", "working"}
    # The gauges let go of a unit that has settled, which these have not.
    for verdict in ("working", "stalled", "orphaned"):
        assert stage.metric("agent_run_units", verdict=verdict) == verdicts[verdict]
    assert "Traceback" not in stage.log()
    print(f"{sum(map(len, acknowledged)):,} receipts, {len(sent):,} operations, {transitions:,} transitions")
    return transitions


def test_the_stage_alone():
    with Stage(*EAGER) as stage:
        check(stage, kill_under_load(stage, 3))


@pytest.mark.integration
def test_behind_a_collector_that_restarts_too():
    with Sink() as backend:
        collector = MergedCollector(backend_url=backend.url)
        stage = Stage(*EAGER, "--export", collector.return_url)
        collector.feed(stage.url)
        with collector, stage:
            transitions = check(stage, kill_under_load(stage, size(3, 100), collector))

            def announced():
                """A span may be delivered twice, but then with the same ID."""
                return {span.span_id for span in backend.spans if span.name.startswith("agent_run.verdict")}

            until(lambda: stage.metric("agent_run_stage_span_backlog") == 0 and len(announced()) >= transitions, 300)
            assert len(announced()) == transitions
