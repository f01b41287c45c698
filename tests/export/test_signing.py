import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from otel_deadline.contract.signing import canonical, signature
from tests.export.helpers import PATIENCE, record, until, warnings

DOCS = Path(__file__).parents[2] / "docs"
VECTORS = json.loads((DOCS / "signing-vectors.json").read_text(encoding="utf-8"))
SECRET = "hush-hush-0123456789-0123456789-0123456789"


def signed_by(secret, receipt):
    span = receipt["span"]
    event = span.name.removeprefix("agent_run.")
    return receipt.get("signature") == signature(secret.encode(), event, span.start_time_unix_nano, receipt)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["about"])
def test_published_vectors(vector):
    receipt = vector["event"], int(vector["time"]), vector["attributes"]
    assert canonical(*receipt) == vector["canonical"].encode()
    assert signature(vector["secret"].encode(), *receipt) == vector["signature"]


@pytest.mark.integration
@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_the_javascript_in_the_docs_agrees_with_the_vectors():
    [code] = re.findall(r"```js\n(.*?)```", (DOCS / "receipts.md").read_text(encoding="utf-8"), re.DOTALL)
    vectors = [vector for vector in VECTORS if "colour" not in vector["attributes"]]
    code += f"for (const v of {json.dumps(vectors)}) console.log(sign(v.secret, v.event, v.time, v.attributes));"
    output = subprocess.check_output(["node", "--input-type=module"], input=code, encoding="utf-8")
    assert output.split() == [vector["signature"] for vector in vectors]


def test_receipts_that_differ_sign_differently():
    changes = [
        {},
        {"sequence": 1},
        {"task": "1"},
        {"task": 1},
        {"task": True},
        {"task": "true"},
        {"task": ""},
        {"task": None},
        {"task": "\ud800"},
        {"task": "a", "wait.id": "b"},
        {"task": "a\nwait.id=s:1:b"},
        {"handoff.id": "c" * 16},
    ]
    receipts = [("started", 1, record().attributes | change) for change in changes]
    receipts += [("stopped", 1, record().attributes), ("started", 2, record().attributes)]
    assert len({signature(b"k", *receipt) for receipt in receipts}) == len(receipts)


@pytest.mark.parametrize("saved", [None, "{}", "{}\n", "\ufeff{}\r\n\r\n"])
def test_the_key_comes_from_a_variable_or_a_file(collector, pipelines, monkeypatch, tmp_path, saved):
    if saved:
        (tmp_path / "key").write_bytes(saved.format(SECRET).encode())
        monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY_FILE", str(tmp_path / "key"))
    else:
        monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY", SECRET)
    pipeline = pipelines()
    pipeline.send(record(task="導出", estimate=0.1 + 0.2, margin=15.0))
    assert pipeline.flush(PATIENCE)
    assert signed_by(SECRET, collector.receipts[0])
    assert collector.receipts[0]["signature.key_id"] == "default"


def test_a_key_file_that_cannot_be_read_is_reported_without_its_name(collector, pipelines, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY_FILE", SECRET)
    pipelines()
    assert warnings(caplog) == [
        "Cannot use OTEL_DEADLINE_SIGNING_KEY_FILE (No such file or directory). "
        "Receipts go unsigned until it can be read, and are then sent again, signed."
    ]


def test_a_key_that_comes_late_signs_its_own_processs_earlier_receipts_alone(
    collector, pipelines, monkeypatch, tmp_path
):
    collector.answer = lambda _: 503
    (other := pipelines()).send(record(0))
    other.close(PATIENCE)
    until(lambda: not other._sender._thread.is_alive())
    collector.answer = lambda _: 200
    monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY_FILE", str(tmp_path / "key"))
    pipeline = pipelines()
    pipeline.send(record(1))
    assert pipeline.flush(PATIENCE) and collector.sequences == [0, 1]
    (tmp_path / "new").write_text(SECRET)
    (tmp_path / "new").rename(tmp_path / "key")
    assert pipeline.flush(PATIENCE)
    pipeline.send(record(2))
    assert pipeline.flush(PATIENCE)
    assert [(each["sequence"], signed_by(SECRET, each)) for each in collector.receipts[2:]] == [(1, True), (2, True)]


@pytest.mark.parametrize(("writer", "adopter"), [(SECRET, "another"), (SECRET, ""), ("", SECRET)])
def test_an_adopted_receipt_keeps_its_writers_authority(collector, pipelines, monkeypatch, spool, writer, adopter):
    collector.answer = lambda _: 503
    monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY", writer)
    monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY_ID", "writer")
    first = pipelines()
    first.send(record())
    first.close(PATIENCE)
    until(lambda: not first._sender._thread.is_alive())
    [left] = spool.glob("*/*")
    assert "hush" not in left.read_text()

    collector.answer = lambda _: 200
    monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY", adopter)
    monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY_ID", "adopter")
    pipelines()
    until(lambda: collector.receipts)
    [receipt] = collector.receipts
    assert signed_by(SECRET, receipt) == bool(writer)
    assert receipt.get("signature.key_id") == ("writer" if writer else None)
