"""The rule for orders as one plain SQL join, to compare the trainer and the biller with."""

import sqlite3
from contextlib import closing

_JOIN = """
    WITH once AS (SELECT DISTINCT * FROM items),
    joined AS (
        SELECT clicks.impression, once.value, row_number() OVER (
            PARTITION BY once.order_id, once.product ORDER BY clicks.time DESC
        ) AS recency
        FROM once JOIN clicks ON clicks.user = once.user AND clicks.product = once.product
            AND once.time BETWEEN clicks.time AND clicks.time + ?
    )
    SELECT impression, sum(value) FROM joined WHERE recency = 1 GROUP BY impression"""


def sales_by_impression(clicks, orders, window):
    """`clicks` are (impression, user, product, time), and `orders` are bodies of `/orders`."""
    items = [
        (order["order_id"], order["user_id"], item["product_id"], order["timestamp"], _value(item))
        for order in orders
        for item in order["items"]
    ]
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE clicks (impression, user, product, time)")
        db.execute("CREATE TABLE items (order_id, user, product, time, value)")
        db.executemany("INSERT INTO clicks VALUES (?, ?, ?, ?)", clicks)
        db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", items)
        return dict(db.execute(_JOIN, [window]))


def _value(item):
    return item["price"] * item.get("quantity", 1)
