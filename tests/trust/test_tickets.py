"""Seeded fuzzing of what lies behind a ticket's checksum, which anyone can compute. `FUZZ_EXAMPLES` looks further."""

import base64
import json
import zlib

from hypothesis import given
from hypothesis import strategies as st

import otel_deadline as od
from otel_deadline.contract.reading import LATEST
from otel_deadline.contract.ticket import NAME, UnitContext, read
from otel_deadline.testing import capture
from tests.ingest.test_fuzz import anything, damaged, seeded

FIELDS = UnitContext("0a" * 16, "0b" * 32, "check", "0c" * 8, LATEST // 2, 1, 1, "0d" * 16, "0e" * 8)._asdict()
edges = st.sampled_from([0, 1, LATEST, LATEST + 1, "", "x" * 128, "\0", "0" * 16, "0" * 32, "f" * 16, "f" * 32])


def use_in_every_way(content):
    body = base64.urlsafe_b64encode(content).rstrip(b"=")
    ticket = {NAME: f"1.{body.decode()}.{zlib.crc32(body):08x}"}
    with capture() as seen:
        od.cancel(ticket)
        if (unit := read(ticket)) is None or unit.handoff:  # To reject a run is the caller's mistake, and raises.
            od.reject(ticket)
        od.reconcile(ticket, "key", committed=True)
        assert od.verify(ticket, lambda: True) is (True if unit else None)
        for enter in (od.accept, od.resume):
            with enter(ticket) as run, run.effect("key", idempotent=True):
                run.progress(done=1, total=2)
                assert repr((run, run.deadline, run.remaining, run.ticket))
                od.reject(run.delegate("part", expect=None).ticket)
        assert seen.events.count("stopped") == 2


@seeded
@given(st.dictionaries(st.sampled_from(list(FIELDS)), edges | anything, max_size=3))
def test_any_value_in_any_field(changes):
    use_in_every_way(json.dumps(FIELDS | changes).encode())


@seeded
@given(damaged(json.dumps(FIELDS).encode()) | anything.map(lambda value: json.dumps(value).encode()))
def test_any_content(content):
    use_in_every_way(content)
