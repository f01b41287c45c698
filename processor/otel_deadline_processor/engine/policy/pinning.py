"""Giving each unit its terms, once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import LABEL_LIMIT
from otel_deadline.judge import TOOL_TIMEOUTS
from otel_deadline.judge.budget import LEARNED
from otel_deadline_processor.engine.policy.file import PolicyFile, TermValues
from otel_deadline_processor.engine.policy.learning import Histories

_ORDER = itemgetter(0, 1, 2)


@dataclass
class Policy:
    """The operator's file, and what is learned of each task and service. The file wins."""

    file: PolicyFile
    learned: Histories = field(default_factory=dict)

    def pinning(
        self, pinned: dict[str, TermValues], receipts: list[Receipt]
    ) -> Callable[[str | None, str], TermValues]:
        """Looks up terms for the operation with `receipts`. Each unit's are chosen once, and kept in `pinned`."""
        declarations: dict[str | None, Receipt] = {}

        def terms(handoff_id: str | None, task: str) -> TermValues:
            key = handoff_id or ""
            if key not in pinned:
                pinned[key] = {}
                if self.file.defaults or task in self.file.tasks or self.learned.get(task):
                    declarations.update(() if declarations else _declarations(receipts))
                    pinned[key] = self._choose(task, declarations[handoff_id])
            return pinned[key]

        return terms

    def _choose(self, task: str, declared: Receipt) -> TermValues:
        own = self.file.tasks.get(task, {})
        written = self.file.defaults | own
        if TOOL_TIMEOUTS in own:
            written[TOOL_TIMEOUTS] = self.file.defaults.get(TOOL_TIMEOUTS, {}) | own[TOOL_TIMEOUTS]
        learned = self._learned(task, declared, written)
        if not (learned or written):
            return {}
        stated = {"timeout" if name == "deadline" else name for name in declared.facts}
        if not declared.handoff:
            stated.add("accept_within")
        terms = {name: value for name, value in (learned | written).items() if name not in stated}
        sources = {name: self.file.version if name in written else LEARNED for name in terms}
        if "estimate" in terms:
            terms["estimate.version"] = sources["estimate"]
        if terms:
            used = (source for source in (self.file.version, LEARNED) if source and source in sources.values())
            terms["policy.version"] = "+".join(used)[:LABEL_LIMIT]
        return terms

    def _learned(self, task: str, declared: Receipt, written: TermValues) -> TermValues:
        """Nothing is taken from earlier units for one that has an estimate already."""
        history = self.learned.get(task, {}).get(declared.service)
        if history is None or "estimate" in written or "estimate" in declared.facts:
            return {}
        deadline = declared.facts.get("deadline")
        return history.terms(written.get("timeout") if deadline is None else deadline - declared.time)


def _declarations(receipts: list[Receipt]) -> list[tuple[str | None, Receipt]]:
    """Each `started` and `delegated`, latest first, so that a dictionary made of them keeps each unit's earliest."""
    found = [each for each in receipts if each.event in ("started", "delegated") and each.trusted]
    found.sort(key=_ORDER, reverse=True)
    return [(each.handoff, each) for each in found]
