"""The demo's agents. They use the public SDK as yours would, and `time.sleep` stands in for the model.

Each process runs in one shared folder, whose files are the queues and the results.
"""

import itertools
import json
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od

# The two terms that are shorter than their defaults, so that the demo does not take minutes.
HANG_AFTER = 8
ACCEPT_WITHIN = 6


def write_report() -> None:
    """A healthy run: it hands part of the work to another process, and both check their result."""
    report = Path("report.md")
    with od.run("write-report", timeout=120, estimate=15, expect="report") as run:
        with run.step("draft", timeout=30, needs=2):
            time.sleep(1)
        run.progress("drafted")
        handoff = run.delegate("check-sources", expect="evidence-file", estimate=5)
        put("checks", handoff.ticket)
        with run.waiting("evidence", until=100):
            evidence = once_written(Path("evidence.txt"))
        with run.step("revise", timeout=30):
            time.sleep(1.5)
        report.write_text(f"Sources: {evidence}")
        run.verify(report.exists, source="destination")


def check_sources() -> None:
    evidence = Path("evidence.txt")
    with od.accept(take("checks")) as run:
        for done in range(1, 5):
            time.sleep(0.8)
            run.progress(done=done, total=4)
        evidence.write_text("4 of 4 hold")
        run.verify(evidence.exists, source="destination")


def localize_site() -> None:
    """Puts a job on a queue that nobody reads. With no result of its own, it is as good as its handoff."""
    with od.run("localize-site", timeout=300, estimate=30, expect=None) as run:
        handoff = run.delegate("translate", expect="translation", estimate=20, accept_within=ACCEPT_WITHIN)
        put("translations", handoff.ticket)


def build_index() -> None:
    """A run inside a run is a sub-agent: it shares the operation and its deadline."""
    pages = Path("pages.txt")
    with od.run("build-index", timeout=300, estimate=60, expect=None) as run:
        with od.run("crawl-site", estimate=5, expect="page-list") as crawl:
            time.sleep(2)
            pages.write_text("60 pages")
            crawl.verify(pages.exists, source="destination")
        handoff = run.delegate("embed-pages", expect="index", estimate=40)
        put("embeddings", handoff.ticket)


def embed_pages() -> None:
    """Does nothing wrong. The demo kills its process part of the way through."""
    with od.accept(take("embeddings")) as run:
        for page in itertools.count():
            Path(f"page-{page}.vector").touch()
            run.progress(page)
            time.sleep(0.7)


def find_flight() -> None:
    """Busy, and getting nowhere: the model asks for the same search, and only the request's ID is ever new."""
    with od.run("find-flight", timeout=300, estimate=30, expect="booking") as run:
        for city in ("Lisbon", "Porto"):
            with run.tool("find_airport", {"city": city}) as call:
                time.sleep(0.5)
                call.result = f"{city} has one airport"
        while True:
            with run.step("model", timeout=30):
                time.sleep(0.5)
            with run.tool("search_flights", {"from": "LIS", "to": "OPO"}) as call:
                time.sleep(0.2)
                call.result = f"No flights found (request {uuid.uuid4()})"


def sum_invoices() -> None:
    """Its process is alive, and one of its calls never returns."""
    with od.run("sum-invoices", timeout=300, estimate=30, stall_after=HANG_AFTER, expect="total") as run:
        with run.tool("list_accounts") as call:
            time.sleep(1.5)
            call.result = ["north", "south"]
        with run.tool("query_warehouse", {"account": "north"}):
            fetch_rows()


def fetch_rows() -> None:
    threading.Event().wait()


def migrate_rows() -> None:
    """Moves steadily, at a rate that will miss the deadline. That shows long before the deadline does."""
    with od.run("migrate-rows", timeout=120, estimate=60, margin=15, expect="table") as run:
        for done in range(1, 151):
            time.sleep(1.5)
            run.progress(done=done, total=150)


def delete_branch() -> None:
    """Leaves for an approval, without saying whose it is, when it is due or how to resume."""
    with od.run("delete-branch", timeout=300, estimate=10, expect="branch-gone") as run:
        time.sleep(3)
        run.pause("confirm-delete")


def publish_post() -> None:
    """The same need, done properly: this approval reaches someone."""
    post = Path("post.html")
    with od.run("publish-post", timeout=120, estimate=10, expect="post") as run:
        time.sleep(1.5)
        with run.waiting("sign-off", approval=True, owner="editors", until=60, resume_ref="review-17"):
            time.sleep(7)
        post.write_text("Approved")
        run.verify(post.exists, source="destination")


def export_csv() -> None:
    """The model says "done", and has written nothing."""
    with od.run("export-csv", timeout=120, estimate=10, expect="csv-file") as run:
        time.sleep(5)
        run.stop("done_tool")
        run.verify(Path("export.csv").exists, source="destination")


def fix_tests() -> None:
    """Runs out of steps, which in a trace looks the same as finishing."""
    limit = 8
    with od.run("fix-tests", timeout=120, estimate=20, expect="green-build") as run:
        for step in range(limit):
            time.sleep(0.8)
            run.progress({"failing": 20 - step})
        run.stop("step_limit", steps=limit, limit=limit)


def refund_order() -> None:
    """Loses the bank's answer, and pays again without asking whether the first payment went through."""
    with suppress(ConnectionError), od.run("refund-order", timeout=120, estimate=10, expect="refund") as run:
        try:
            refund(run)
        except ConnectionError:
            refund(run)


def refund(run: od.Run) -> None:
    with run.effect("refund order 1042", idempotent=False):
        time.sleep(2)
        raise ConnectionError("the bank did not answer")


def put(queue: str, ticket: dict[str, str]) -> None:
    Path(f"{queue}.json").write_text(json.dumps({"ticket": ticket}))


def take(queue: str) -> dict[str, str]:
    message = json.loads(once_written(Path(f"{queue}.json")))
    time.sleep(1)  # The job ahead of this one.
    return dict(message["ticket"])


def once_written(file: Path) -> str:
    while not (file.exists() and (text := file.read_text())):
        time.sleep(0.1)
    return text


PROCESSES = {
    "assistant": (
        write_report,
        localize_site,
        build_index,
        find_flight,
        sum_invoices,
        migrate_rows,
        delete_branch,
        publish_post,
        export_csv,
        fix_tests,
        refund_order,
    ),
    "checker": (check_sources,),
    "embedder": (embed_pages,),
    "embedder.spare": (),
}
"""Each is named after its service. The spare shares the embedder's spool, so it sees at once when that process dies.
Without one, the stage gives a worker up after 35 s without a heartbeat."""


def main(process: str) -> None:
    service = process.partition(".")[0]
    provider = TracerProvider(resource=Resource.create({"service.name": service}))
    provider.add_span_processor(od.DeadlineSpanProcessor())
    trace.set_tracer_provider(provider)
    for agent in PROCESSES[process]:
        threading.Thread(target=agent, daemon=True).start()
    sys.stdin.read()  # Ends when the demo does, however that happens.


if __name__ == "__main__":
    main(sys.argv[1])
