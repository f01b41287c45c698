import pytest

from tests.report.runs import populate
from tests.servers import Stage, until


@pytest.fixture(scope="package")
def stage():
    with Stage() as stage:
        populate(stage)
        until(lambda: sum(task["runs"] for task in stage.get("/api/report").json()["tasks"]) == 157)
        yield stage
