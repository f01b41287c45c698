"""`otel-deadline doctor` against real stages and Collectors, with one hop broken at a time."""

import os
import shlex
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from otel_deadline_processor.__main__ import _EXTRA
from tests.pipeline.parts import SHIPPED, MergedCollector, Sink
from tests.servers import ROOT, Collector, Stage, free_port, program
from tests.terminal.conftest import COMMAND

WRITE, READ, KEY = "write-s3cret", "read-s3cret", "key-s3cret"
HEADERS = f"Authorization=Bearer%20{WRITE}"
AGENT = {
    "OTEL_SERVICE_NAME": "billing",
    "OTEL_DEADLINE_READ_TOKEN": READ,
    "OTEL_DEADLINE_SIGNING_KEY": KEY,
    "OTEL_DEADLINE_HEADERS": HEADERS,
    "OTEL_EXPORTER_OTLP_HEADERS": HEADERS,
    "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    (keys := tmp_path_factory.mktemp("keys") / "keys.toml").write_text('[keys.default]\nsecret_env = "KEY"\n')
    env = {"OTEL_DEADLINE_WRITE_TOKEN": WRITE, "OTEL_DEADLINE_READ_TOKEN": READ, "KEY": KEY}
    with Stage("--keys", keys, env=env) as stage:
        yield stage


def doctor(url, *arguments, before="", **env):
    """Returns the failures that it printed, and all of its output. `before` is Python to run first."""
    code = f"{before}\nfrom otel_deadline_processor.__main__ import main; main()"
    command = [sys.executable, "-c", code, "doctor", *(("--url", url) if url else ()), *arguments]
    result = subprocess.run(command, env=os.environ | AGENT | env, capture_output=True, text=True, timeout=120)
    assert result.stderr == "" and "s3cret" not in result.stdout
    failures = "\n".join(line for line in result.stdout.splitlines() if line.startswith("FAIL"))
    assert result.returncode == bool(failures)
    assert failures or "got it" in result.stdout
    return failures, result.stdout


def test_it_passes_without_the_extra_and_leaves_nothing_behind(stage):
    hide = f"import sys; sys.modules.update(dict.fromkeys({_EXTRA}))"
    failures, output = doctor(None, before=hide, OTEL_DEADLINE_ENDPOINT=stage.url)
    assert not failures and "warn" not in output
    assert f"Receipts go to {stage.url}, because OTEL_DEADLINE_ENDPOINT is set" in output
    assert stage.units() == [] and stage.get("/api/status").json()["ever_received"] is False
    assert not Path(os.environ["OTEL_DEADLINE_SPOOL"]).exists()


def test_its_command_hands_over_what_waits_for_an_earlier_address(stage):
    script = "import otel_deadline as od; od.DeadlineSpanProcessor(); od.run('job', expect=None).open().close()"
    before = {"OTEL_DEADLINE_ENDPOINT": f"http://127.0.0.1:{free_port()}", "OTEL_DEADLINE_HEADERS": ""}
    subprocess.run([sys.executable, "-c", script], env=os.environ | AGENT | before, check=True, capture_output=True)
    _, output = doctor(stage.url, OTEL_DEADLINE_ENDPOINT=stage.url)
    subprocess.run(output.partition("hand them over with: ")[2].partition("\n")[0], shell=True, check=True)
    _, output = doctor(stage.url, OTEL_DEADLINE_ENDPOINT=stage.url)
    assert "has held 2 receipts" in output and "another address" not in output


def test_the_manuals_command_passes_over_grpc(stage):
    line = (ROOT / "docs" / "troubleshooting.md").read_text(encoding="utf-8").split("```")[1].removeprefix("sh")
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{stage.grpc}", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    env |= os.environ | AGENT | {"OTEL_DEADLINE_URL": stage.url}
    assert subprocess.run([*COMMAND, *shlex.split(line)[1:]], env=env, capture_output=True).returncode == 0


GRPC = {"OTEL_DEADLINE_ENDPOINT": "", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({"OTEL_DEADLINE_ENDPOINT": "http://user:s3cret@{closed}/s3cret"}, "Nothing is listening"),
        (GRPC | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://{closed}"}, "Nothing is listening"),
        ({"OTEL_DEADLINE_ENDPOINT": "http://{grpc}"}, "speaks gRPC"),
        (GRPC | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://{http}"}, "speaks HTTP"),
        ({"OTEL_DEADLINE_ENDPOINT": "http://{http}/s3cret"}, "path is wrong"),
        ({"OTEL_DEADLINE_ENDPOINT": "https://{http}"}, "does not speak TLS"),
        ({"OTEL_DEADLINE_ENDPOINT": "http://[s3cret"}, "Check that OTEL_DEADLINE_ENDPOINT"),
        ({"OTEL_DEADLINE_HEADERS": "Authorization=Bearer%20other-s3cret"}, "write token is wrong"),
        (
            GRPC | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://{grpc}", "OTEL_EXPORTER_OTLP_HEADERS": "s3cret"},
            "write token",
        ),
        ({"OTEL_DEADLINE_SIGNING_KEY": "other-s3cret"}, "does not trust the signing key"),
        ({"OTEL_DEADLINE_SIGNING_KEY": ""}, "there is no signing key"),
        ({"OTEL_DEADLINE_READ_TOKEN": "other-s3cret"}, "OTEL_DEADLINE_READ_TOKEN"),
        ({"OTEL_DEADLINE_URL": "http://{closed}"}, "cannot be asked"),
        ({"OTEL_SDK_DISABLED": "TRUE"}, "OTEL_SDK_DISABLED"),
    ],
)
def test_it_names_the_broken_hop(stage, env, named):
    places = {"http": stage.http, "grpc": stage.grpc, "closed": f"127.0.0.1:{free_port()}"}
    env = {"OTEL_DEADLINE_ENDPOINT": stage.url, "OTEL_DEADLINE_URL": stage.url} | env
    assert named in doctor(None, **{name: value.format(**places) for name, value in env.items()})[0]


@pytest.mark.parametrize(("seconds", "named"), [(3600, "ahead of"), (-3600, "behind")])
def test_a_skewed_clock(stage, seconds, named):
    skew = f"import time; ns = time.time_ns; time.time_ns = lambda: ns() + {seconds} * 10**9"
    skew += "; time.time = lambda: time.time_ns() / 1e9"
    failures, output = doctor(stage.url, before=skew, OTEL_DEADLINE_ENDPOINT=stage.url)
    assert named in failures and "got it" in output


def test_it_warns_of_a_missing_service_name_and_of_waiting_receipts(stage):
    env = {"OTEL_DEADLINE_ENDPOINT": f"http://127.0.0.1:{free_port()}", "OTEL_SERVICE_NAME": ""}
    script = "import otel_deadline as od\nod.DeadlineSpanProcessor()\nwith od.run('a', timeout=9, expect=None): pass"
    subprocess.run([sys.executable, "-c", script], env=os.environ | AGENT | env, check=True, capture_output=True)
    output = doctor(stage.url, **env)[1]
    assert "Set OTEL_SERVICE_NAME" in output and "has held 2 receipts" in output


def test_a_vendor_takes_it_and_no_stage_hears_it(stage):
    with Sink() as vendor:
        assert "is a vendor's" in doctor(stage.url, "--wait", "0.3", OTEL_EXPORTER_OTLP_ENDPOINT=vendor.url)[0]
    assert len(vendor.spans) == 1


def test_another_stage_takes_it(stage):
    with Stage() as other:
        assert "another stage" in doctor(stage.url, "--wait", "0", OTEL_DEADLINE_ENDPOINT=other.url)[0]


def test_an_older_stage(stage):
    without_route = (
        "from otel_deadline_processor.web import api; routes = api.routes\n"
        "api.routes = lambda *given: [each for each in routes(*given) if 'workers' not in each.path]\n"
        "from otel_deadline_processor.__main__ import main; main()"
    )
    older = Stage()
    older.command[1:3] = "-c", without_route
    with older:
        assert "older stage" in doctor(older.url, OTEL_DEADLINE_ENDPOINT=older.url)[0]


@pytest.mark.integration
def test_tls(tmp_path):
    chain, key = tmp_path / "chain.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=stage -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split(), "-out", chain, "-keyout", key], check=True)
    with Stage("--tls-cert", chain, "--tls-key", key, tls=ssl.create_default_context(cafile=chain)) as stage:
        assert "Write https://" in doctor(stage.url, OTEL_DEADLINE_ENDPOINT=stage.http)[0]
        assert "TLS failed" in doctor(stage.url, OTEL_DEADLINE_ENDPOINT=stage.url)[0]
        assert not doctor(stage.url, OTEL_DEADLINE_ENDPOINT=stage.url, OTEL_DEADLINE_CERTIFICATE=str(chain))[0]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("stage_url", "token", "named"),
    [
        ("{url}", WRITE, ""),
        ("{url}", "other", "Collector's write token"),
        ("{url}/otlp", WRITE, "with no path"),
        ("{closed}", WRITE, "OTEL_DEADLINE_STAGE_URL is wrong"),
    ],
)
def test_through_a_collector(stage, stage_url, token, named):
    stage_url = stage_url.format(url=stage.url, closed=f"http://127.0.0.1:{free_port()}")
    env = {"OTEL_DEADLINE_WRITE_TOKEN": token}
    with Sink() as backend, MergedCollector(stage_url=stage_url, backend_url=backend.url, env=env) as collector:
        failures, _ = doctor(stage.url, "--wait", "5" if named else "30", OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    assert named in failures if named else not failures


@pytest.mark.integration
def test_a_collector_without_the_pipeline(stage):
    http, grpc = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with Sink() as backend:
        env = {"OTLP_HTTP_ADDRESS": http, "OTLP_GRPC_ADDRESS": grpc, "OTEL_DEADLINE_TRACE_BACKEND_URL": backend.url}
        with Collector(SHIPPED / "base.yaml", env=env):
            assert "lacks the pipeline" in doctor(stage.url, "--wait", "1", OTEL_EXPORTER_OTLP_ENDPOINT=http)[0]
            assert "speaks gRPC" in doctor(stage.url, OTEL_DEADLINE_ENDPOINT=grpc)[0]
