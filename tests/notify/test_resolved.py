"""What a destination hears when a person resolves an operation."""

from otel_deadline_processor.outputs.notify import text
from otel_deadline_processor.outputs.notify.alertmanager import Alertmanager
from otel_deadline_processor.outputs.views import instant
from tests.judge.cases import at
from tests.oncall.test_resolving import resolve

from .parts import STAGE_URL, STARTED, Inbox, Webhook
from .test_news import location, progress  # noqa: F401

STALLED = ("firing", "stalled", "task-run")


def test_it_ends_the_message_and_the_alert_at_once_and_a_new_stall_is_told(notifying):
    with Webhook() as hook:
        stage = notifying(Inbox(), Alertmanager(f"http://{hook.address}", 1))
        stage.play([STARTED])
        stage.run_to(70)
        stage.rig.run_to(80)
        resolve(stage.rig)
        stage.deliver()
        assert stage.inbox.heard == [STALLED, ("cleared", "stalled", "task-run")]
        assert "Resolved by a person" in text.single(stage.inbox.deliveries[1][0], STAGE_URL).lines
        stage.run_to(500)
        [[began], [ended]] = hook.bodies
        assert (ended["labels"], ended["endsAt"]) == (began["labels"], instant(at(80)))

        stage.play([STARTED, progress(500)])
        stage.run_to(570)
        assert stage.inbox.heard[2:] == [STALLED]
        assert hook.bodies[-1][0]["startsAt"] == instant(at(570))


def test_a_new_stall_is_told_once_even_if_the_clearing_was_never_delivered(notifying):
    stage = notifying()
    stage.play([STARTED])
    stage.run_to(70)
    stage.inbox.down = True
    stage.run_to(80)
    resolve(stage.rig)
    stage.play([STARTED, progress(90)])
    stage.run_to(160)
    stage.inbox.down = False
    stage.run_to(200)
    stage.play([STARTED, progress(90), progress(210)])
    stage.run_to(300)
    assert stage.inbox.heard == [STALLED, STALLED]
