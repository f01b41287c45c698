import os
from pathlib import Path

import pytest

from otel_deadline._export import Pipeline
from otel_deadline._export.record import shareable
from tests.export.helpers import Collector


@pytest.fixture
def spool():
    return Path(os.environ["OTEL_DEADLINE_SPOOL"])


@pytest.fixture
def collectors():
    made = []

    def make(**options):
        made.append(Collector(**options))
        return made[-1]

    yield make
    for collector in made:
        collector.stop()


@pytest.fixture
def collector(collectors, monkeypatch):
    collector = collectors()
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", collector.url)
    return collector


@pytest.fixture
def pipelines(collectors):
    made = []

    def make(exporter=None, service="shop", **resource):
        made.append(Pipeline(exporter, lambda: shareable({"service.name": service, **resource})))
        return made[-1]

    yield make
    for pipeline in made:
        pipeline.close(1)
