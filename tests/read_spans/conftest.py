from tests.stage.conftest import location, postgres, start, time  # noqa: F401
