"""The shop's database, one for each conversation, and a check of how it was left."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path


def file_of(conversation_id):
    return Path(tempfile.gettempdir(), f"shop-{conversation_id}.db")


def query(conversation_id, sql, *values):
    with closing(sqlite3.connect(file_of(conversation_id))) as database, database:
        return database.execute(sql, values).fetchall()


def setup(conversation):
    shop = conversation.conversation_id
    query(shop, "CREATE TABLE orders (id TEXT PRIMARY KEY, euros REAL, days_old INTEGER)")
    query(shop, "CREATE TABLE refunds (order_id TEXT)")
    for order in conversation.data["orders"]:
        query(shop, "INSERT INTO orders VALUES (?, ?, ?)", order["id"], order["euros"], order["days_old"])


def teardown(conversation):
    file_of(conversation.conversation_id).unlink(missing_ok=True)


def refunded_as_expected(conversation):
    refunded = [row[0] for row in query(conversation.conversation_id, "SELECT order_id FROM refunds ORDER BY 1")]
    assert refunded == conversation.data["refunds"], f"the refunds are {refunded}"
