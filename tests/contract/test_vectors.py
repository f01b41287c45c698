"""The published vectors hold for the Python SDK, and follow from the steps in docs/receipts.md."""

import hashlib
import json
from pathlib import Path

import pytest

from otel_deadline.contract import UnitContext, digest, ticket

VECTORS = json.loads((Path(__file__).parents[2] / "docs" / "vectors.json").read_text())
KEY = bytes.fromhex(VECTORS["key"])


@pytest.mark.parametrize("vector", VECTORS["digests"], ids=lambda vector: vector["json"])
def test_digest(vector):
    value, purpose = json.loads(vector["json"]), vector["purpose"].encode()
    tag, text = (b"s", value) if vector["canonical"] is None else (b"j", vector["canonical"])
    content = tag + hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    assert hashlib.blake2b(content, digest_size=16, key=KEY, person=purpose).hexdigest() == vector["digest"]
    assert digest.digest(KEY, purpose, value) == vector["digest"]


@pytest.mark.parametrize("vector", VECTORS["tickets"], ids=lambda vector: vector["case"])
def test_ticket(vector):
    assert ticket.read({"OtelDeadline": vector["ticket"]}) == (vector["fields"] and UnitContext(**vector["fields"]))


def test_a_ticket_is_written_as_in_the_vector():
    vector = VECTORS["tickets"][0]
    assert UnitContext(**vector["fields"]).ticket() == {"oteldeadline": vector["ticket"]}
