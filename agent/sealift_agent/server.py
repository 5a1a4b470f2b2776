"""`sealift-agent serve`: the engine and the HTTP server, started and stopped together."""

import logging
import logging.handlers
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from sealift_agent import api
from sealift_agent.config import LIVE, Config, load
from sealift_agent.engine import Engine
from sealift_agent.errors import AgentError
from sealift_agent.users import Users

log = logging.getLogger(__name__)

_GRACE = 10  # seconds for requests in flight, once a stop is asked for


def serve(config: Config, path: Path) -> None:
    config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    _start_logging(config)
    users, engine = Users(config), Engine(config) if config.model_path else None

    def stop() -> None:
        server.should_exit = True

    def reload(*_: object) -> None:
        nonlocal config
        config = _reloaded(config, path)

    signal.signal(signal.SIGHUP, reload)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with engine.running(on_failure=stop) if engine else nullcontext():
            yield

    app = api.create(lambda: config, users, engine, lifespan)
    settings = uvicorn.Config(
        app, log_config=None, access_log=False, proxy_headers=False, timeout_graceful_shutdown=_GRACE
    )
    server = uvicorn.Server(settings)
    try:
        family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise AgentError(f"cannot listen on {config.host} port {config.port}: {error.strerror}") from error
    log.info("listening on %s port %d", config.host, config.port)
    server.run([listener])
    if engine and engine.failure:
        raise engine.failure


def _reloaded(old: Config, path: Path) -> Config:
    """The keys that need no restart. A config that cannot be read changes nothing, and the runtime is told."""
    try:
        new = load(path)
    except AgentError as error:
        log.error("%s", error)
        if folder := os.environ.get("SEALIFT_RUN_DIR"):
            Path(folder, "reload-refused").write_text(str(error), "utf-8")
        return old
    logging.getLogger().setLevel(new.log_level.upper())
    log.info("the config is reloaded")
    return old.model_copy(update={key: getattr(new, key) for key in LIVE})


def _start_logging(config: Config) -> None:
    handler: logging.Handler = logging.StreamHandler()
    if config.log_path:
        config.log_path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.handlers.WatchedFileHandler(config.log_path, encoding="utf-8")
    logging.basicConfig(
        level=config.log_level.upper(), format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )
    for chatty in ("httpx", "httpcore", "uvicorn"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
