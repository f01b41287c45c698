"""A receipt as the judge reads it."""

from typing import Any, NamedTuple


class Deployment(NamedTuple):
    """Which release of a service wrote a receipt, and where it ran. What its resource does not say is empty."""

    version: str = ""
    environment: str = ""
    instance: str = ""


class Receipt(NamedTuple):
    """One immutable fact about a unit of an operation. Receipts sort in the contract's order.

    The stage stores receipts as arrays of these fields, so their order is part of the database format.
    """

    time: int
    """Unix nanoseconds, by the writer's clock."""
    execution: str
    sequence: int
    event: str
    """Without its prefix: `started`, `progress`…"""
    handoff: str | None
    """None for the run."""
    facts: dict[str, Any]
    """The event's other attributes, by their names without the prefix. Instants and durations are nanoseconds."""
    service: str = ""
    context: bytes = b""
    """The trace ID (16 bytes), the receipt's span ID (8) and its parent's (8, if it has one)."""
    arrived: int | None = None
    """When the stage took it, if it came through a stage."""
    trusted: bool = True
    """False if it failed authentication."""
    deployment: Deployment | None = None
    """Kept only where a unit begins or is accepted, since it is the same on all of a process's receipts."""
