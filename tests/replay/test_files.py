import codecs
import gzip
import io
import json

import pytest

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.ingest import files
from tests.ingest.wire import OPERATION, as_json, request, span

REQUESTS = [request(span(attributes={"sequence": number, "task": "}\n{ ✓"})) for number in range(3)]
A, B, C = LINES = [*map(as_json, REQUESTS)]
METRICS, LOGS = b'{"resourceMetrics":[{"scopeMetrics":[]}]}', b'{"resourceLogs":[{"scopeLogs":[]}]}'


def pretty(indent, values=REQUESTS):
    return "\n".join(json.dumps(value, indent=indent, ensure_ascii=False) for value in values).encode()


def read(content, warn=pytest.fail):
    batches = files.read_file(io.BufferedReader(io.BytesIO(content)), "f", warn)
    return [receipt.sequence for _, batch in batches for receipt in batch.receipts.get(OPERATION, ())]


FORMS = {
    "lines": b"\n".join(LINES) + b"\n",
    "no last newline": b"\n".join(LINES),
    "CRLF and blank lines": b"\r\n \r\n".join([b"", *LINES, b""]),
    "CR": b"\r".join(LINES),
    "indented lines": b"\n  ".join(LINES),
    "run together": b"".join(LINES),
    "a BOM on each part": b"".join(codecs.BOM_UTF8 + line + b"\n" for line in LINES),
    "other signals": b"\n".join([METRICS, A, LOGS, B, b"{}", C]),
    "pretty": pretty(2),
    "pretty, tabs and CRLF": pretty("\t").replace(b"\n", b"\r\n"),
    "pretty, no indent": pretty(0),
    "pretty between lines": b"\n".join([A, pretty(4, REQUESTS[1:2]), C]),
    "an array": pretty(2, [REQUESTS]),
    "an array, an item a line": b"[\n" + b",\n".join(LINES) + b"\n]\n",
    "gzip": gzip.compress(pretty(2), mtime=0),
    "gzip, concatenated": b"".join(gzip.compress(line + b"\n", mtime=0) for line in LINES),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    assert read(FORMS[form]) == [0, 1, 2]


def test_a_line_longer_than_one_read(monkeypatch):
    monkeypatch.setattr(files, "_BUFFER", 1)
    assert read(FORMS["lines"]) == [0, 1, 2]


def test_an_empty_file():
    assert read(b"") == read(b"\n\n") == read(b"[]") == []


def test_a_last_line_torn_anywhere_is_left_out_with_a_warning():
    last = json.dumps(request(span(attributes={"margin": 1.5e-7, "task": "✓😀", "x": True}))).encode()
    for cut in range(1, len(last)):
        warnings = []
        assert read(A + b"\n" + B + b"\n" + last[:cut], warnings.append) == [0, 1]
        assert warnings == ["f:3: the last line is cut short, and was left out"]


def test_a_line_torn_anywhere_in_mid_file_is_named():
    for cut in range(1, len(B)):
        with pytest.raises(SetupError, match=r"^f:2: not valid JSON"):
            read(b"\n".join([A, B[:cut], C]))


def test_a_fault_in_pretty_json_is_named_by_its_own_line():
    lines = pretty(2).splitlines()
    lines[99] += b" oops"
    with pytest.raises(SetupError, match=r"^f:100: not valid JSON"):
        read(b"\n".join(lines))


FAULTS = {
    "the only request is cut short": (A[:-5], "f:1: not valid JSON: .*truncated"),
    "the last line is wrong, not short": (A + b"\n{oops} and more", "f:2: not valid JSON"),
    "a log line": (b"\n".join([A, b"", b"info: started", B]), "f:3: not valid JSON"),
    "text": (b"\nname,age\n", "f:2: not OTLP/JSON"),
    "other JSON": (A + b'\n{"data": []}\n', "f:2: .*no resourceSpans"),
    "the wrong shape": (A + b'\n{"resourceSpans": 1}\n', "f:2: .*Expected `array"),
    "UTF-16": (A.decode().encode("utf-16"), "f:1: not OTLP/JSON in UTF-8"),
    "UTF-16 without a BOM": (A.decode().encode("utf-16-le"), "f:1: not OTLP/JSON in UTF-8"),
    "the exporter's framed formats": (len(A).to_bytes(4) + A, "f:1: .*`format: json`"),
    "gzip cut short": (gzip.compress(FORMS["lines"])[:-4], r"f:\d: cannot be read any further"),
    "gzip damaged": (gzip.compress(FORMS["lines"])[:12] + bytes(50), "f:1: cannot be read any further"),
    "deep": (b'{"a":' * 1_000_000, "f:1: .*nested too deeply"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults(fault):
    content, message = FAULTS[fault]
    with pytest.raises(SetupError, match=f"^{message}"):
        read(content)


def test_the_size_limit_is_on_a_request_not_the_file(monkeypatch):
    monkeypatch.setattr(files, "MAX_REQUEST", len(A) + 1)
    assert read(FORMS["lines"]) == [0, 1, 2]
    with pytest.raises(SetupError, match="f:1: the request is larger than"):
        read(FORMS["run together"])
