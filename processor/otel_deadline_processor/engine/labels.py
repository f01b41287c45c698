"""Which services and tasks get metric series of their own."""

from otel_deadline_processor import metrics
from otel_deadline_processor.recorder import Measurements
from otel_deadline_processor.store.records import Labels, UnitRow

OTHER = "_other"
UNKNOWN = "_unknown"


class LabelSets:
    """Admits the first `most` pairs. After that a new task becomes `_other`, and so does a new service."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.admitted: set[tuple[str, str]] = set()

    def copy(self) -> "LabelSets":
        """A copy for one sweep, which is thrown away if the sweep fails."""
        copy = LabelSets(self._most)
        copy.admitted = set(self.admitted)
        return copy

    def of(self, row: UnitRow, measured: Measurements) -> Labels:
        """The metric labels of the unit in `row`. An overflow is counted in `measured`."""
        service, task = row.service or UNKNOWN, row.task or UNKNOWN
        if (service, task) not in self.admitted:
            if len(self.admitted) >= self._most:
                measured.counts[metrics.OVERFLOWED, ()] += 1
                known = (service, OTHER) in self.admitted or any(service == name for name, _ in self.admitted)
                service, task = service if known else OTHER, OTHER
            self.admitted.add((service, task))
        return service, task, "handoff" if row.handoff else "run"
