"""Move a site's state from SQLite to PostgreSQL, so that it lives in exactly one of them at any moment."""

import re
from collections import defaultdict
from collections.abc import Iterator

from sealift_agent.audit.snapshots import SHARE
from sealift_agent.config import Config
from sealift_agent.database import MOVED, SCHEMA_VERSION, TABLES, Database, Transaction
from sealift_agent.errors import AgentError, UsageError

_BATCH = 200
_IN_USE = "SELECT 1 FROM users UNION ALL SELECT 1 FROM identities UNION ALL SELECT 1 FROM tasks LIMIT 1"
_MAY_BE_THERE = ("instances", "audit_lines")  # from a server that was started on the empty database


def require_nothing_left(config: Config) -> None:
    """Or a new `database_url` would make the site's users and tasks vanish."""
    if config.database_url and config.state_db_path.exists():
        old = Database(config.alone, even_if_moved=True)
        if not old.was_moved and old.run(_IN_USE):
            raise AgentError(
                f"{config.state_db_path} holds users or tasks. Bring them along with `sealift-agent state move`, "
                "or rename the file to leave them behind."
            )


def move(config: Config) -> dict[str, int]:
    """The old state is closed first. If the copy fails, it is opened again; if it is cut off, it can be run again."""
    if not config.database_url:
        raise UsageError("the config has no database_url to move the state to")
    if not config.state_db_path.exists():
        raise AgentError(f"there is no state in {config.state_db_path}")
    old, new = Database(config.alone, even_if_moved=True), Database(config)
    if new.run(_IN_USE):
        raise AgentError("the database at database_url already has users or tasks; nothing was moved")
    checkpoints = _copy_checkpoints(config, old, new)
    old.run(f"PRAGMA user_version = {MOVED}")
    with new.transaction("tasks") as state:
        try:
            tables = re.findall(r"CREATE TABLE IF NOT EXISTS (\w+)", TABLES)
            moved = {table: _copy(table, old, state) for table in tables}
            return moved | {"checkpoints": checkpoints, "snapshots": sum(_share_snapshots(config, state))}
        except BaseException:
            old.run(f"PRAGMA user_version = {MOVED if old.was_moved else SCHEMA_VERSION}")
            raise


def _copy(table: str, old: Database, new: Transaction) -> int:
    columns = new.columns(table)
    insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(f':{name}' for name in columns)})"
    insert += " ON CONFLICT DO NOTHING" * (table in _MAY_BE_THERE)
    page = f"SELECT rowid AS row_number, * FROM {table} WHERE rowid > :last ORDER BY rowid LIMIT {_BATCH}"
    last = count = 0
    while rows := old.run(page, last=last):
        new.run_for_each(insert, [row._asdict() for row in rows])
        last, count = rows[-1].row_number, count + len(rows)
    return count


def _share_snapshots(config: Config, new: Transaction) -> Iterator[int]:
    for path in config.snapshot_dir.glob("*.snapshot"):
        new.run(SHARE, task=path.stem, written=path.stat().st_mtime, content=path.read_bytes())
        yield 1


def _copy_checkpoints(config: Config, old: Database, new: Database) -> int:
    """Through LangGraph, whose tables differ between the two. Doing it twice does no harm."""
    from sealift_agent.skills import checkpoints

    source, target, count = checkpoints.of(config.alone, old).saver, checkpoints.of(config, new).saver, 0
    for each in source.list(None):
        count += 1
        place = each.config["configurable"]
        parent = each.parent_config or {"configurable": {key: place[key] for key in ("thread_id", "checkpoint_ns")}}
        target.put(parent, each.checkpoint, each.metadata, each.checkpoint["channel_versions"])
        writes = defaultdict(list)
        for node, channel, value in each.pending_writes or ():
            writes[node].append((channel, value))
        for node, written in writes.items():
            target.put_writes(each.config, written, node)
    return count
