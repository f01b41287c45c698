import pytest

from tests.servers.postgres import Postgres
from tests.stage.rig import Rig, Time


@pytest.fixture(scope="package")
def postgres():
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.integration)])
def location(request, tmp_path):
    """An empty store on each engine in turn."""
    if request.param == "sqlite":
        return str(tmp_path / "stage.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def time(monkeypatch):
    return Time(monkeypatch)


@pytest.fixture
def start(location, time):
    """Starts a stage on that store; called again, it gives a restart or a replica."""
    rigs = []

    def start(**settings):
        rigs.append(Rig(time, **{"db": location} | settings))
        return rigs[-1]

    yield start
    for rig in rigs:
        rig.close()
