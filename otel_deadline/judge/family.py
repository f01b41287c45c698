"""How units stand to each other: parents, inherited deadlines, replacement, queues."""

from collections.abc import Iterator

from otel_deadline.contract.receipt import Receipt

from .evidence import Units
from .facts import Facts


def relate(units: Units) -> list[Facts]:
    """Link the units, and return them with every parent before its handoffs."""
    run = units.get(None)
    if run and len(units) == 1:
        return [run]
    delegations = [(unit.declared, unit) for unit in units.values() if unit.declared and unit is not run]
    delegations.sort()
    _find_parents(delegations, units)
    _cut_cycles(units)
    _find_replaced(delegations, units)
    _follow_queues(delegations)

    families: dict[Facts, list[tuple[Receipt, Facts]]] = {}
    for delegation, unit in delegations:
        if unit.parent:
            families.setdefault(unit.parent, []).append((delegation, unit))
    for parent, family in families.items():
        _sort_handoffs(parent, family)

    ordered = [run] if run else []
    ordered += [unit for unit in units.values() if unit.parent is None and unit is not run]
    for unit in ordered:  # Grows as it goes: breadth first.
        if unit is not run:
            _inherit(unit, run)
        ordered += unit.handoffs
    return ordered


def descendants(unit: Facts) -> Iterator[Facts]:
    """The unit and everything delegated from it, replaced or not."""
    stack = [unit]
    while stack:
        yield (member := stack.pop())
        stack += member.handoffs


def _find_parents(delegations: list[tuple[Receipt, Facts]], units: Units) -> None:
    for delegation, unit in delegations:
        unit.parent_id = delegation.facts.get("handoff.parent_id")
        unit.inline = delegation.facts.get("handoff.inline", False)
        parent = units.get(unit.parent_id)
        unit.parent = parent if parent and parent.receipts else None


def _cut_cycles(units: Units) -> None:
    """Make each handoff on a parent cycle a root, so that every later walk ends."""
    reached_from: dict[Facts, Facts] = {}
    for start in units.values():
        unit: Facts | None = start
        while unit and unit not in reached_from:
            reached_from[unit] = start
            unit = unit.parent
        if unit and reached_from[unit] is start:  # The walk met its own track.
            cycle = []
            while unit and not unit.on_cycle:
                unit.on_cycle = True
                cycle.append(unit)
                unit = unit.parent
            deadline = min((member.deadline for member in cycle if member.deadline is not None), default=None)
            for member in cycle:
                member.parent, member.deadline = None, deadline


def _find_replaced(delegations: list[tuple[Receipt, Facts]], units: Units) -> None:
    for delegation, unit in delegations:
        if (named := delegation.facts.get("handoff.replaces")) and (old := units.get(named)) and old is not unit:
            old.replaced = old.replaced or delegation
    for delegation, unit in delegations:
        if unit.inline and not unit.stop and unit.parent and (restart := _restart(unit.parent, delegation)):
            unit.replaced = min(unit.replaced or restart, restart)


def _restart(parent: Facts, delegation: Receipt) -> Receipt | None:
    """When the parent began an execution newer than the one that delegated."""
    if sender := parent.executions.get(delegation.execution):
        return sender.superseded
    return parent.current.began if parent.current and parent.current.began > delegation else None


def _follow_queues(delegations: list[tuple[Receipt, Facts]]) -> None:
    last_taken: dict[tuple[str | None, str | None], int] = {}
    for delegation, unit in delegations:
        queue = unit.parent_id, unit.task
        unit.queued_since = max(delegation.time, last_taken.get(queue, 0))
        if unit.accepted:
            last_taken[queue] = max(unit.accepted.time, last_taken.get(queue, 0))


def _sort_handoffs(parent: Facts, family: list[tuple[Receipt, Facts]]) -> None:
    """Say which of a parent's handoffs are current, and which entrusted."""
    began = {name: execution.began for name, execution in parent.executions.items()}
    newest_sender: dict[str | None, Receipt] = {}
    for delegation, unit in family:
        sender = began.setdefault(delegation.execution, delegation)
        newest_sender[unit.task] = max(sender, newest_sender.get(unit.task, sender))
        for name in unit.executions:  # A handoff that passes the work on to a sibling is no restart of their sender.
            began.setdefault(name, sender)
    current = [(delegation, unit) for delegation, unit in family if not unit.replaced and not unit.cancel]
    parent.handoffs = [unit for _, unit in family]
    parent.current_handoffs = [unit for _, unit in current]
    parent.entrusted = [
        unit
        for delegation, unit in current
        if not unit.inline and (unit.finished or began[delegation.execution] is newest_sender[unit.task])
    ]


def _inherit(unit: Facts, run: Facts | None) -> None:
    """Where the parent is unknown, the run is still an ancestor."""
    if unit.parent:
        unit.depth = unit.parent.depth + 1
        unit.on_cycle = unit.parent.on_cycle
    else:
        unit.depth = 1 if unit.parent_id is None else 2
    ancestor = unit.parent or run
    if ancestor and ancestor.deadline is not None and (unit.deadline is None or ancestor.deadline < unit.deadline):
        unit.deadline = ancestor.deadline


def gather(unit: Facts) -> None:
    """Take in what the unit's current handoffs did. They have been judged already."""
    for handoff in unit.current_handoffs:
        for moment in handoff.movements():
            unit.move(moment)
        unit.arrived_moving = max(unit.arrived_moving, handoff.arrived_moving)
        unit.excused_until = max(unit.excused_until, handoff.excused_until)
        unit.blind = unit.blind or handoff.blind
