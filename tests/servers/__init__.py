"""Real programs for tests, each on free loopback ports. All are context managers that start on entry.

with Stage("--lateness", "0") as stage:
    stage.post(request)
    until(lambda: stage.operation(operation_id))
"""

from .backends import Collector, Jaeger, Prometheus
from .environments import environment
from .http import Reply, fetch
from .process import CACHE, ROOT, Process, free_port, listening, program, until
from .stage import Stage

__all__ = [
    "CACHE",
    "ROOT",
    "Collector",
    "Jaeger",
    "Process",
    "Prometheus",
    "Reply",
    "Stage",
    "environment",
    "fetch",
    "free_port",
    "listening",
    "program",
    "until",
]
