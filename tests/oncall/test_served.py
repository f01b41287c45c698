"""A running stage, as someone on call uses it: the API, the commands and the page's form."""

import base64
import json
import os

import httpx
import pytest

from tests.ingest.wire import pair, request
from tests.servers import Stage
from tests.stage.sending import Writer, verdicts
from tests.terminal.conftest import command

TOKENS = {f"OTEL_DEADLINE_{name.upper()}_TOKEN": name for name in ("read", "write", "operator")}


@pytest.fixture(scope="module")
def stage():
    with Stage() as stage:
        yield stage


def failed_run(stage, cause="error", **facts):
    run = Writer()
    sent = request(run(ago=2, outcome__expected="pdf", **facts), run("stopped", ago=1, stop__cause=cause))
    resource = {"service.version": "1.4", "deployment.environment": "prod", "service.instance.id": "pod-7"}
    sent["resourceSpans"][0]["resource"]["attributes"] += [pair(*each) for each in resource.items()]
    stage.post(sent)
    stage.wait_until_judged()
    return run


def post(stage, path, **options):
    return httpx.post(stage.url + path, trust_env=False, **options)


def test_find_resolve_and_verify_from_the_terminal(stage):
    run = failed_run(stage, "natural_finish", ref="inv-1", task="invoice")

    def say(*arguments):
        done = command(*arguments, "--url", stage.url)
        return done.returncode, done.stdout + done.stderr

    code, text = say("verify", "INV-1", "--failed", "--note", "no file")
    assert (code, "false_complete" in text) == (0, True), text
    code, text = say("status", "--task", "invoice")
    assert (code, "ref: inv-1; on: 1.4, prod, pod-7" in text) == (3, True), text
    assert "at least 8 digits" in say("resolve", run.operation[:6])[1]
    assert say("resolve", run.operation[:8], "--note", "sent by hand")[0] == 0
    assert say("status", "--task", "invoice")[0] == 0
    assert "resolved by a person: sent by hand" in say("explain", "inv-1")[1]
    replayed = json.loads(command("replay", "-", "--json", stdin=say("export", "inv-1")[1]).stdout)
    assert [replayed] == stage.operation(run.operation)
    assert replayed["resolved_at"]

    second = failed_run(stage, ref="inv-1")
    code, text = say("resolve", "inv-1")
    assert (code, run.operation in text, second.operation in text) == (1, True, True)
    assert not stage.operation(second.operation)[0]["resolved_at"]


def test_the_api_and_the_box(stage):
    run = failed_run(stage, ref="<b>&")
    assert [unit["operation_id"] for unit in stage.units(ref="<B>&")] == [run.operation]
    assert stage.units(ref="<b>&", verdict="working") == stage.units(trace_id="e" * 32) == []
    for path in ("units?ref=", "units?trace_id=x", "units?reff=a", "search?id=a", f"operations/{run.operation}?a=1"):
        assert httpx.get(f"{stage.url}/api/{path}", trust_env=False).status_code == 400, path

    def box(typed):
        return httpx.get(f"{stage.url}/operations", params={"id": typed}, trust_env=False, follow_redirects=True)

    assert box("<b>&").url.path == f"/operations/{run.operation}"
    other = failed_run(stage, ref="<b>&")
    listed = box("<b>&").text
    assert (run.operation in listed, other.operation in listed, "<b>&" in listed) == (True, True, False)
    assert box("nothing like it").status_code == 404
    for bad in ({}, {"verified": "yes"}, {"verified": True, "note": "x" * 129}, {"verified": True, "other": 1}, []):
        assert post(stage, f"/api/operations/{run.operation}/verify", json=bad).status_code == 400, bad


def test_a_workers_service_finds_its_handoffs(stage):
    run, handoff = Writer(), os.urandom(8).hex()
    stage.post(request(run(), run("delegated", handoff__id=handoff, task="render")))
    work = run("accepted", handoff__id=handoff), run("stopped", handoff__id=handoff, stop__cause="error")
    stage.post(request(*work, service="renderer"))
    stage.wait_until_judged()
    assert [unit["handoff_id"] for unit in stage.units(service="renderer")] == [handoff]
    status = httpx.get(f"{stage.url}/api/status?service=Render", trust_env=False).json()
    assert (status["needing_person"], [unit["handoff_id"] for unit in status["units"]]) == (1, [handoff])


def test_another_site_decides_nothing(stage):
    run = failed_run(stage)
    for headers in ({"Origin": "http://other.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}):
        for prefix in ("", "/api"):
            assert post(stage, f"{prefix}/operations/{run.operation}/resolve", headers=headers).status_code == 403
    assert not stage.operation(run.operation)[0]["resolved_at"]


@pytest.mark.parametrize(
    ("tokens", "signed", "allowed"),
    [
        ("read write", False, "write"),
        ("read write", True, None),
        ("read write operator", True, "operator"),
        ("", True, None),
        ("read", False, None),
    ],
)
def test_who_may_decide(tmp_path, tokens, signed, allowed):
    (keys := tmp_path / "keys.toml").write_text('[keys.k]\nsecret_env = "SECRET"\n')
    env = {name: value for name, value in TOKENS.items() if value in tokens} | {"SECRET": "s"}
    with Stage(*(["--keys", str(keys)] if signed else []), env=env) as stage:
        run = failed_run(stage, "natural_finish")
        path, before = f"/operations/{run.operation}", verdicts(stage, run)
        cached = {"Authorization": "Basic " + base64.b64encode(b"me:read").decode()}
        for token in {"", "read", "write", "operator"} - {allowed}:
            bearer = {"Authorization": f"Bearer {token}"} if token else {}
            for decision in ("resolve", "verify"):
                assert post(stage, f"/api{path}/{decision}", headers=bearer, json={}).status_code == 403
                form = {"token": token, "result": "passed"}
                assert post(stage, f"{path}/{decision}", headers=cached, data=form).status_code == 403
        assert verdicts(stage, run) == before
        if allowed:
            form = {"token": allowed, "result": "passed"}
            assert post(stage, f"{path}/verify", headers=cached, data=form).status_code == 303
            bearer = {"Authorization": f"Bearer {allowed}"}
            assert post(stage, f"/api{path}/verify", headers=bearer, json={"verified": False}).status_code == 200
            assert verdicts(stage, run) != before


def test_a_passed_check_says_when_the_run_still_needs_a_person(stage):
    for cause, still in (("error", True), ("natural_finish", False)):
        run = failed_run(stage, cause)
        said = command("verify", run.operation, "--passed", "--url", stage.url).stdout
        assert (f"otel-deadline resolve {run.operation}" in said) == still, said


def test_a_ref_that_is_copied_from_a_message_finds_its_run(stage):
    run, copied = failed_run(stage, ref="bob@example.com"), "Ref: bob\uff20example\u2024com"
    assert [unit["operation_id"] for unit in stage.units(ref=copied)] == [run.operation]
    assert run.operation in stage.get("/operations", id=copied).text
    text = command("explain", copied, "--url", stage.url).stdout
    assert "\n  Version     1.4\n  Environment prod\n" in text


def test_the_page_says_where_no_loop_can_be_seen(stage):
    from_spans, live, seen = Writer(), Writer(), Writer()
    stage.post(request(from_spans(loops__unseen=True), live(), seen()))
    stage.post(request(live("progress", progress__changed=True, loops__unseen=True)))
    stage.wait_until_judged()
    pages = [stage.get(f"/operations/{run.operation}").text for run in (from_spans, live, seen)]
    assert ["<dt>Loops</dt>" in page for page in pages] == [True, True, False]
