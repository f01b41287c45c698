"""Retention, backup and restore."""

import os
import re
import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.servers import ROOT, Stage, until
from tests.stage.sending import Writer

from .drill import COMMAND, MIB, all_units, deliver, ending, finished, history, packed, size, verdict


def test_under_steady_load_the_file_stops_growing_and_what_has_expired_stays_gone():
    rounds, each = size(6, 60), size(300, 2000)
    with Stage("--retention", "1", "--lateness", "0") as stage:
        waiting, live, handed_off = Writer(), Writer(), Writer()
        part = {"handoff__id": "0c" * 8}
        started, delegated = handed_off(), handed_off("delegated", task="part", accept_within=0.1, **part)
        deliver(stage.url, packed(started, delegated, handed_off("rejected", **part), *ending(handed_off)))
        deliver(
            stage.url, packed(waiting(), waiting("waiting", wait__id="w", wait__kind="approval"), live(deadline=9e4))
        )
        sizes = []
        for number in range(1, rounds + 1):
            deliver(stage.url, packed(*(span for _ in range(each) for span in finished())))
            until(lambda number=number: stage.metric("agent_run_stage_expired_total") == 1 + number * each)
            sizes.append(stage.metric("agent_run_stage_store_size_bytes"))
        on_disk = sum(path.stat().st_size for path in stage.folder.glob("stage.db*"))
        print(f"{sizes[1]:,.0f} bytes after {2 * each:,} operations, {sizes[-1]:,.0f} after {rounds * each:,}")
        assert sizes[-1] < 1.2 * sizes[1]
        assert on_disk < sizes[-1] + 64 * MIB  # The write-ahead log.

        deliver(stage.url, packed(delegated))
        until(lambda: stage.metric("agent_run_stage_receipts_total", result="expired") == 1)
        assert {unit["operation_id"] for unit in all_units(stage)} == {waiting.operation, live.operation}


def test_a_backup_under_load_restores_as_the_manual_says(tmp_path):
    page = (ROOT / "docs/reliability.md").read_text(encoding="utf-8").partition("## Backup and restore")[2]
    backup, restore, serve = (shlex.split(line)[1:] for line in re.findall("^otel-deadline .*", page, re.MULTILINE))
    acknowledged, enough, dead = [], threading.Event(), Writer()

    def keep_sending():
        while not enough.wait(0.01):
            deliver(stage.url, packed(*finished(write := Writer())))
            acknowledged.append(write.operation)

    with Stage(db=tmp_path / "otel-deadline.db") as stage, ThreadPoolExecutor() as pool:
        sender = pool.submit(keep_sending)
        try:
            until(lambda: len(acknowledged) > size(20, 2000), 600)
            deliver(stage.url, packed(dead(stall_after=1)))
            before = acknowledged[:]
            told = until(lambda: verdict(stage, before[0]) and history(stage, before[0]))
            subprocess.run([*COMMAND, *backup], cwd=tmp_path, check=True)
        finally:
            enough.set()
        sender.result()
    for path in tmp_path.glob("otel-deadline.db*"):
        os.remove(path)

    subprocess.run([*COMMAND, *restore], cwd=tmp_path, check=True)
    assert serve[:2] == ["serve", "--db"]
    with Stage("--lateness", "0", "--retry-pause", "0", db=tmp_path / serve[2]) as restored:
        until(lambda: verdict(restored, dead.operation) == "stalled/silent")
        complete = {unit["operation_id"] for unit in all_units(restored, verdict="complete")}
        assert set(before) <= complete <= set(acknowledged)
        assert restored.metric("agent_run_units", verdict="complete") == len(complete) == len(all_units(restored)) - 1
        assert history(restored, before[0]) == told
