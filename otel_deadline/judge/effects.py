"""Side effects, followed by key across the whole operation: a retry is usually another unit."""

from otel_deadline.contract.receipt import Receipt

from .evidence import Units
from .facts import Facts


def follow_effects(effects: list[Receipt], units: Units) -> None:
    last_state: dict[str, str] = {}
    unsettled: dict[str, list[Facts]] = {}
    for receipt in effects:
        key, state = receipt.facts["effect.key"], receipt.facts["effect.state"]
        if state == "started":
            unit = units[receipt.handoff]
            unsettled.setdefault(key, []).append(unit)
            if last_state.get(key) in ("started", "committed") and not receipt.facts.get("effect.idempotent"):
                unit.unsafe_retry = True
        else:
            unsettled.pop(key, None)
        last_state[key] = state
    for starters in unsettled.values():
        for unit in starters:
            unit.unsettled_effect = True
