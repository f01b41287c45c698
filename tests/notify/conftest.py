import pytest

from tests.stage.conftest import location, postgres, start, time  # noqa: F401

from .parts import Inbox, Notifying


@pytest.fixture
def notifying(start):  # noqa: F811
    """Starts a stage that notifies the given destinations, or an `Inbox`; called again, a restart or a replica."""
    started = []

    def begin(*destinations, **settings):
        destinations = destinations or (Inbox(),)
        rig = start(destinations=tuple(each.key for each in destinations), **settings)
        started.append(Notifying(rig, destinations))
        return started[-1]

    yield begin
    for each in started:
        each.close()
