"""The runs whose loops cannot be seen, because their tool calls were watched without their content."""

from otel_deadline_processor.store.database import Database


def runs(db: Database, hours: range) -> list[tuple[str, str, int, int]]:
    """For each service, task and hour in `hours` in which such runs began, how many did. They are in `totals`."""
    key, where = "service, task, hour", "kind = 'unseen' AND hour >= ? AND hour < ?"
    sql = f"SELECT {key}, CAST(sum(runs) AS BIGINT) FROM totals WHERE {where} GROUP BY {key}"
    return db.query(sql, hours.start, hours.stop)
