"""A verdict span says whose job it is, where it ran, and whether a person has dealt with it."""

from opentelemetry.sdk.resources import Resource

from otel_deadline.contract.receipt import Deployment
from otel_deadline.contract.vocabulary import PREFIX
from otel_deadline_processor.outputs.spans import verdict_span
from otel_deadline_processor.store import outbox
from otel_deadline_processor.store.records import unpack_announcement
from tests.judge.cases import receipts_of

from .test_pasted import location  # noqa: F401
from .test_resolving import RUN, resolve

NAMES = ("verdict", "ref", "service.version", "service.environment", "service.instance", "resolved")


def test_it_has_the_ref_the_deployment_and_the_resolution(start):
    rig = start(export="http://127.0.0.1:1")  # Spans wait in the outbox, since nothing here sends them.
    [started] = receipts_of([RUN | {"ref": "inv-1"}])
    rig.send([started._replace(deployment=Deployment("1.4", "prod", "pod-7"))])
    rig.run_to(70)
    resolve(rig)
    rig.run_to(1100)
    now = rig.stage.clock.now()
    leased = outbox.lease(rig.stage.db, 10, now=now, until=now + 1)
    spans = [verdict_span(unpack_announcement(body), Resource({})) for _, body in sorted(leased)]
    facts = [tuple(span.attributes.get(PREFIX + name) for name in NAMES) for span in spans]
    assert ("stalled", "inv-1", "1.4", "prod", "pod-7", None) in facts
    assert facts[-1] == ("deadline_exceeded", "inv-1", "1.4", "prod", "pod-7", True)
