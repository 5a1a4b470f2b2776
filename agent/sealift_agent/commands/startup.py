"""What commands do first: load the config, become the state's owner, and start logging.

The commands import the agent's larger parts only after this, and only those that they use, so that they start quickly.
"""

import argparse
import logging
import logging.handlers
import os
import pwd
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from sealift_agent import libraries, redaction, release
from sealift_agent.config import Config, load
from sealift_agent.errors import UsageError
from sealift_agent.site_values import SiteValues, is_rehearsal

if TYPE_CHECKING:
    from sealift_agent.state import State

log = logging.getLogger(__name__)

Output = tuple[dict[str, Any], str]

# These variables would make libraries send traces, or connect to something that the config does not name.
_IGNORED_VARIABLES = ("LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_", "DBOS_", "OTEL_", "PG", "PROMETHEUS_", "SSLKEYLOGFILE")


def operator_name() -> str:
    """For the audit log. No user's name has a colon, so nobody at a shell can pass for a user."""
    return f"shell:{os.environ.get('SUDO_USER') or os.environ.get('USER') or os.getuid()}"


def load_config(arguments: argparse.Namespace) -> Config:
    folder = arguments.config.resolve().parent
    if arguments.values and (folder / release.MARK).exists():
        raise UsageError("--values is for a recipe's folder. In a release, use `sealift-runtime config set`.")
    config = load(arguments.config, SiteValues.from_file(arguments.values, folder) if arguments.values else None)
    libraries.skip_unused_parts(config)
    return config


def ignore_foreign_variables() -> None:
    for name in [name for name in os.environ if name.startswith(_IGNORED_VARIABLES)]:
        del os.environ[name]


def prepare(arguments: argparse.Namespace, *, is_server: bool = False) -> Config:
    config = load_config(arguments)
    ignore_foreign_variables()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin on the engine's cores
    os.umask(0o077)
    config.state_dir.mkdir(parents=True, exist_ok=True)
    _drop_root(config.state_dir.stat())
    _start_logging(config, is_server=is_server)
    if config.database_url and is_rehearsal():
        log.warning("SEALIFT_REHEARSAL is set, so database_url is ignored and %s is used.", config.state_db_path)
        return config.with_sqlite()
    return config


@contextmanager
def open_state(config: Config) -> Iterator["State"]:
    from sealift_agent.state import State

    with closing(State(config)) as state:
        state.records.check()
        yield state


def _drop_root(owner: os.stat_result) -> None:
    """The service could not use a file that root has created in its state."""
    if os.geteuid() == 0 and owner.st_uid != 0:
        groups = [os.getgrouplist(each.pw_name, each.pw_gid) for each in pwd.getpwall() if each.pw_uid == owner.st_uid]
        os.setgroups(groups[0] if groups else [])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)


def _start_logging(config: Config, *, is_server: bool) -> None:
    """Libraries log only their errors, because at lower levels some of them log user data."""
    handler: logging.Handler = logging.StreamHandler()
    if config.log_path and is_server:
        config.log_path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.handlers.WatchedFileHandler(config.log_path, encoding="utf-8")
    handler.setFormatter(redaction.LogFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level="ERROR", handlers=[handler])
    logging.getLogger("sealift_agent").setLevel(config.log_level.upper() if is_server else "WARNING")
    logging.getLogger("mcp").setLevel("CRITICAL")
