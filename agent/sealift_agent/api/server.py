"""The HTTP server of `sealift-agent serve`. It starts and stops the agent with itself, and reloads the config."""

import asyncio
import functools
import logging
import signal
import socket
import threading
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from sealift_agent import health_socket, supervisor
from sealift_agent.agent import Agent
from sealift_agent.api.tls import ServerCertificate
from sealift_agent.config import RELOADABLE, Config
from sealift_agent.errors import AgentError, Failure
from sealift_agent.service import GRACE_SECONDS, Service
from sealift_agent.skills.catalog import Catalog
from sealift_agent.state import lock_for_serving

log = logging.getLogger(__name__)

_BACKLOG = 4096  # connections that the kernel holds until they are accepted


def serve(config: Config, load_again: Callable[[], Config]) -> None:
    reload_requested = threading.Event()
    signal.signal(signal.SIGHUP, lambda *_: reload_requested.set())
    lock_for_serving(config)
    certificate, key = config.tls_cert_path, config.tls_key_path
    listener, tls = _listen(config), ServerCertificate(certificate, key) if certificate and key else None
    agent = Agent(config, preload_model=True)
    from sealift_agent.api.app import create_app  # imported while the model loads
    from sealift_agent.api.connections import Connections
    from sealift_agent.api.health import HealthCheck

    service, connections = Service(agent), Connections()
    health = HealthCheck(agent, service)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets=[])  # `connections` accepts them instead of uvicorn
            protocol = functools.partial(H11Protocol, settings, self.server_state, self.lifespan.state)
            self.accepting = asyncio.create_task(connections.accept(listener, protocol, tls))
            if folder := supervisor.run_folder():
                self.servers.append(await health_socket.serve(folder, health.report))
            service.start()

        async def on_tick(self, counter: int) -> bool:
            if counter % 10 == 0:  # each second
                connections.close_slow()
            if reload_requested.is_set() and service.is_taking_work:
                reload_requested.clear()
                await asyncio.to_thread(_reload, agent, load_again)
            return await super().on_tick(counter) or bool(service.fatal_error)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            self.accepting.cancel()
            await asyncio.wait([self.accepting])
            await asyncio.gather(asyncio.to_thread(service.stop), super().shutdown(sockets))
            service.close()

    settings = uvicorn.Config(
        connections.with_timeouts(create_app(agent, service, health)),
        loop="asyncio",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=GRACE_SECONDS + 3,
    )
    log.info("Listening on %s port %d.", config.host, config.port)
    try:
        Server(settings).run([listener])
    finally:
        service.stop_engine()
    if service.fatal_error:
        raise service.fatal_error


def _listen(config: Config) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        listener = socket.create_server((config.host, config.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise AgentError(
            f"Cannot listen on {config.host} port {config.port}: {error.strerror}. Check the config's host and port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _reload(agent: Agent, load_again: Callable[[], Config]) -> None:
    """Apply all of the changes, or none. Of the tools, only the timeouts are read again."""
    config, audit, tools = agent.config, agent.state.audit, agent.catalog.tools
    try:
        new = load_again()
        timeouts = {
            name: tool.timeout
            for name, tool in Catalog(new).tools.items()
            if name in tools and tool.timeout != tools[name].timeout
        }
        changed = [key for key in Config.model_fields if getattr(config.current, key) != getattr(new, key)]
        if need_a_restart := [key for key in changed if key not in RELOADABLE]:
            raise AgentError(f"These keys can only be changed with a restart: {', '.join(need_a_restart)}.")
        audit.record("agent:reload", "success", changed=[*changed, *(f"tools.{name}.timeout" for name in timeouts)])
    except (AgentError, Failure) as error:
        log.error("The config was not reloaded. %s", error)
        audit.try_record("agent:reload", "error")
        supervisor.report_refused_reload(str(error))
        return
    config.current = new
    tools |= {name: tools[name].model_copy(update={"timeout": timeout}) for name, timeout in timeouts.items()}
    logging.getLogger("sealift_agent").setLevel(new.log_level.upper())
    log.info("The config was reloaded.")
