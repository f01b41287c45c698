"""A run hands work to a subprocess, which gets its ticket through the environment, and checks the file that it wrote.

Start `otel-deadline serve`, then run this file. The run and the handoff both end `complete`.
"""

import os
import sys
import tempfile
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od
from otel_deadline import checks
from otel_deadline.children import subprocess


def sender() -> None:
    with tempfile.TemporaryDirectory() as folder, od.run("export", timeout=120, estimate=10, expect=None) as run:
        report = Path(folder, "report.txt")
        handoff = run.delegate("render", estimate=5, expect="report-file")
        subprocess.run([sys.executable, __file__, report], handoff=handoff, check=True)
        delivered = od.verify(handoff.ticket, checks.file(report, min_size=1))
    print(f"Operation {run.operation_id}: delivered {delivered}")


def worker(report: Path) -> None:
    with od.accept(os.environ) as run, report.open("w") as output:
        for page in range(1, 11):
            print(f"Page {page}", file=output)
            run.progress(done=page, total=10)


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(od.DeadlineSpanProcessor())
    trace.set_tracer_provider(provider)
    if sys.argv[1:]:
        worker(Path(sys.argv[1]))
    else:
        sender()
