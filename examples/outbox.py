"""Places an order and its webhook in one transaction.

python outbox.py steadfast.db
python outbox.py postgres://localhost/shop
"""

import json
import sqlite3
import sys

ORDERS = "CREATE TABLE IF NOT EXISTS orders (item TEXT)"


def on_sqlite(path: str, item: str) -> None:
    with sqlite3.connect(path, timeout=30) as db:
        # A transaction that reads before it has the write lock fails at once if steadfast writes meanwhile.
        db.execute("BEGIN IMMEDIATE")
        db.execute(ORDERS)
        db.execute("INSERT INTO orders VALUES (?)", [item])
        db.execute(
            "INSERT INTO steadfast_outbox (queue, payload) VALUES ('hooks', ?)",
            [json.dumps({"ordered": item})],
        )


def on_postgres(url: str, item: str) -> None:
    import psycopg

    with psycopg.connect(url) as db:
        db.execute(ORDERS)
        db.execute("INSERT INTO orders VALUES (%s)", [item])
        db.execute(
            "INSERT INTO steadfast_outbox (queue, payload) VALUES ('hooks', %s)",
            [json.dumps({"ordered": item})],
        )


if __name__ == "__main__":
    database = sys.argv[1]
    (on_postgres if database.startswith("postgres") else on_sqlite)(database, "hat")
