"""The shipped Collector configs in a real Collector, between stand-ins for the stage and the user's backend."""

import os
import subprocess
import sys
import time

import pytest

from otel_deadline.contract.vocabulary import SCOPE, STOP_CAUSES
from tests.ingest.wire import request
from tests.servers import Collector, Stage, free_port, until
from tests.servers.http import post_traces
from tests.stage.sending import Writer, verdicts

from .parts import SHIPPED, USERS, MergedCollector, Sink, load, span, users_processors

pytestmark = pytest.mark.integration

CONFIG = load(SHIPPED / "otel-deadline.yaml")


@pytest.fixture
def stage():
    with Sink() as sink:
        yield sink


@pytest.fixture
def backend():
    with Sink() as sink:
        yield sink


@pytest.fixture
def merged(stage, backend):
    return lambda *overrides, **options: MergedCollector(
        *overrides, stage_url=stage.url, backend_url=backend.url, **options
    )


def receipt(name="agent_run.started"):
    return span(name, SCOPE, attributes={"agent_run.execution.id": "ab" * 8})


def keys(span):
    return {attribute.key for attribute in span.attributes}


def test_receipts_branch_off_untouched_and_the_users_pipeline_works_as_before(merged, stage, backend):
    with merged() as collector:
        assert collector.send(receipt(), span("sampled out"), span("chosen", attributes={"keep": True})) == 200
        until(lambda: stage.spans and backend.spans)
        collector.stop()
    assert [(one.name, keys(one)) for one in stage.spans] == [("agent_run.started", {"agent_run.execution.id"})]
    assert [(one.name, keys(one)) for one in backend.spans] == [("chosen", {"keep", "edited"})]


def test_every_name_that_it_adds_is_its_own():
    sections = [CONFIG[kind] for kind in CONFIG if kind != "service"] + [CONFIG["service"]["pipelines"]]
    assert [name for section in sections for name in section if "/otel_deadline" not in name] == []
    assert CONFIG["service"].keys() == {"extensions", "pipelines"}


def test_a_user_with_no_extensions_edits_nothing(merged, stage):
    users = load(USERS)
    del users["extensions"], users["service"]["extensions"], users["exporters"]["otlp_http"]["sending_queue"]
    with merged(users=users) as collector:
        collector.send(receipt())
        until(lambda: stage.spans)


def test_a_list_of_extensions_without_ours_stops_the_start_unless_lists_are_appended(merged, stage):
    users = load(USERS)
    users["service"]["extensions"] = ["file_storage/theirs"]
    with pytest.raises(RuntimeError, match="storage"), merged(users=users):
        pass
    with merged(users=users, arguments=["--feature-gates=confmap.enableMergeAppendOption"]) as collector:
        collector.send(receipt())
        until(lambda: stage.spans)


def test_only_the_stage_gets_the_write_token(merged, stage, backend):
    with merged(env={"OTEL_DEADLINE_WRITE_TOKEN": "s3cret"}) as collector:
        collector.send(receipt(), span("chosen", attributes={"keep": True}))
        collector.send(span("verdict", "otel_deadline.stage"), to=collector.return_url)
        until(lambda: stage.spans and len(backend.spans) == 2)
    assert {headers["Authorization"] for headers in stage.headers} == {"Bearer s3cret"}
    assert {headers["Authorization"] for headers in backend.headers} == {None}


def test_the_probe_goes_back_and_verdicts_go_past_the_sampler(merged, stage, backend):
    with merged() as collector:
        sent = span("agent_run.pulse", SCOPE), span("verdict", "otel_deadline.stage"), receipt(), span("other")
        assert collector.send(*sent, to=collector.return_url) == 200
        until(lambda: stage.spans and backend.spans)
        collector.stop()
    assert stage.names() == ["agent_run.pulse"], "receipts must not get round the user's receiver"
    assert backend.names() == ["verdict"]


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_the_queues_outlive_an_outage_and_the_collector(merged, stage, backend, end):
    stage.status = backend.status = 503
    with merged() as collector:
        assert [collector.send(receipt(str(number))) for number in range(20)] == [200] * 20
        assert collector.send(span("verdict", "otel_deadline.stage"), to=collector.return_url) == 200
        until(lambda: stage.headers and backend.headers)
        getattr(collector, end)()
        stage.status = backend.status = 200
        collector.start()
        until(lambda: set(stage.names()) == {str(number) for number in range(20)} and backend.spans)


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (lambda url: {"headers": {"Authorization": "Bearer wrong-secret"}}, "in place of 401"),
        (lambda url: {"endpoint": f"{url}/v1/traces"}, "in place of 404"),
        (lambda url: {"traces_endpoint": url}, "in place of 404"),
        (lambda url: {"compression": "snappy"}, "in place of 415"),
        (lambda url: {"endpoint": url.replace("http", "https")}, "Will retry"),
    ],
    ids=["token", "path twice", "no path", "compression", "TLS"],
)
def test_a_wrong_setting_makes_receipts_wait_until_it_is_corrected(backend, tmp_path, wrong, complaint):
    def collector(exporter):
        override = {"exporters": {"otlp_http/otel_deadline": exporter}}
        queue = {"OTEL_DEADLINE_QUEUE_DIRECTORY": tmp_path}
        return MergedCollector(override, stage_url=stage.url, backend_url=backend.url, env=token | queue)

    write, token = Writer(), {"OTEL_DEADLINE_WRITE_TOKEN": "right-secret"}
    with Stage(env=token) as stage:
        with collector(wrong(stage.url)) as mistaken:
            assert post_traces(mistaken.url, request(write())).status == 200
            until(lambda: complaint in mistaken.log())
            mistaken.stop()
        if "in place of" in complaint:
            until(lambda: stage.get("/api/status").json()["holding"])
            assert stage.log().count("refusing receipts from 127.0.0.1") == 1
        assert (verdicts(stage, write), "secret" in stage.log()) == ([], False)
        with collector({"compression": "zstd"}):
            until(lambda: verdicts(stage, write))


def test_a_collector_that_uses_grpc_waits_for_the_right_token_too():
    write, address = Writer(), f"127.0.0.1:{free_port()}"
    with Stage(env={"OTEL_DEADLINE_WRITE_TOKEN": "old"}) as stage:
        exporter = {
            "endpoint": stage.grpc,
            "tls": {"insecure": True},
            "headers": {"authorization": "Bearer new"},
            "retry_on_failure": {"initial_interval": "200ms", "max_interval": "1s"},
        }
        config = {
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
            "exporters": {"otlp_grpc": exporter},
            "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["otlp_grpc"]}}},
        }
        with Collector(config) as collector:
            post_traces(f"http://{address}", request(write()))
            until(lambda: "send the write token" in collector.log())
            stage.env["OTEL_DEADLINE_WRITE_TOKEN"] = "new"
            stage.restart()
            until(lambda: verdicts(stage, write))


@pytest.mark.parametrize("compression", ["zstd", "snappy"])
def test_a_compression_that_grpc_cannot_read_is_reported(compression):
    write, address = Writer(), f"127.0.0.1:{free_port()}"
    with Stage() as stage:
        exporter = {"endpoint": stage.grpc, "tls": {"insecure": True}, "compression": compression}
        config = {
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
            "exporters": {"otlp_grpc": exporter},
            "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["otlp_grpc"]}}},
        }
        with Collector(config):
            for _ in range(3):
                post_traces(f"http://{address}", request(write()))
            until(lambda: stage.metric("agent_run_stage_requests_refused_total", cause="incomplete") == 3, 15)
            until(lambda: stage.get("/api/status").json()["holding"])
            assert stage.log().count("set its compression to gzip") == 1
            doctor = subprocess.run(
                [sys.executable, "-m", "otel_deadline_processor", "doctor", "--url", stage.url, "--wait", "3"],
                env=os.environ | {"OTEL_DEADLINE_ENDPOINT": f"http://{address}", "OTEL_DEADLINE_SPOOL": "off"},
                capture_output=True,
                text=True,
                check=False,
            )
            assert doctor.returncode == 1 and "compression to gzip" in doctor.stdout


def test_a_full_queue_refuses_receipts_aloud_and_nothing_else(merged, stage, backend):
    tiny = {"exporters": {"otlp_http/otel_deadline": {"sending_queue": {"queue_size": 1000}}}}
    stage.status = 503
    with merged(tiny, users_processors()) as collector:
        statuses = {str(number): collector.send(receipt(str(number))) for number in range(30)}
        assert set(statuses.values()) == {200, 503}, "503 makes the SDK keep the receipt in its spool"
        assert collector.send(span("ordinary")) == 200
        until(lambda: "ordinary" in backend.names())
        stage.status = 200
        until(lambda: set(stage.names()) == {name for name, status in statuses.items() if status == 200})


def test_retries_never_end_and_never_pause_for_long():
    exporter = CONFIG["exporters"]["otlp_http/otel_deadline"]
    retry = exporter["retry_on_failure"]
    assert retry["max_elapsed_time"] == 0
    jitter = 1.5
    assert int(retry["max_interval"].removesuffix("s")) * jitter + int(exporter["timeout"].removesuffix("s")) < 20


def test_the_sampling_policy_keeps_runs_that_end_badly_long_after_their_first_receipt(merged, backend):
    config = load(SHIPPED / "tail-sampling.yaml")
    sampler = config["processors"]["tail_sampling/agent_runs"]
    sampler["decision_wait_after_root_received"] = "1s"
    sampler["policies"][-1]["probabilistic"]["sampling_percentage"] = 0
    endings = {cause: {"agent_run.stop.cause": cause} for cause in STOP_CAUSES}
    endings |= {f"verified {passed}": {"agent_run.outcome.verified": passed} for passed in (True, False)}
    traces = {name: os.urandom(16).hex() for name in endings}
    kept = endings.keys() - {"natural_finish", "done_tool", "approval_required", "verified True"}

    with merged(config, users_processors("tail_sampling/agent_runs")) as collector:
        collector.send(*(span(name, SCOPE, trace=trace, parent="ab" * 8) for name, trace in traces.items()))
        time.sleep(2.5)  # the run outlasts the wait that an ended trace gets
        collector.send(*(span(name, trace=trace, attributes=endings[name]) for name, trace in traces.items()))
        until(lambda: len(backend.spans) >= 2 * len(kept))
        collector.stop()
    assert backend.names() == sorted([*kept, *kept])
