"""A day of runs with a bad release in it, for a running stage."""

from tests.ingest.wire import pair, request
from tests.stage.sending import Writer

ODD_NAME = "<b>sum</b>\x1b[31m & [red]"


def run(task, ending, *, ago=60, took=20, tokens=(1800, 200)):
    """A run's spans. `ending` is `verified`, `unchecked`, `loop` or a stop cause."""
    write, end = Writer(), ago - took
    expected = "none" if ending == "unchecked" else "pdf"
    spans = [write("started", ago, task=task, deadline=120 - ago, outcome__expected=expected)]
    if ending == "loop":
        spans.append(write("progress", end + 1, progress__changed=False, progress__repeats=9, progress__tool="search"))
    cause = {"verified": "natural_finish", "unchecked": "natural_finish", "loop": "step_limit"}.get(ending, ending)
    spans.append(write("stopped", end, stop__cause=cause, tokens__input=tokens[0], tokens__output=tokens[1]))
    if ending == "verified":
        spans.append(write("outcome_checked", end, outcome__verified=True, outcome__source="file"))
    return spans


def send(stage, version, runs):
    body = request(*(span for spans in runs for span in spans), service="billing")
    body["resourceSpans"][0]["resource"]["attributes"].append(pair("service.version", version))
    assert stage.post(body).status == 200


def populate(stage):
    """`invoice` is healthy in 1.9, loops in 1.10, and has hardly run in 1.11."""
    healthy = [
        run("invoice", "verified" if n % 25 else "error", ago=80_000 - 500 * n, took=15 + n % 30) for n in range(100)
    ]
    looping = [run("invoice", "loop", ago=28_000 - 1200 * n, took=90 + n, tokens=(9000, 1000)) for n in range(20)]
    others = [run("invoice", "verified", ago=28_000 - 800 * n, took=25 + n) for n in range(30)]
    send(stage, "1.9", healthy)
    send(stage, "1.10", looping + others)
    send(stage, "1.11", [run("invoice", "error") for _ in range(3)])
    send(stage, ODD_NAME, [run(ODD_NAME, "unchecked") for _ in range(4)])
