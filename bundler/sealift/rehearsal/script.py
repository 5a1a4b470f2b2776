"""Turn a recipe into the script that its rehearsal follows."""

from pathlib import Path

from sealift.recipe.keys.staging import Smoke
from sealift.recipe.reader import RecipeFile
from sealift.rehearsal import site_values
from sealift.rehearsal.plan import Script
from sealift.service import commands
from sealift.steps.base import Contribution
from sealift_runtime.format.operation import PLAIN


def script_for(source: RecipeFile, release: Contribution) -> Script:
    settings, agent = source.recipe.rehearsal, agent_script(source)
    values = site_values.choose(source, release.settings)
    operation = release.operation or PLAIN
    is_supervised = bool(operation.processes or operation.setup)
    steps = [
        step.model_copy(update={"run": commands.resolve(source, release.files, step.run, ("smoke",))})
        if step.run
        else step
        for step in (*agent.steps, *source.recipe.smoke)
    ]
    return Script(
        has_program=bool(release.start or operation.processes),
        is_supervised=is_supervised,
        has_health_check=operation.health.is_configured or is_supervised,
        as_root=settings.as_root or any(process.as_root for process in operation.processes),
        probes=release.probes,
        ready=settings.ready,
        steps=steps,
        independent_steps=0 if is_supervised else agent.independent_steps,  # tools may need the other processes
        timeout=settings.timeout,
        allow=settings.allow + agent.allow + release.site_hosts + site_values.hosts(release.settings, values),
        values=values,
        secret_keys=[key for key in values if release.settings[key].type == "secret"],
        tls=agent.tls,
    )


def agent_script(source: RecipeFile) -> Script:
    """Validate the agent, add a user whose token the recipe's steps get as ${TOKEN}, and ask the model."""
    if (config := source.agent_config) is None:
        return Script()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    scheme = "https" if config.tls_key_path else "http"
    address = f"{scheme}://{f'[{host}]' if ':' in host else host}:{config.port}"
    name = Path(source.recipe.config or "").name
    add_user = ["sealift-agent", "user", "add", "rehearsal", "--role", "user", "--config", name]
    steps = [Smoke(run=["sealift-agent", "check", "--config", name]), Smoke(run=add_user, save="TOKEN")]
    if source.recipe.engine and config.model_path:
        token, question = {"Authorization": "Bearer ${TOKEN}"}, {"input": "Say hello.", "mode": "chat"}
        steps.append(Smoke(url=f"{address}/invoke", headers=token, json=question, expect='"result":"'))

    def on_the_host(path: Path) -> Path:
        """On staging, the default state folder is beside the config. On a host, it is in the install root."""
        return path.relative_to(config.folder) if path.is_relative_to(config.folder) else path

    pair = [on_the_host(path) for path in filter(None, (config.tls_cert_path, config.tls_key_path))]
    return Script(steps=steps, independent_steps=2, allow=[host], tls=(pair[0], pair[1]) if pair else None)
