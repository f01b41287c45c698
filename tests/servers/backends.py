"""The Collector, Prometheus and Jaeger."""

import json

from .http import answers, fetch
from .process import ROOT, Process, free_port, program


def _config_options(*configs):
    no_metrics_port = {"service": {"telemetry": {"metrics": {"level": "none"}}}}
    return [
        f"--config=yaml:{json.dumps(config)}" if isinstance(config, dict) else f"--config={config}"
        for config in (no_metrics_port, *configs)
    ]


class Collector(Process):
    """A Collector that merges `configs` in order: each a path, or a dict. Its own metrics port stays shut."""

    def __init__(self, *configs, env=None, arguments=()):
        super().__init__([program("otelcol"), *arguments], env=env, ready=self.ready)
        self._starts = 0
        self.command += _config_options(*configs)

    def start(self):
        self._starts = self._times_ready() if self.popen else 0
        return super().start()

    def _times_ready(self):
        return self.log().count("Everything is ready")

    def ready(self):
        return self._times_ready() > self._starts


class Prometheus(Process):
    """Scrapes `targets` (each `host:port`) every second, keeping their labels, and evaluates the `rules` files."""

    def __init__(self, *targets, rules=()):
        super().__init__([program("prometheus")], ready=lambda: answers(f"{self.url}/-/ready"))
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(path) for path in rules],
            "scrape_configs": [{"job_name": "test", "honor_labels": True, "static_configs": [{"targets": targets}]}],
        }
        (self.folder / "prometheus.yaml").write_text(json.dumps(config))
        self.command += ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def api(self, path, **params):
        reply = fetch(f"{self.url}/api/v1/{path}", params=params)
        if reply.status != 200:
            raise RuntimeError(f"{params}: {reply.text}")
        return reply.json()["data"]

    def query(self, promql, **params):
        """An instant query, as `(labels, value)` pairs."""
        return [(row["metric"], float(row["value"][1])) for row in self.api("query", query=promql, **params)["result"]]


class Jaeger(Process):
    """Keeps traces in memory. It takes OTLP at `otlp` (HTTP) and `grpc`, and serves its query API at `url`."""

    def __init__(self):
        super().__init__([program("jaeger")], ready=self.ready)
        http, query, self.grpc, query_grpc = (f"127.0.0.1:{free_port()}" for _ in range(4))
        self.otlp, self.url = f"http://{http}", f"http://{query}"
        shipped = ROOT / "collector-config/jaeger"
        local = {
            "extensions": {
                "jaeger_query": {
                    "ui": {"config_file": str(shipped / "ui.json")},
                    "http": {"endpoint": query},
                    "grpc": {"endpoint": query_grpc},
                },
            },
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": http}, "grpc": {"endpoint": self.grpc}}}},
        }
        self.command += _config_options(shipped / "jaeger.yaml", local)
        self.env["OTEL_TRACES_SAMPLER"] = "always_off"  # or it would trace its own queries

    def ready(self):
        return "Everything is ready" in self.log() and answers(f"{self.url}/api/services")

    def _data(self, path, **params):
        reply = fetch(f"{self.url}/api/{path}", params=params)
        assert reply.status in (200, 404), reply
        return reply.json()["data"] or []

    def services(self):
        return self._data("services")

    def search(self, tags=None, *, service=None):
        """The traces in which one span has all the `tags`, in one service or in any."""
        found = (
            trace
            for name in ([service] if service else self.services())
            for trace in self._data("traces", service=name, tags=json.dumps(tags or {}), limit=1000)
        )
        return list({trace["traceID"]: trace for trace in found}.values())
