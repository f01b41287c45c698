import pytest

from tests.page.operations import TRACE_URL, populate
from tests.servers import Stage


@pytest.fixture(scope="package")
def stage():
    """A stage with the usual operations, whose IDs are in `stage.ids`. Tests only read from it."""
    with Stage("--trace-url", TRACE_URL, "--lateness", "20") as stage:
        stage.ids = populate(stage)
        yield stage
