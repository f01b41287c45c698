import json
from pathlib import Path

import pytest

from otel_deadline.contract.signing import KEY_ID, SIGNATURE, signature
from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.ingest import Keys
from otel_deadline_processor.ingest.keys import Key

from .wire import IDENTITY, TIME, only, pair, request, span

WORKER, VERIFIER = "worker-secret-" + "w" * 32, "verifier-secret-" + "v" * 32
KEYS = """
[keys.worker]
secret_env = "WORKER_SECRET"
events = ["started", "progress", "stopped"]

[keys."verifier.2026"]
secret_file = "verifier.secret"
"""
STARTED = {"task": "export", "margin": 15.0, "policy.version": ""}
CHECK = {"outcome.verified": True, "outcome.source": "destination"}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKER_SECRET", WORKER)
    (tmp_path / "verifier.secret").write_text(VERIFIER + "\r\n")
    (tmp_path / "empty").write_text("\n")

    def load(text=KEYS):
        (tmp_path / "keys.toml").write_bytes(text.encode())
        return Keys.load(tmp_path / "keys.toml")

    return load


def signed(event, attributes, key_id="worker", secret=WORKER):
    return attributes | {KEY_ID: key_id, SIGNATURE: signature(secret.encode(), event, TIME, IDENTITY | attributes)}


def test_a_signed_receipt_reads_like_any_other(decode, load):
    sent = request(span("started", signed("started", STARTED)))
    assert decode(sent, load()) == decode(sent) == decode(request(span("started", STARTED)))
    assert only(decode(sent, load())).trusted


def test_a_signature_survives_what_a_pipeline_may_do(decode, load):
    receipt = span("started", signed("started", STARTED) | {"margin": 15}, spanId="99" * 8)
    receipt["attributes"] = [pair("k8s.pod.name", "p"), *reversed(receipt["attributes"])]
    assert only(decode(request(receipt), load())).trusted


@pytest.mark.parametrize(
    "change",
    [
        {SIGNATURE: None},
        {SIGNATURE: "é" * 43},
        {SIGNATURE: 7},
        {KEY_ID: None},
        {KEY_ID: "verifier.2026"},
        {KEY_ID: "retired"},
        {"margin": 16},
        {"margin": None},
        {"sequence": 1},
        {"estimate": 1},
    ],
)
def test_any_other_change_makes_it_untrusted(decode, load, change):
    assert not only(decode(request(span("started", signed("started", STARTED) | change)), load())).trusted


def test_the_published_vectors(decode):
    vectors = json.loads((Path(__file__).parents[2] / "docs/signing-vectors.json").read_bytes())
    assert vectors
    for vector in vectors:
        attributes = vector["attributes"] | {KEY_ID: "k", SIGNATURE: vector["signature"]}
        sent = request(span(vector["event"], attributes, vector["time"]))
        assert only(decode(sent, Keys({"k": Key(vector["secret"].encode())}))).trusted


def test_the_time_is_signed(decode, load):
    assert not only(decode(request(span("started", signed("started", STARTED), TIME + 1)), load())).trusted


def test_a_repeated_attribute_cannot_smuggle_a_fact_past_the_signature(decode, load):
    receipt = span("started", signed("started", STARTED))
    receipt["attributes"].insert(0, pair("agent_run.policy.version", "forged"))
    assert "policy.version" not in only(decode(request(receipt), load())).facts


def test_a_worker_cannot_verify_its_own_work(decode, load):
    by_worker = span("outcome_checked", signed("outcome_checked", CHECK))
    by_verifier = span("outcome_checked", signed("outcome_checked", CHECK, "verifier.2026", VERIFIER))
    [receipts] = decode(request(by_worker, by_verifier), load()).receipts.values()
    assert [receipt.trusted for receipt in receipts] == [False, True]


def test_files_saved_on_windows(load, tmp_path):
    clean = load()
    (tmp_path / "verifier.secret").write_bytes(f"\ufeff{VERIFIER}\r\n\r\n".encode())
    assert load("\ufeff" + KEYS.replace("\n", "\r\n")) == clean


def test_no_secret_shows_in_a_repr(load):
    assert "secret-" not in repr(load())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no keys"),
        ("[key.a]", "'key' is unknown"),
        (f"[keys]\na = '{WORKER}'", "key 'a' must be a table"),
        (f"[keys.a]\nsecret = '{WORKER}'", "key 'a': 'secret' is unknown"),
        (f"[keys.a]\nsecret_env = {WORKER}", "line 2"),
        (f"[keys.a]\nsecret_env = '{WORKER}'", "key 'a': the variable that secret_env names is not set"),
        (f"[keys.a]\nsecret_file = '{WORKER}'", "key 'a': cannot read secret_file: No such file"),
        ("[keys.a]\nsecret_file = 'empty'", "key 'a': secret_file is empty"),
        ("[keys.a]\nsecret_env = 'A'\nsecret_file = 'b'", "key 'a' needs either"),
        ("[keys.a]\nsecret_env = 7", "key 'a' needs either"),
        ("[keys.a]\nevents = 'started'", "key 'a': events must be a list"),
        ("[keys.a]\nevents = []", "key 'a': events must be a list"),
        ("[keys.a]\nevents = ['started', 'verified']", "key 'a': item 2 of events is not one of started, "),
    ],
)
def test_a_fault_is_named_with_its_place(load, text, message):
    with pytest.raises(SetupError, match=f"keys.toml: .*{message}") as fault:
        load(text)
    assert WORKER not in str(fault.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(SetupError, match=r"nowhere\.toml: No such file"):
        Keys.load(tmp_path / "nowhere.toml")
