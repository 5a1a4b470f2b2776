"""The keys of a tool that is an SQL statement."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    model_validator,
)

from sealift_agent.config import ConfigPath
from sealift_agent.schemas import Json
from sealift_agent.tools import databases
from sealift_agent.tools.spec.base import Tool
from sealift_agent.tools.statements import Statement

CALLER = "_user"  # the SQL parameter that holds the calling user's name


class SqlTool(Tool):
    sql: str
    database: Annotated[str, AfterValidator(databases.validate_url)] | None = None
    sqlite: ConfigPath | None = None
    password_file: ConfigPath | None = None
    ca_file: ConfigPath | None = None
    max_rows: int = Field(1000, ge=1)

    @model_validator(mode="after")
    def _require_one_database(self) -> Self:
        if bool(self.database) == bool(self.sqlite):
            raise ValueError("expected either `database` (an address such as postgresql://...) or `sqlite` (a file)")
        if self.ca_file and self.dialect in ("sqlite", "dameng"):
            raise ValueError("`ca_file` works only with PostgreSQL, MySQL, MariaDB and Oracle")
        return self

    @property
    def dialect(self) -> str:
        return databases.DIALECTS[self.database.partition(":")[0]] if self.database else "sqlite"

    @cached_property
    def statement(self) -> Statement:
        return Statement(self.sql, self.dialect)

    @property
    def list_field(self) -> str:
        return "rows"

    @property
    def result_shape(self) -> Json:
        fields = {"rows": {"type": "array"}, "row_count": {"type": "integer"}, "truncated": {"type": "boolean"}}
        return {"type": "object", "properties": fields}

    @property
    def address(self) -> str | None:
        return self.database

    @property
    def secret_files(self) -> list[Path]:
        return [self.password_file] if self.password_file else []
