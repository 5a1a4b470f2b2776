"""`sealift-agent check`"""

import argparse
import asyncio
import logging
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from sealift_agent import libraries
from sealift_agent.commands.startup import Output, load_config
from sealift_agent.config import Config
from sealift_agent.errors import UsageError
from sealift_agent.site_values import is_rehearsal
from sealift_agent.skills.catalog import Catalog

if TYPE_CHECKING:
    from sealift_agent.tools.toolbox import Toolbox

# A server may also fail for lack of the site's files or systems. These errors would be the same at any site.
_BROKEN_PACKAGE = re.compile(
    r"ImportError|ModuleNotFoundError|AttributeError|SyntaxError|unexpected keyword|loading shared libraries"
)


def check(arguments: argparse.Namespace) -> Output:
    config = load_config(arguments)
    catalog = Catalog(config)
    libraries.require_installed()
    problems = _compile_skills(catalog)
    if config.jwt_keys_path and config.jwt_keys_path.exists():  # if not, the site will provide it
        from sealift_agent.sign_in import jwt

        jwt.load_keys(config.jwt_keys_path)
    toolbox = _start_local_tools(config, catalog)
    down = {name: error for name, error in toolbox.errors.items() if error}
    problems += [
        f"{config.tools_config_path}: {name}: {error}" for name, error in down.items() if error.code == "schema_changed"
    ]
    if is_rehearsal():  # in a recipe's folder, a server's packages may simply not be installed
        broken = {name: error for name, error in down.items() if _BROKEN_PACKAGE.search(str(error))}
        problems += [f"{name} ({catalog.tools[name].program}) cannot start: {error}" for name, error in broken.items()]
    if problems:
        raise UsageError("The tools and skills have problems:", problems)

    need_approval = [name for name, tool in catalog.tools.items() if tool.needs_approval]
    lines = [f"The config, {len(catalog.tools)} tools and {len(catalog.skills)} skills are valid."]
    lines += [f"warning: {name} cannot start on this host: {error}" for name, error in down.items()]
    if toolbox.warning:
        lines.append(f"warning: {toolbox.warning}")
    if need_approval:
        lines.append(f"These tools need an approval: {', '.join(need_approval)}")
    result = {
        "tools": list(catalog.tools),
        "skills": list(catalog.skills),
        "need_approval": need_approval,
        "down": list(down),
        "sandbox_warning": toolbox.warning,
    }
    return result, "\n".join(lines)


def _compile_skills(catalog: Catalog) -> list[str]:
    """Returns the problems."""
    problems = []
    for skill in catalog.skills.values():
        from sealift_agent.skills import graphs  # an agent with no skill does not need LangGraph

        try:
            graphs.build(skill, catalog).compile()
        except UsageError as error:
            problems.append(str(error))
    return problems


def _start_local_tools(config: Config, catalog: Catalog) -> "Toolbox":
    """Only commands and stdio MCP servers. The site's systems are not contacted."""
    from sealift_agent.tools.toolbox import Toolbox

    local = {name: tool for name, tool in catalog.tools.items() if tool.program}
    with tempfile.TemporaryDirectory() as scratch:
        logging.disable()
        toolbox = Toolbox(local, config.model_copy(update={"state_dir": Path(scratch)}))
        asyncio.run(toolbox.probe())
    return toolbox
