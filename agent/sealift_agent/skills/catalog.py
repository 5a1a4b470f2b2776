"""Read and validate all tools and skills of a config. All problems are reported together."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from sealift_agent import values
from sealift_agent.classify.spec import Classifier
from sealift_agent.config import Config
from sealift_agent.documents import Diagnostic, Document, Location, Section
from sealift_agent.errors import UsageError, nearest
from sealift_agent.site_values import ORIGIN
from sealift_agent.skills import check as skill_check
from sealift_agent.skills.classifiers import read_classifiers
from sealift_agent.skills.spec import STEPS, PythonSkill, Skill, SkillStep, Step, ToolStep, YamlSkill
from sealift_agent.tools import check as tool_check
from sealift_agent.tools import site_keys
from sealift_agent.tools.spec import KINDS, Tool, implied_tools

Kind = TypeVar("Kind", bound=Section)


class Catalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.tools: dict[str, Tool] = {}
        self.skills: dict[str, Skill] = {}
        self.classifiers: dict[str, Classifier] = {}
        self._problems: list[Diagnostic | str] = []
        self._invalid_tools: set[Any] = set()  # names of tools with problems of their own
        self._documents: dict[str, Document] = {}
        for key, read in (("tools_config_path", self._read_tools), ("skills_dir", self._read_skills)):
            if (path := getattr(config, key)).exists():
                self._collect_problems(read, path)
            elif key in config.model_fields_set:
                self._problems.append(f"{key}: {path} does not exist")
        self._add_implied_tools()
        if self.tools or not self._problems:  # otherwise every skill would report its tools as missing
            self._problems += self._skill_problems()
        self._problems = self._problems or [*self._parallel_write_problems(), *self._schedule_problems()]
        for key in ("invoke_skill", "chat_skill"):
            if not self._problems and (name := getattr(config, key)) and name not in self.skills:
                self._problems.append(f"{key}: there is no such skill; {nearest(name, self.skills)}")
        if self._problems:
            raise UsageError("The tools and skills have problems:", map(str, self._problems))

    @property
    def digest(self) -> str:
        """It changes when any skill changes, and so a running task might take another path."""
        sources = [
            skill.source.read_text(errors="replace") for skill in self.skills.values() if isinstance(skill, PythonSkill)
        ]
        return values.digest([[document.content for document in self._documents.values()], sources])

    def digest_of(self, name: str) -> str | None:
        if (skill := self.skills.get(name)) is None:
            return None
        source = skill.source.read_text(errors="replace") if isinstance(skill, PythonSkill) else None
        return values.digest([self._documents[name].content, source])

    def is_read_only(self, step: Step) -> bool:
        if isinstance(step, SkillStep):
            skill = self.skills[step.skill]
            if isinstance(skill, PythonSkill):
                return all(self.tools[name].read_only for name in skill.tools)
            return isinstance(skill, YamlSkill) and all(map(self.is_read_only, skill.steps))
        return not isinstance(step, ToolStep) or self.tools[step.tool].read_only

    def _parallel_write_problems(self) -> Iterator[Diagnostic]:
        message = "this step can write, so its items must run one after another. Remove `at_once`."
        for name, skill in self.skills.items():
            for index, step in enumerate(getattr(skill, "steps", ())):
                if step.at_once > 1 and not self.is_read_only(step):
                    yield from self._documents[name].diagnose([(("steps", index, "at_once"), message)])

    def _collect_problems(self, read: Any, *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except UsageError as error:
            self._problems += error.problems or [error.message]
            return None

    def _parse_by_kind(self, kinds: dict[str, type[Kind]], document: Document, at: Location, content: Any) -> Kind:
        if not isinstance(content, dict) or len(kind_keys := [key for key in kinds if key in content]) != 1:
            raise document.error([(at, f"expected exactly one of the keys {', '.join(kinds)}")])
        return document.validate(kinds[kind_keys[0]], content, at, self._config.path_context)

    def _parse_tool(self, document: Document, index: int, content: Any) -> Tool:
        if isinstance(content, dict):
            if problems := list(site_keys.problems(content, self._config.site)):
                raise document.error(problems, (index,))
            content, replaced = site_keys.with_site_values(content, self._config.site)
            document.set_origin([(index, *at) for at in replaced], f"{ORIGIN} for the tool {content.get('name')}")
        return self._parse_by_kind(KINDS, document, (index,), content)

    def _read_tools(self, path: Path) -> None:
        document, places = Document.load(path.resolve()), {}
        if not isinstance(document.content or [], list):
            raise document.error([((), "expected a list of tools, each starting with `- name:`")])
        for index, content in enumerate(document.content or []):
            if (tool := self._collect_problems(self._parse_tool, document, index, content)) is None:
                self._invalid_tools.add(str(content.get("name")) if isinstance(content, dict) else None)
            elif tool.name in self.tools:
                self._problems += document.diagnose([((index, "name"), f"another tool is already named {tool.name}")])
            else:
                self.tools[tool.name], places[tool.name] = tool, (index,)
        for name, tool in list(self.tools.items()):
            self._problems += document.diagnose(tool_check.problems(tool, self.tools, self._config), places[name])
            if tool.arguments_schema.problems or tool.result_schema.problems:
                self._invalid_tools.add(self.tools.pop(name).name)

    def _add_implied_tools(self) -> None:
        for name, tool in implied_tools(self._config, self.tools).items():
            if self.tools.setdefault(name, tool) is not tool:
                self._problems.append(f"collections: another tool is named {name}, so add a tool with `knowledge`")

    def _read_skills(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UsageError(f"skills_dir: {folder} is not a folder")
        for path in sorted(folder.iterdir()):
            if path.is_dir() and not path.name.startswith((".", "_")):
                self._collect_problems(self._read_skill, path)
            elif path.suffix in (".yaml", ".yml") and not path.name.startswith("."):
                self._problems.append(
                    f"{path.resolve()}:1: each skill needs its own folder. Move this file to {path.stem}/skill.yaml."
                )

    def _read_skill(self, folder: Path) -> None:
        is_yaml = (folder / "skill.yaml").exists()
        if not (is_yaml or (folder / "SKILL.md").exists()):
            raise UsageError(f"{folder}: a skill's folder must have skill.yaml, or SKILL.md and graph.py")
        document = Document.load(
            (folder / ("skill.yaml" if is_yaml else "SKILL.md")).resolve(), front_matter=not is_yaml
        )
        if not isinstance(content := document.content, dict):
            where = "" if is_yaml else " between --- lines"
            raise document.error([((), f"expected `name:` and `description:`{where}")])
        skill: Skill
        if is_yaml and isinstance(content.get("steps"), list):
            listed = enumerate(content["steps"])
            steps = [
                self._collect_problems(self._parse_by_kind, STEPS, document, ("steps", n), step) for n, step in listed
            ]
            if not all(steps):
                return
            content = content | {"steps": steps}
        if is_yaml:
            skill = document.validate(YamlSkill, content)
        else:
            skill = document.validate(PythonSkill, content | {"source": (folder / "graph.py").resolve()})
        skill.set_arguments_schema(skill_check.implied_input(skill, self.tools))
        problems = [(("input_schema", *at), message) for at, message in skill.arguments_schema.problems]
        if skill.name in self.skills:
            problems.append((("name",), f"another skill is already named {skill.name}"))
        if problems:
            raise document.error(problems)
        self.classifiers |= read_classifiers(skill, folder, document, self._config)
        self.skills[skill.name], self._documents[skill.name] = skill, document

    def _schedule_problems(self) -> Iterator[str]:
        for schedule in self._config.schedules:
            if (skill := self.skills.get(schedule.skill)) is None:
                yield f"schedules: there is no skill {schedule.skill}; {nearest(schedule.skill, self.skills)}"
            elif error_text := skill.arguments_schema.error_text(schedule.params):
                yield f"schedules: invalid params for {schedule.skill}: {error_text}"

    def _skill_problems(self) -> Iterator[Diagnostic | str]:
        for name, skill in self.skills.items():
            if isinstance(skill, YamlSkill):
                if not self._invalid_tools & {step.tool for step in skill.steps if isinstance(step, ToolStep)}:
                    yield from self._documents[name].diagnose(skill_check.yaml_problems(skill, self.tools, self.skills))
            elif isinstance(skill, PythonSkill):
                unknown = [tool for tool in skill.tools if tool not in self.tools and tool not in self._invalid_tools]
                problems = [(("tools",), f"there is no tool {tool}; {nearest(tool, self.tools)}") for tool in unknown]
                yield from self._documents[name].diagnose(problems)
                yield from skill_check.python_problems(skill, self.tools)
