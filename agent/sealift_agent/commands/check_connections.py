"""`sealift-agent check-connections`. The runtime runs it for `doctor`."""

import argparse
import asyncio
import logging
import tempfile
from collections.abc import Awaitable, Iterator
from pathlib import Path

from sealift_agent import health_socket, http_client, redaction
from sealift_agent.audit import syslog
from sealift_agent.background.notices import channels
from sealift_agent.commands.startup import Output, ignore_foreign_variables, load_config
from sealift_agent.config import Config
from sealift_agent.config.notices import NoticeChannel
from sealift_agent.errors import AgentError, Failure
from sealift_agent.mail import MailServer
from sealift_agent.model.client import Model
from sealift_agent.model.prompts import chat_message
from sealift_agent.model.servers import Server
from sealift_agent.sign_in.service import open_directory, open_provider
from sealift_agent.skills.catalog import Catalog
from sealift_agent.tools.toolbox import Toolbox

_TIMEOUT = 10  # seconds
_MODEL_TIMEOUT = 45  # the runtime waits 60

Finding = dict[str, str]


def check_connections(arguments: argparse.Namespace) -> Output:
    config = load_config(arguments)
    ignore_foreign_variables()
    logging.disable()
    remote = {name: tool for name, tool in Catalog(config).tools.items() if not tool.program}
    with tempfile.TemporaryDirectory() as scratch:
        toolbox = Toolbox(remote, config.model_copy(update={"state_dir": Path(scratch)}))
        findings = asyncio.run(_findings(config, toolbox))
    lines = [f"{each['status']:8}{each['subject']}: {each['detail']}" for each in findings]
    result = {"ok": all(each["status"] != "failed" for each in findings), "findings": findings}
    return result, "\n".join(lines or ["The agent needs no other system."])


async def _findings(config: Config, toolbox: Toolbox) -> list[Finding]:
    question = {"messages": [chat_message("user", "Hello")], "max_tokens": 1}
    advice = "Check model_endpoints and model_api_key."
    models = [
        _check(f"model server {number}", each.url, Server(each).chat(question), advice, _MODEL_TIMEOUT)
        for number, each in enumerate(config.model_endpoints, 1)
    ]
    tools = [
        _check(f"tool {name}", tool.address, toolbox.clients[name].probe(), f"Check the settings tools.{name}.*")
        for name, tool in toolbox.tools.items()
        if tool.address
    ]
    others = [_check(*each) for each in _other_systems(config)]
    servers, rest = await asyncio.gather(asyncio.gather(*models), asyncio.gather(*tools, *others))
    has_several_models = len(servers) + bool(config.model_path) > 1
    return [*_any_model(config, servers), *(servers if has_several_models else []), *rest]


def _any_model(config: Config, servers: list[Finding]) -> list[Finding]:
    """It has one subject, so that a change from the bundled engine to the site's server can go back too."""
    if config.model_path:
        report = health_socket.ask(Path(config.site.placeholders["SEALIFT_RUN_DIR"]))
        if report is None:
            return [{"subject": "model", "status": "not run", "detail": "the agent is not running"}]
        if report["model_loaded"]:
            return [{"subject": "model", "status": "ok", "detail": "it is loaded"}]
        return [{"subject": "model", "status": "failed", "detail": "it is not loaded", "remedy": "Read the log."}]
    return [each | {"subject": "model"} for each in sorted(servers, key=lambda each: each["status"] != "ok")[:1]]


def _other_systems(config: Config) -> Iterator[tuple[str, str, Awaitable[object], str]]:
    for encoder in Model(config).encoders if config.encoder_endpoints else ():
        kind, remote = encoder.purpose, [each for each in encoder.servers if each is not encoder.engine]
        for number, each in enumerate(remote, 1):
            advice = f"Check {kind}_endpoints and {kind}_api_key."
            yield f"{kind} server {number}", each.url_for(kind), encoder.check(each), advice
    if url := config.database_url:
        yield "database", url, asyncio.to_thread(_open_database, config), "Check database_url and database_password."
    if provider := open_provider(config):
        yield "oidc_issuer", config.oidc_issuer or "", asyncio.to_thread(provider.check), "Check the oidc_ settings."
    if directory := open_directory(config):
        yield "ldap_url", config.ldap_url or "", asyncio.to_thread(directory.check), "Check the ldap_ settings."
    for key in ("approval_workflow_url", "escalation_webhook"):
        if url := getattr(config, key):
            yield key, url, http_client.try_to_connect(url, None), f"Check {key}."
    mail_servers = {"escalation_smtp": MailServer.for_alerts(config), "mail_server": MailServer.for_notices(config)}
    for key, mail in mail_servers.items():
        if mail and getattr(config, key):
            yield key, mail.url, asyncio.to_thread(mail.try_to_log_in), f"Check {key} and the login."
    for number, channel in enumerate(config.notice_channels, 1):
        yield f"notice channel {number}", channel.kind, _try_channel(channel), "Check notice_channels."
    if (server := config.audit_syslog) and not server.startswith("udp:"):  # UDP does not show whether anyone listens
        yield "audit_syslog", server, asyncio.to_thread(lambda: syslog.connect(server).close()), "Check audit_syslog."


async def _try_channel(channel: NoticeChannel) -> None:
    await http_client.try_to_connect(channels.address_of(channel), channel.ca_file)


def _open_database(config: Config) -> None:
    from sealift_agent.store.dialects import Postgres

    engine = Postgres(config).engine
    try:
        engine.connect().close()
    except Exception as error:
        raise AgentError(str(getattr(error, "orig", error)).partition("\n")[0]) from error
    finally:
        engine.dispose()


async def _check(
    subject: str, address: str, attempt: Awaitable[object], remedy: str, timeout: float = _TIMEOUT
) -> Finding:
    try:
        await asyncio.wait_for(attempt, timeout)
        return {"subject": subject, "status": "ok", "detail": f"{address} answers"}
    except TimeoutError:
        cause = f"it gave no answer within {timeout:g} s"
    except (Failure, AgentError, OSError) as error:
        cause = redaction.excerpt(str(error))
    return {"subject": subject, "status": "failed", "detail": f"{address}: {cause}", "remedy": remedy}
