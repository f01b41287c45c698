import pytest

from tests.servers import Stage
from tests.vercel.node import App
from tests.vercel.tap import Tap


@pytest.fixture(scope="package")
def app(tmp_path_factory):
    return App(tmp_path_factory.mktemp("app"))


@pytest.fixture(scope="package")
def stage(app):
    with Stage("--lateness", "0") as stage:
        yield stage


@pytest.fixture
def tap(stage):
    with Tap(stage) as tap:
        yield tap
