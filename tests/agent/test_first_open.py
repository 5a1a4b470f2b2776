"""The server and a command may both be the first to open a new state."""

import sqlite3
import threading
from contextlib import closing

import pytest

from sealift_agent.store.dialects import configure_sqlite


def test_a_new_database_that_another_process_is_creating_is_waited_for(tmp_path):
    path = tmp_path / "state.db"
    with closing(sqlite3.connect(path, check_same_thread=False)) as other, closing(sqlite3.connect(path, 60)) as ours:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(sqlite3.OperationalError, match="locked"):  # at once, whatever the connection's timeout
            configure_sqlite(ours, 0, "FULL")
        threading.Timer(0.05, other.rollback).start()
        configure_sqlite(ours, 60, "FULL")
        assert ours.execute("PRAGMA journal_mode").fetchone() == ("wal",)
