import pytest

from tests.servers.postgres import Postgres


@pytest.fixture(scope="package")
def postgres():
    with Postgres(fsync="off") as server:
        yield server
