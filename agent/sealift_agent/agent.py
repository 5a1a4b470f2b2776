"""Build the agent's parts from a config, and give each part what it needs."""

import functools

from sealift_agent import metrics, release
from sealift_agent.classify.classifiers import Classifiers
from sealift_agent.classify.corrections import Corrections
from sealift_agent.config import Config, LiveConfig
from sealift_agent.loop import EventLoop
from sealift_agent.model.client import Model
from sealift_agent.runner import TaskRunner
from sealift_agent.sign_in.service import SignIn
from sealift_agent.skills.catalog import Catalog
from sealift_agent.skills.runner import SkillRunner
from sealift_agent.state import State
from sealift_agent.tools import definition
from sealift_agent.tools.approvals import Approvals
from sealift_agent.tools.approvers import Approvers
from sealift_agent.tools.breaker import CircuitBreaker
from sealift_agent.tools.cache import Cache
from sealift_agent.tools.escalation import Escalations
from sealift_agent.tools.gateway import Gateway
from sealift_agent.tools.health import HealthMonitor
from sealift_agent.tools.limits import limiters_by_tool
from sealift_agent.tools.toolbox import Toolbox
from sealift_agent.tools.unknowns import UnknownOutcomes
from sealift_agent.tools.user_tokens import UserTokens
from sealift_agent.tools.writes import WriteTracker
from sealift_agent.uploads import Uploads


class Agent:
    """All that running a task needs. `service.Service` adds the queue and the background jobs."""

    def __init__(self, config: Config, *, preload_model: bool = False) -> None:
        self.config, self.catalog = LiveConfig(config), Catalog(config)
        self.loop, self.model = EventLoop(), Model(config)
        for engine in self.model.engines if preload_model else ():
            self.loop.start(engine.ready())
        self.state = State(config)
        store, outbox, records, tools = self.state.store, self.state.outbox, self.state.records, self.catalog.tools

        @functools.cache
        def digest_of_tool(name: str) -> str | None:
            return definition.digest(tools[name], config) if name in tools else None

        self.library = None
        if config.collections:
            from sealift_agent.knowledge.library import Library  # only such an agent's bundle has its libraries

            self.library = Library(config, self.state, self.model, self.loop, tools.values())
        self.toolbox = Toolbox(tools, config, self.library.searcher.search if self.library else None)
        self.cache, self.escalations = Cache(config), Escalations(config, store)
        self.breakers = {name: CircuitBreaker(tool, store) for name, tool in tools.items()}
        self.approvers = Approvers(tools)
        limiters = limiters_by_tool(tools.values(), store)
        self.health = HealthMonitor(self.toolbox, self.breakers, limiters, self.state.audit, config.heartbeat_interval)
        self.approvals = Approvals(store, outbox, records, self.escalations, self.approvers, digest_of_tool)
        self.unknowns = UnknownOutcomes(store, outbox, self.escalations, self.approvers)
        self.uploads = Uploads(self.config, store, outbox)
        writes = WriteTracker(store, outbox, records, self.approvals, self.unknowns)
        uses_tokens = any(tool.user_token_options for tool in tools.values())
        self.sign_in = SignIn(config, store, self.state.accounts, tools_use_tokens=uses_tokens)
        self.user_tokens = UserTokens(self.sign_in, self.state.accounts, self.approvals, store)
        gateway = Gateway(
            toolbox=self.toolbox,
            accounts=self.state.accounts,
            approvals=self.approvals,
            cache=self.cache,
            breakers=self.breakers,
            limiters=limiters,
            writes=writes,
            escalations=self.escalations,
            user_files=self.uploads,
            user_tokens=self.user_tokens,
        )
        self.classifiers = Classifiers(self.catalog.classifiers, self.model, store, self.loop, config.state_dir)
        self.corrections = Corrections(self.catalog.classifiers, store, outbox)
        self.skills = SkillRunner(self.catalog, store.checkpoints, gateway, self.model, self.classifiers)
        self.runner = TaskRunner(
            catalog=self.catalog,
            gateway=gateway,
            writes=writes,
            skills=self.skills,
            model=self.model,
            snapshots=self.state.snapshots,
        )
        running = release.describe(config.folder)
        metrics.RELEASE.info({key: running.get(key) or "" for key in ("name", "version", "id")})
        metrics.MODEL_UP.set_function(lambda: self.model.is_loaded)
