"""The agent's tools and skills. They are shipped from beside its config, and validated as part of the release."""

import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from sealift.pack.payload import Payload
from sealift.recipe.agent_errors import as_usage_errors
from sealift.rehearsal import site_values
from sealift.service import agent_settings
from sealift.steps.base import BuildContext, Contribution
from sealift.steps.files import FileCollector
from sealift_agent import config, release
from sealift_agent.config import Config, has_a_password
from sealift_agent.skills.catalog import Catalog
from sealift_agent.tools import private
from sealift_runtime.errors import UsageError


def run(context: BuildContext) -> list[Contribution]:
    if (local_config := context.source.agent_config) is None:
        return []
    result = _collect(context, local_config)
    settings = context.release.settings
    config_name = Path(context.recipe.config or "").name
    together = Payload()
    together.merge(context.release.files)
    together.merge(result.files)
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch, "release").resolve()
        _mirror(together, top)
        site = agent_settings.as_site_values(settings, site_values.choose(context.source, settings), top)
        remedy = "Correct these lines. A program that a tool runs must be shipped under `files`."
        with as_usage_errors(strip_prefix=f"{top}/", remedy=remedy):
            shipped_config = config.load(top / config_name, site)
            catalog = Catalog(shipped_config)
    _refuse_shipped_secrets(shipped_config, catalog, together)
    result.site_hosts = _site_hosts(shipped_config, catalog)
    result.contents["tools"] = str(local_config.tools_config_path.relative_to(local_config.folder))
    result.start = ("sealift-agent", "serve", "--config", config_name)
    result.validate = ("sealift-agent", "check-settings", "--config", config_name)
    result.checks["connections"] = ["sealift-agent", "check-connections", "--json", "--config", config_name]
    return [result]


def _collect(context: BuildContext, settings: Config) -> Contribution:
    collector = FileCollector(context.source, [context.cache.root, *context.outputs])
    for key, path in (("tools_config_path", settings.tools_config_path), ("skills_dir", settings.skills_dir)):
        if not path.is_relative_to(settings.folder):
            problem = f"{key} is {path}, but tools and skills are shipped, so it must be inside {settings.folder}"
            raise context.source.error([(("config",), problem)])
        dest = str(path.relative_to(settings.folder))
        if dest in context.release.files.members:
            continue
        if path.is_dir():
            collector.add_folder(dest, path, key, exclude=["__pycache__"])
        elif path.is_file():
            collector.add_file(dest, path, key)
    return collector.finish()


def _mirror(payload: Payload, top: Path) -> None:
    """Lay out the release as links, so that an error names the file that the engineer wrote."""
    payload.require_shippable()
    for name, member in sorted(payload.members.items()):
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        if member.type == "dir":
            path.mkdir(exist_ok=True)
        elif isinstance(member.source, bytes) and member.type == "file":
            path.write_bytes(member.source)
        else:
            path.symlink_to(member.target or Path(str(member.source)).resolve())
    (top / release.MARK).parent.mkdir(exist_ok=True)
    (top / release.MARK).touch()


def _refuse_shipped_secrets(settings: Config, catalog: Catalog, payload: Payload) -> None:
    shipped = {Path(member.source).resolve() for member in payload.members.values() if isinstance(member.source, str)}
    secrets = sorted(private.secret_files(settings, catalog.tools.values()))
    if inside := [path.name for path in secrets if path in shipped or path.is_relative_to(settings.folder)]:
        remedy = "Use a setting of the type `secret`, or name a file on the host, such as ${state_dir}/NAME."
        raise UsageError("a secret must not be in the release", inside, remedy=remedy)
    if settings.database_url and has_a_password(settings.database_url):
        remedy = "Remove the password from the URL, and let each site set database_password."
        raise UsageError("database_url in the agent's config contains a password", remedy=remedy)


def _site_hosts(settings: Config, catalog: Catalog) -> list[str]:
    addresses = [tool.address for tool in catalog.tools.values()] + [each.url for each in settings.model_endpoints]
    addresses += [each.url for each in settings.encoder_endpoints]
    addresses += [settings.database_url, settings.approval_workflow_url]
    addresses += [settings.mail_server, *(channel.url for channel in settings.notice_channels)]
    addresses += [settings.escalation_webhook, settings.audit_syslog, f"//{settings.escalation_smtp or ''}"]
    return [host for address in addresses if (host := urlsplit(address or "").hostname)]
