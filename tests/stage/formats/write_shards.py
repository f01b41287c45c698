"""Wrote the `shard-*` and `unsplit` fixtures. It runs only on commit 2aa0703, the last that could split a store.

In a checkout of that commit: `PYTHONPATH=.:processor python path/to/write_shards.py`. Each fixture is written on both
engines: a SQLite file, and a dump of PostgreSQL. "unsplit" is the store at 10 s, when it was split. Each shard then
ran to 20 s.
"""

import importlib
import re
import subprocess
from pathlib import Path

import pytest

from tests.judge.cases import hex_id, receipts_of
from tests.servers.postgres import Postgres
from tests.stage.rig import Rig, Time
from tests.stage.scenarios import HANDED_OFF, RUNNING, VERIFIED

HERE = Path(__file__).parent
NAMES = ("unsplit", "shard-0-7", "shard-8-f")
split = importlib.import_module("tests.stage.test_shards").split


def names(prefix, count, digits="0123456789abcdef"):
    return [name for number in range(count) if hex_id(name := f"{prefix} {number}", 32)[-1] in digits]


def job(steps, name):
    """As in real life, no two jobs begin in the same nanosecond."""
    return [each._replace(time=each.time - int(hex_id(name)[:4], 16)) for each in receipts_of(steps)], name


def write(unsplit, *shards):
    time = Time(pytest.MonkeyPatch())
    rig = Rig(time, db=unsplit, export="http://collector")
    rig.run_to(10)
    for name in names("before", 4):
        rig.send(*job(HANDED_OFF, name))
    for name in names("open", 6):
        rig.send(*job(RUNNING, name))
    rig.close()
    for shard, digits in zip(shards, ("01234567", "89abcdef"), strict=True):
        split(unsplit, shard, f"{digits[0]}-{digits[-1]}")
        time.now = 10
        rig = Rig(time, db=shard, export="http://collector", retry_pause=0)
        rig.run_to(20)
        for name in names("open", 4, digits) + names("after", 4, digits):
            rig.send(*job(VERIFIED, name))
        for name in names("not yet judged", 4, digits):
            rig.take(*job(VERIFIED, name))
        rig.close()


write(*(str(HERE / f"{name}.db") for name in NAMES))
with Postgres() as server:
    write(*(urls := [server.new_database() for _ in NAMES]))
    for name, url in zip(NAMES, urls, strict=True):
        command = [server.command[0].with_name("pg_dump"), "--no-owner", "--rows-per-insert=100", url]
        dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        (HERE / f"{name}.sql").write_text(re.sub(r"(?m)^(--.*|\\.*|SET .*)?\n", "", dump), encoding="utf-8")
