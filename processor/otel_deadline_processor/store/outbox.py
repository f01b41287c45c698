"""Verdict spans, written with their transitions and removed only once delivered."""

from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.schema import OUTBOX


def lease(db: Database, count: int, *, now: int, until: int) -> list[tuple[int, bytes]]:
    """The oldest spans that nobody is delivering. If they are not removed by `until`, they are offered again."""
    free = f"SELECT number FROM outbox WHERE leased_until NOT BETWEEN ? AND ? ORDER BY number LIMIT ? {db.SKIP_LOCKED}"
    return db.query(
        f"UPDATE outbox SET leased_until = ? WHERE number {db.among(free)} RETURNING number, body",
        until,
        now,
        2 * until - now,  # A lease that ends later than this was taken before the clock was set back.
        count,
    )


def remove(db: Database, numbers: list[int]) -> None:
    db.delete(OUTBOX, [(number,) for number in numbers])


def trim(db: Database, keep: int) -> int:
    """Drop all but the newest, and return how many went."""
    old = f"SELECT number FROM outbox WHERE number <= (SELECT max(number) FROM outbox) - ? {db.SKIP_LOCKED}"
    return len(db.query(f"DELETE FROM outbox WHERE number {db.among(old)} RETURNING number", keep))


def backlog(db: Database) -> int:
    """How many spans are waiting, at most. It is the range of their numbers, which is quicker than a count."""
    span = db.query("SELECT (SELECT max(number) FROM outbox) - (SELECT min(number) FROM outbox) + 1")
    return span[0][0] or 0
