"""The database, which is both the stage's state and its timer.

`schema` and `records` are the stored format, and `migrations` upgrades older ones. `database` is the interface that
`sqlite` and `postgres` implement. The other modules hold the SQL for one table each, written once for both engines.
"""
