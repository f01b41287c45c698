"""An SDK that is newer than the stage makes no gap."""

import subprocess

import pytest

from otel_deadline.contract.signing import KEY_ID, SIGNATURE, signature
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import judge
from otel_deadline_processor.ingest import Batch, Keys, encode_json
from otel_deadline_processor.ingest.from_json import decode_saved
from otel_deadline_processor.ingest.keys import Key
from tests.servers import Stage, until
from tests.stage.sending import Writer, verdicts
from tests.trust.drill import COMMAND

from .wire import EXECUTION, HANDOFF, IDENTITY, OPERATION, TIME, as_json, only, request, span


def test_an_unknown_event_keeps_its_identity_and_time_and_survives_an_export(decode):
    receipt = only(decode(request(span("SECRET", {"task": "SECRET", "margin": "of a new type", "new": "SECRET"}))))
    assert receipt[:6] == (TIME, EXECUTION, 0, "unknown", None, {})
    assert only(decode_saved(encode_json(OPERATION, [receipt]))) == receipt


def test_an_unknown_span_with_no_sequence_number_is_no_receipt(decode):
    assert decode(request(span("from_the_future", {"sequence": None}))) == Batch(skipped=1)


@pytest.mark.parametrize("about", [{}, {"handoff.id": HANDOFF}])
@pytest.mark.parametrize("later", [1, 40, 700, 10**6])
def test_an_unknown_event_changes_no_verdict(decode, about, later):
    def judged(*spans):
        units = judge(decode(request(*spans)).receipts[OPERATION], TIME + later * SECOND).units.values()
        return [(unit.verdict, unit.reason, unit.findings, unit.last_movement, unit.settled_at) for unit in units]

    def progress(sequence):
        return span("progress", {"sequence": sequence, "progress.changed": False}, TIME + 1)

    unknown = span("from_the_future", {"sequence": 1} | about, TIME + 3600 * SECOND)
    assert judged(span(), unknown, progress(2)) == judged(span(), progress(1)) != judged(span(), progress(2))


@pytest.mark.parametrize(("secret", "trusted"), [(b"right", True), (b"wrong", False)])
def test_any_key_may_sign_an_unknown_event(decode, secret, trusted):
    signed = {KEY_ID: "k", SIGNATURE: signature(secret, "from_the_future", TIME, IDENTITY)}
    keys = Keys({"k": Key(b"right", frozenset(["started"]))})
    assert only(decode(request(span("from_the_future", signed)), keys)).trusted is trusted


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_replay_judges_around_unknown_events(tmp_path, options):
    alone, write = Writer(), Writer()
    spans = alone("new"), write(outcome__expected="none"), write("new"), write("stopped", stop__cause="done_tool")
    (tmp_path / "saved.json").write_bytes(as_json(request(*spans)))
    done = subprocess.run([*COMMAND, "replay", tmp_path / "saved.json", *options], capture_output=True, text=True)
    assert (done.returncode, "missing_receipts" in done.stdout, alone.operation in done.stdout) == (0, False, False), (
        done
    )


def test_a_running_stage_warns_of_unknown_events_and_judges_around_them():
    write, alone = Writer(), Writer()
    with Stage() as stage:
        spans = [
            alone("from_the_future"),
            write(outcome__expected="report"),
            write("from_the_future"),
            write("waiting", wait__id="w", wait__kind="new"),
            write("resumed", wait__id="w"),
            write("effect", effect__key="k", effect__state="new"),
            write("stopped", stop__cause="done_tool"),
            write("outcome_checked", outcome__verified=True, outcome__source="new"),
        ]
        [warning] = stage.post(request(*spans)).json()["partialSuccess"].values()
        assert "does not know" in warning
        until(lambda: verdicts(stage, write) == ["complete"])
        assert (stage.operation(write.operation)[0]["findings"], verdicts(stage, alone)) == ([], [])
        assert stage.get(f"/operations/{write.operation}").status == 200
        assert stage.get(f"/operations/{alone.operation}").status == 404
        assert '"agent_run.unknown"' in stage.get(f"/api/operations/{write.operation}/receipts").text
        stage.post(request(alone()))
        until(lambda: verdicts(stage, alone))
        assert stage.operation(alone.operation)[0]["findings"] == []
        assert "Traceback" not in stage.log()


def test_a_key_that_may_write_progress_may_write_calls():
    assert Key(b"", frozenset(["progress"])).may_write("call")
    assert not Key(b"", frozenset(["outcome_checked"])).may_write("call")
