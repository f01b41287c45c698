"""How the stage behaves. Durations are seconds."""

from dataclasses import dataclass, field

from otel_deadline_processor.engine.policy.file import PolicyFile


@dataclass(frozen=True, kw_only=True)
class Settings:
    db: str = "otel-deadline.db"
    export: str | None = None
    export_interval: float = 15
    lateness: float = 5
    retry_pause: float = 30
    max_hold: float = 600
    retention: float = 7 * 86_400
    max_label_sets: int = 500
    trace_url: str | None = None
    public_url: str | None = None
    destinations: tuple[str, ...] = ()
    """The key of each destination of notifications. Their URLs are secrets, and are not kept here."""
    read_spans: bool = False
    policy: PolicyFile = field(default_factory=PolicyFile)
