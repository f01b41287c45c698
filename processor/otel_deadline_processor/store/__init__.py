"""The database, which is both the stage's state and its timer.

`schema` and `records` are the stored format; `database`, `sqlite` and `postgres` the engines; and the other modules
hold the SQL, written once for both.
"""
