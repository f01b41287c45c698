"""The real command, with a real Alertmanager."""

import json
import subprocess
import sys

import pytest

from otel_deadline_processor.outputs.notify.alertmanager import Alertmanager
from otel_deadline_processor.outputs.views import instant
from tests.ingest.wire import request
from tests.judge.cases import at
from tests.servers import Process, Stage, fetch, free_port, program, until
from tests.servers.http import answers
from tests.stage.sending import Writer

from .parts import STARTED, Webhook, failure
from .test_news import location  # noqa: F401


def begin(stage, task, cause=None):
    writer = Writer()
    spans = [writer(task=task, deadline=600, outcome__expected="report")]
    if cause:
        spans.append(writer("stopped", stop__cause=cause))
    assert stage.post(request(*spans)).status == 200
    return writer


def fail_check(stage, task):
    writer = begin(stage, task, "natural_finish")
    stage.post(request(writer("outcome_checked", outcome__verified=False, outcome__source="validator")))
    return writer


def alertmanager(folder, pager, tickets):
    def receiver(name, hook):
        return {"name": name, "webhook_configs": [{"url": f"http://{hook.address}/"}]}

    route = {"receiver": "tickets", "group_by": ["operation_id"], "group_wait": "0s", "group_interval": "1s"}
    config = {
        "route": route | {"routes": [{"matchers": ['severity="page"'], "receiver": "pager"}]},
        "receivers": [receiver("pager", pager), receiver("tickets", tickets)],
    }
    (folder / "alertmanager.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = {"config.file": folder / "alertmanager.yaml", "storage.path": folder, "web.listen-address": address}
    command = [
        program("prometheus-alertmanager"),
        "--cluster.listen-address=",
        *map("--{0[0]}={0[1]}".format, options.items()),
    ]
    return Process(command, ready=lambda: answers(f"http://{address}/-/ready")), f"http://{address}"


@pytest.mark.integration
def test_alertmanager_routes_silences_and_resolves_each_run(tmp_path):
    def heard(hook):
        return [(each["status"], each["labels"]["task"]) for body in hook.bodies for each in body["alerts"]]

    with Webhook() as pager, Webhook() as tickets:
        server, url = alertmanager(tmp_path, pager, tickets)
        dead = f"http://user:SECRET@127.0.0.1:{free_port()}"
        with (
            server,
            Stage("--alertmanager", dead, "--alertmanager", url, "--public-url", "https://stage.test/a/") as stage,
        ):
            silence = {
                "matchers": [{"name": "task", "value": "app.known", "isRegex": False}],
                "startsAt": "2020-01-01T00:00:00Z",
                "endsAt": "2100-01-01T00:00:00Z",
                "createdBy": "t",
                "comment": "t",
            }
            headers = {"Content-Type": "application/json"}
            assert fetch(f"{url}/api/v2/silences", json.dumps(silence).encode(), headers=headers).status == 200
            fail_check(stage, "app.known")
            until(lambda: [each["status"]["state"] for each in fetch(f"{url}/api/v2/alerts").json()] == ["suppressed"])
            begin(stage, "<!here>", "error")
            writer = fail_check(stage, "invoice")
            until(lambda: heard(pager) and heard(tickets))
            [alert] = pager.bodies[0]["alerts"]
            assert alert["labels"]["alertname"] == "AgentRunFalseComplete"
            assert alert["annotations"]["link"] == f"https://stage.test/a/operations/{writer.operation}"

            stage.post(request(writer("outcome_checked", outcome__verified=True, outcome__source="validator")))
            until(lambda: heard(pager) == [("firing", "invoice"), ("resolved", "invoice")])
            assert heard(tickets) == [("firing", "\uff1c!here\uff1e")]
            until(lambda: "cannot notify alertmanager-1" in stage.log())
            assert "SECRET" not in stage.log()


def test_an_alert_is_renewed_before_it_lapses_and_a_failure_ends_when_it_leaves_the_list(notifying):
    with Webhook() as hook:
        stage = notifying(Alertmanager(f"http://{hook.address}", 1))
        stage.play(failure())
        for second in range(30, 1500, 30):
            stage.run_to(second)
    ends = [*range(300, 1200, 60), 900]
    assert [alert["endsAt"] for [alert] in hook.bodies] == [instant(at(second)) for second in ends]
    assert len({json.dumps([alert["labels"], alert["startsAt"]]) for [alert] in hook.bodies}) == 1


def test_a_page_takes_the_place_of_its_warning(notifying):
    with Webhook() as hook:
        stage = notifying(Alertmanager(f"http://{hook.address}", 1))
        stage.play([STARTED | {"deadline": 30, "estimate": 200}])
        stage.run_to(30)
    assert [(alert["labels"]["alertname"], alert["endsAt"]) for alert in hook.bodies[-1]] == [
        ("AgentRunTimeoutRisk", instant(at(30))),
        ("AgentRunDeadlineExceeded", instant(at(330))),
    ]


def test_a_message_survives_a_kill_a_hung_destination_delays_no_other_and_no_url_is_kept():
    with Webhook() as refusing, Webhook() as hung, Webhook() as healthy:
        refusing.status = 503
        hung.open.clear()
        urls = " ".join(f"json://user:SECRET@{hook.address}/SECRET?rto=100" for hook in (refusing, hung, healthy))
        with Stage(env={"OTEL_DEADLINE_NOTIFY": urls}) as stage:
            writer = begin(stage, "invoice", "error")
            until(lambda: hung.bodies and stage.metric("agent_run_stage_notifications_total", result="sent") == 1)
            until(lambda: "cannot notify json-1, and will keep trying: HTTP 503" in stage.log())
            assert healthy.bodies[0]["units"][0]["link"] == f"{stage.url}/operations/{writer.operation}"
            shown = stage.get("/metrics").text + stage.get("/api/status").text
            stage.kill()
            refusing.status = 200
            refusing.bodies.clear()
            stage.start()
            until(lambda: refusing.bodies and len(hung.bodies) == 2)
            assert refusing.bodies[0]["firing"] == [writer.operation]
            assert stage.stop(20) == 0
            assert "SECRET" not in shown + stage.log()
            assert not any(b"SECRET" in file.read_bytes() for file in stage.folder.glob("stage.db*"))


@pytest.mark.parametrize("option", ["--notify", "--notify-file", "--alertmanager", "--public-url"])
def test_a_bad_url_stops_the_start_and_is_not_quoted(tmp_path, option):
    command = [sys.executable, "-m", "otel_deadline_processor", "serve", "--http", "127.0.0.1:0", "--grpc", "off"]
    done = subprocess.run(
        [*command, option, "nosuch://SECRET"], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert done.returncode != 0
    assert option in done.stderr
    assert "SECRET" not in done.stdout + done.stderr
