"""What a refusal sets off."""

from types import SimpleNamespace

import pytest

from otel_deadline_processor.ingest.intake import Intake, Refused, Sender
from otel_deadline_processor.recorder import Recorder

COLLECTOR = "Some Vendor's Agent/1.2.3 (linux/amd64)"


def holds(user_agent, times):
    """Refuse a wrong token at each of these times, and return those at which the timers were held."""
    held, now = [], 0
    stage = SimpleNamespace(hold_timers=lambda: held.append(now), note_refusal=lambda address: None)
    intake = Intake(stage, Recorder(), None, 600, lambda: now)
    for now in times:  # noqa: B007
        with pytest.raises(Refused), intake.request(Sender("127.0.0.1", user_agent)):
            raise Refused("unauthorized", "send the write token")
    return held


@pytest.mark.parametrize("user_agent", [COLLECTOR, "Custom build/ (linux/arm64)", "otelcol", "otel-deadline"])
def test_a_sender_with_no_token_holds_the_timers_for_max_hold_and_no_longer(user_agent):
    assert holds(user_agent, [*range(0, 3001, 100), 3700]) == [0, 100, 200, 300, 400, 500, 3700]


@pytest.mark.parametrize("user_agent", ["", "curl/8.5.0", "Mozilla/5.0 (X11; Linux x86_64)"])
def test_a_sender_that_keeps_no_receipts_holds_nothing(user_agent):
    assert holds(user_agent, [0, 1]) == []


def test_a_refused_sender_is_logged_every_five_minutes(caplog):
    holds(COLLECTOR, range(601))
    assert caplog.messages == ["refusing receipts from 127.0.0.1: send the write token"] * 3
