"""What can be checked of the manifests without a cluster."""

import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.ingest.wire import request
from tests.pipeline.parts import SHIPPED, Sink
from tests.servers import ROOT, Collector, Stage, fetch, free_port, program, until
from tests.servers.http import post_traces

from .jobs import Job

PAGE = (ROOT / "docs/scaling.md").read_text(encoding="utf-8")
SECRET = {key: os.urandom(16).hex() for key in re.findall(r"^([a-z-]+)=\$", PAGE, re.MULTILINE)}
CONFIG_MAP = {
    file.name: file
    for source in map(SHIPPED.joinpath, re.findall(r"--from-file=(\S+)", PAGE))
    for file in (source.iterdir() if source.is_dir() else [source])
}


def manifests(kafka=False):
    texts = (file.read_text(encoding="utf-8") for file in sorted((SHIPPED / "kubernetes").iterdir()))
    return [each for text in texts for each in yaml.safe_load_all(text.replace("# kafka: ", "") if kafka else text)]


def pods(kafka=False):
    templates = [each["spec"]["template"] for each in manifests(kafka) if "template" in each["spec"]]
    return {template["spec"]["containers"][0]["name"]: template for template in templates}


def container(name, kafka=False):
    return pods(kafka)[name]["spec"]["containers"][0]


def environment(container, secret=SECRET):
    return {
        each["name"]: each.get("value") or secret[each["valueFrom"]["secretKeyRef"]["key"]] for each in container["env"]
    }


def configs(container):
    return [CONFIG_MAP[Path(argument).name] for argument in container["args"]]


def selected(selector):
    [name] = [name for name, pod in pods().items() if selector.items() <= pod["metadata"]["labels"].items()]
    return name


def routes():
    """The `container:port` behind each `service:port`."""
    found = {}
    for service in (each for each in manifests() if each["kind"] == "Service"):
        name = selected(service["spec"]["selector"])
        numbers = {port["name"]: port["containerPort"] for port in container(name)["ports"]}
        for port in service["spec"]["ports"]:
            found[f"{service['metadata']['name']}:{port['port']}"] = f"{name}:{numbers[port['targetPort']]}"
    return found


@pytest.mark.parametrize(("version", "kafka"), [("1.30", False), ("1.37", True)])
def test_the_manifests_fit_their_schemas(version, kafka):
    assert {kubernetes_validate.validate(each, version, strict=True) for each in manifests(kafka)} == {version}


def test_the_schemas_catch_a_misspelt_field():
    deployment = next(each for each in manifests() if each["kind"] == "Deployment")
    deployment["spec"]["template"]["spec"]["containers"][0]["readynessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="readynessProbe"):
        kubernetes_validate.validate(deployment, "1.30", strict=True)


def test_only_the_stage_may_reach_the_return_port():
    [policy] = [each["spec"] for each in manifests() if each["kind"] == "NetworkPolicy"]
    assert selected(policy["podSelector"]["matchLabels"]) == "collector"
    [[source]] = [rule["from"] for rule in policy["ingress"] if {"port": "return"} in rule["ports"]]
    assert selected(source["podSelector"]["matchLabels"]) == "stage"


def test_the_collectors_are_of_the_release_that_is_tested():
    [release] = set(re.findall(r" v([\d.]+)", (ROOT / ".ci/collector.yaml").read_text(encoding="utf-8")))
    assert [container(name)["image"].partition(":")[2] for name in ("collector", "consumer")] == [release] * 2


@pytest.mark.integration
@pytest.mark.parametrize("name", ["collector", "consumer"])
def test_the_collectors_accept_their_settings_for_kafka(name):
    one = container(name, kafka=True)
    assert any(file.parent.name == "kafka" for file in configs(one))
    command = [program("otelcol"), "validate", *(f"--config={file}" for file in configs(one))]
    subprocess.run(command, env=os.environ | environment(one), check=True)


@pytest.mark.integration
def test_the_stage_and_the_collector_work_together_with_the_settings_that_they_are_given(postgres):
    """Each address is swapped for a loopback one, which only fits if a Service leads from one end to the other."""
    secret, behind = SECRET | {"db": postgres.new_database()}, routes()
    local = defaultdict(lambda: f"127.0.0.1:{free_port()}")

    def settings(name):
        def swap(match):
            return local[behind.get(match[0]) or match[0].replace("0.0.0.0", name)]

        given = environment(container(name), secret)
        return {key: re.sub(r"(0\.0\.0\.0|[a-z-]+):\d{4}$", swap, value) for key, value in given.items()}

    [port] = re.findall(r"OTEL_DEADLINE_HTTP=\S+:(\d+)", (ROOT / "processor/Dockerfile").read_text(encoding="utf-8"))
    with Sink() as jaeger:
        stage = Stage("--export-interval", "1", env=settings("stage"), db=secret["db"])
        local[f"stage:{port}"], local["jaeger:4318"] = stage.http, jaeger.url.removeprefix("http://")
        env = settings("collector") | {"OTEL_DEADLINE_QUEUE_DIRECTORY": "queue"}
        with Collector(*configs(container("collector")), env=env), stage:
            probes = [probe["httpGet"] for name, probe in container("stage").items() if name.endswith("Probe")]
            assert [fetch(stage.url + probe["path"]).status for probe in probes] == [200] * 3
            post_traces(f"http://{local[behind['otel-deadline-collector:4318']]}", request(Job().start()))
            until(lambda: "agent_run.verdict working" in jaeger.names())
            metrics = f"http://{local[behind['otel-deadline-collector:8889']]}/metrics"
            until(lambda: "agent_run_units" in fetch(metrics).text)
