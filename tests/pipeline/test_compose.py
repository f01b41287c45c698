"""What can be checked of the compose file and the image without a container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest

from tests.servers import ROOT, Collector, Stage, fetch, free_port, program, until

from .agents import MARK
from .parts import SHIPPED, Sink, load
from .path import run_agent

TOKENS = {"OTEL_DEADLINE_WRITE_TOKEN": "w" * 32, "OTEL_DEADLINE_READ_TOKEN": "r" * 32}
DOCKERFILE = (ROOT / "processor/Dockerfile").read_text(encoding="utf-8")


def compose_config(variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=SHIPPED, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = compose_config(TOKENS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def on_host(service, path):
    """The file that the container sees at `path`."""
    [mount] = [mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"])]
    return Path(mount["source"], Path(path).relative_to(mount["target"]))


@pytest.mark.integration
def test_everything_is_published_on_loopback_only(services):
    published = {name: {port["host_ip"] for port in one["ports"]} for name, one in services.items() if "ports" in one}
    assert published == {name: {"127.0.0.1"} for name in ("collector", "stage", "jaeger", "prometheus", "grafana")}


@pytest.mark.integration
def test_there_is_no_default_token():
    done = compose_config({})
    assert done.returncode != 0
    assert "_TOKEN" in done.stderr


@pytest.mark.integration
def test_every_file_that_a_container_is_told_to_read_is_mounted(services):
    [provider] = load(SHIPPED / "grafana/provisioning/dashboards/otel-deadline.yaml")["providers"]
    indirect = {
        "grafana": f"{provider['options']['path']}/otel-deadline.json",
        "jaeger": load(SHIPPED / "jaeger/jaeger.yaml")["extensions"]["jaeger_query"]["ui"]["config_file"],
    }
    files = [
        on_host(service, path)
        for name, service in services.items()
        for path in re.findall(
            r"/etc/[\w/.-]+", str([service["command"], service.get("environment"), indirect.get(name)])
        )
    ]
    assert len(files) == 7
    assert [file for file in files if not file.is_file()] == []


@pytest.mark.integration
def test_the_links_lead_to_published_ports(services):
    published = {port["published"] for name in ("stage", "jaeger") for port in services[name]["ports"]}
    files = ["jaeger/ui.json", "prometheus/alerts.yaml", "grafana/otel-deadline.json", "compose.yaml"]
    text = "".join((SHIPPED / file).read_text(encoding="utf-8") for file in files)
    assert set(re.findall(r"localhost:(\d+)", text)) == published


@pytest.mark.integration
def test_prometheus_accepts_its_config():
    subprocess.run([program("promtool"), "check", "config", SHIPPED / "prometheus/prometheus.yaml"], check=True)


@pytest.mark.integration
def test_the_services_work_together_with_the_settings_that_compose_gives_them(services):
    """Each address is swapped for a loopback one, which only fits if the two ends name the same host and port."""
    image = dict(re.findall(r"(OTEL_DEADLINE_\w+)=(\S+)", DOCKERFILE))
    jaeger_otlp = load(SHIPPED / "jaeger/jaeger.yaml")["receivers"]["otlp"]["protocols"]["http"]["endpoint"]
    [scraped] = load(SHIPPED / "prometheus/prometheus.yaml")["scrape_configs"][0]["static_configs"][0]["targets"]
    local = defaultdict(lambda: f"127.0.0.1:{free_port()}")

    def environment(name):
        def swap(match):
            return local[match[0].replace("0.0.0.0", name)]

        return {
            key: re.sub(r"(0\.0\.0\.0|stage|collector|jaeger):\d+", swap, value)
            for key, value in services[name]["environment"].items()
        }

    with Sink() as jaeger:
        local[jaeger_otlp.replace("0.0.0.0", "jaeger")] = jaeger.url.removeprefix("http://")
        stage = Stage("--export-interval", "1", env=environment("stage"))
        local[image["OTEL_DEADLINE_HTTP"].replace("0.0.0.0", "stage")] = stage.http
        configs = [on_host(services["collector"], part.split("=")[1]) for part in services["collector"]["command"]]
        with Collector(*configs, env=environment("collector") | {"OTEL_DEADLINE_QUEUE_DIRECTORY": "queue"}), stage:
            run_agent(f"http://{local['collector:4318']}", "sender")
            until(lambda: f"chat {MARK}" in jaeger.names())
            until(lambda: any(b"agent_run.verdict" in span.SerializeToString() for span in jaeger.spans))
            until(lambda: "agent_run_units" in fetch(f"http://{local[scraped]}/metrics").text)


def test_the_image_does_not_run_as_root():
    [user] = re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)
    assert user != "0"


def test_the_files_that_the_image_copies_are_enough_to_build_the_package(tmp_path):
    copied = [path for line in re.findall(r"^COPY (?!--)(.+)", DOCKERFILE, re.MULTILINE) for path in line.split()[:-1]]
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(copied) == sorted(allowed)
    for path in copied:
        (shutil.copytree if (ROOT / path).is_dir() else shutil.copy)(ROOT / path, tmp_path / path)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=tmp_path, check=True)
    [wheel] = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"otel_deadline/py.typed", "otel_deadline_processor/__main__.py"} <= set(archive.namelist())
