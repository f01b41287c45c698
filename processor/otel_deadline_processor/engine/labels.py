"""Which services and tasks get metric series of their own."""

from otel_deadline_processor import metrics
from otel_deadline_processor.recorder import Measurements
from otel_deadline_processor.store.records import Labels, UnitRow

OTHER = "_other"
UNKNOWN = "_unknown"


class LabelSets:
    """First come, first served. Past the cap a known service keeps its name, and only its task overflows."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.admitted: set[tuple[str, str]] = set()

    def of(self, row: UnitRow, measured: Measurements) -> Labels:
        service, task = row.service or UNKNOWN, row.task or UNKNOWN
        if (service, task) not in self.admitted:
            if len(self.admitted) >= self._most:
                measured.counts[metrics.OVERFLOWED, ()] += 1
                known = (service, OTHER) in self.admitted or any(service == name for name, _ in self.admitted)
                service, task = service if known else OTHER, OTHER
            self.admitted.add((service, task))
        return service, task, "handoff" if row.handoff else "run"
