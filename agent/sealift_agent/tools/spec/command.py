"""The keys of a tool that is a program."""

from pathlib import Path
from typing import Literal

from sealift_agent.tools.spec.base import Command, ProcessOptions, Tool


class CommandTool(Tool, ProcessOptions):
    command: Command
    output: Literal["json", "text"] = "json"

    @property
    def argv(self) -> list[str]:
        return self.command

    @property
    def process(self) -> ProcessOptions:
        return self

    @property
    def secret_files(self) -> list[Path]:
        return list(self.secret_env.values())
