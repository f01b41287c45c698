"""The TypeScript example has the same tickets and digests as the Python SDK."""

import json
import random
import struct

import pytest

from otel_deadline.contract.digest import digest
from tests.contract.test_vectors import KEY, VECTORS
from tests.vercel.test_app import becomes, python, script

pytestmark = pytest.mark.integration

STATES = ["draft é", 10.0, {"😀": [1e-7, None], "\uff5e": 2.5, "9": True, "10": "\x7f"}]


def test_the_vectors_and_random_floats(app, tap):
    chance = random.Random(1)
    floats = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(500)]
    floats += [chance.random() * 10.0**power for power in range(-12, 25)]
    more = [{"json": repr(n), "purpose": "p", "digest": digest(KEY, b"p", n)} for n in floats if n == n]
    (app.folder / "vectors.json").write_text(json.dumps(VECTORS | {"digests": VECTORS["digests"] + more}))
    source = """
        import vectors from "./vectors.json" with { type: "json" };
        const exact = (_, value, { source }) => (/^-?\\d{16,}$/.test(source) ? BigInt(source) : value);
        for (const { json, purpose, digest } of vectors.digests) {
          assert.equal(od.digest(vectors.key, purpose, JSON.parse(json, exact)), digest, json);
        }
        for (const { ticket, fields, case: name } of vectors.tickets) {
          const unit = od.readTicket({ OtelDeadline: ticket });
          delete unit?.later;
          assert.deepEqual(unit ?? null, fields, name);
        }
        console.log(vectors.digests.length);
    """
    assert int(script(app, tap.url, source).stdout) > 500


def test_what_cannot_be_read_is_no_repeat_and_shared_parts_do_not_hang(app, tap):
    source = """
        const of = (value) => od.digest("00", "p", value);
        let shared = [1];
        for (let level = 0; level < 60; level++) shared = [shared, shared];
        const response = new Response("body");
        for (const value of [response, Promise.resolve(), [1].values(), () => 1, new (class { #hidden })(), shared]) {
          assert.notEqual(of({ value }), of({ value }));
        }
        assert.equal(await response.text(), "body");
        for (const build of [(n) => new Set([n]), (n) => new Map([[1, n]]), (n) => new Date(n), Error, Buffer.alloc]) {
          assert.equal(of([build(1)]), of([build(1)]));
          assert.notEqual(of([build(1)]), of([build(2)]));
        }
    """
    script(app, tap.url, source)


def test_both_sides_of_a_handoff_give_one_value_one_fingerprint(app, stage, tap):
    sender = """
import json, sys, otel_deadline as od
processor = od.DeadlineSpanProcessor()
with od.run("export", timeout=600, estimate=1, expect=None) as run:
    run.progress(json.loads(sys.argv[1]))
    print(json.dumps(run.delegate("part", expect="report").ticket))
assert processor.force_flush()
"""
    worker = """
        await od.accept(JSON.parse(process.env.TICKET), {}, async (run) => {
          run.progress(JSON.parse(process.env.STATE));
          await run.verify(() => true, "destination");
          console.log(run.operationId);
        });
    """
    state = json.dumps(STATES)
    ticket = python(app, tap.url, sender, state).decode()
    operation = script(app, tap.url, worker, TICKET=ticket, STATE=state).stdout.strip()
    becomes(stage, operation, "complete/handoff", "complete/verified")
    in_python, in_node = tap.receipts(operation, "progress")
    assert in_python["progress.fingerprint"] == in_node["progress.fingerprint"]
