"""For the oldest supported Celery. A worker imports it; as a program it sends every ending and prints the IDs."""

import json
import sys
from pathlib import Path

from otel_deadline.adapters.celery import CeleryInstrumentor
from tests.celery_tasks.tasks import app

__all__ = ["app"]

CeleryInstrumentor().instrument()

if __name__ == "__main__":
    from tests.celery_tasks.test_workers import send_endings

    print(json.dumps(send_endings(Path(sys.argv[1]))))
