"""The running agent: its queue, workers and periodic jobs, and the order in which they start and stop."""

import gc
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from sealift_agent import libraries, supervisor
from sealift_agent.agent import Agent
from sealift_agent.audit.index import AuditIndex
from sealift_agent.audit.syslog import SyslogForwarder
from sealift_agent.background.approval_workflow import ApprovalWorkflow
from sealift_agent.background.notices.sender import NoticeSender
from sealift_agent.background.reporting import StatusReporter
from sealift_agent.background.retention import Retention
from sealift_agent.background.schedules import Scheduler
from sealift_agent.errors import AgentError, Failure
from sealift_agent.loop import PeriodicJob
from sealift_agent.site_values import is_rehearsal
from sealift_agent.tasks.instance import Instance
from sealift_agent.tasks.queue import TaskQueue
from sealift_agent.tasks.resuming import RunFactory
from sealift_agent.tasks.waiters import Waiters
from sealift_agent.tasks.workers import Workers

if TYPE_CHECKING:
    from sealift_agent.tasks.dbos_engine import DbosEngine

GRACE_SECONDS = 10  # for running tasks, after a stop is requested


class Service:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._state, self._store = agent, agent.state, agent.state.store
        state, store, config = agent.state, agent.state.store, agent.config
        self._waiters = Waiters(store)
        self.queue = TaskQueue(config, store, state.outbox, state.records, agent.runner, self._waiters)
        runs = RunFactory(config, agent.catalog, store, state.accounts, state.audit, agent.loop, agent.sign_in)
        self._workers = Workers(
            store, state.outbox, runs, agent.runner, agent.skills, self._waiters, self.queue.streams
        )
        self._instance = Instance(config.current, store, state.instance_id)
        self.audit_index = AuditIndex(state.audit.folder, store, state.instance_id)
        self.approval_workflow = ApprovalWorkflow(config, store, agent.approvals, agent.loop)

        self._heartbeat = PeriodicJob("heartbeat", self._beat, config.current.heartbeat_interval)
        self._last_beat = time.monotonic()
        self._engine: DbosEngine | None = None
        self._starter = threading.Thread(target=self._start, name="start", daemon=True)
        self._start_error: Exception | None = None
        self.has_started, self._stopping = False, threading.Event()
        self.is_taking_work = False

    @property
    def fatal_error(self) -> Exception | None:
        """Why the server must stop, if it must."""
        failures = (engine.failure for engine in self._agent.model.engines)
        return self._start_error or self._instance.error or next(filter(None, failures), None)

    @property
    def is_ready(self) -> bool:
        """The site's own model servers do not count, because restarting the agent would not bring them back."""
        model, interval = self._agent.model, self._heartbeat.interval
        is_beating = time.monotonic() - self._last_beat < 3 * interval + 30
        return self.has_started and is_beating and model.is_ready

    def start(self) -> None:
        """Returns at once, so that /health can answer while the release is on trial."""
        self._starter.start()

    def stop(self) -> None:
        self._stopping.set()
        self._starter.join()
        self._workers.drain(GRACE_SECONDS)

    def close(self) -> None:
        """After `stop`, once no request is being answered any more."""
        self._agent.loop.cancel_all()
        if self.is_taking_work:
            self._state.audit.try_record("agent:stop", "success")
            with suppress(Failure):
                self._state.records.note("stop")
                self._state.outbox.delete_written()
                self.audit_index.catch_up()
                self._instance.leave()

    def stop_engine(self) -> None:
        self._workers.close()
        if self._engine:
            self._engine.stop()

    def _shared_jobs(self) -> list[PeriodicJob]:
        """DBOS runs each of these on one host at a time."""
        config, state = self._agent.config.current, self._state
        jobs = [PeriodicJob("expire approvals", self._agent.approvals.expire_overdue, 2)]
        if config.oidc_issuer or config.jwt_keys_path:
            jobs.append(PeriodicJob("continue tasks after a sign-in", self._agent.user_tokens.wake_tasks, 1))
        if config.schedules:
            scheduler = Scheduler(config.schedules, self._store, state.accounts, self.queue)
            jobs.append(PeriodicJob("submit scheduled skills", scheduler.submit_due, 1))
        if config.has_notices:
            agent = self._agent
            sender = NoticeSender(config, self._store, state.accounts, agent.approvers, state.audit, agent.loop)
            jobs.append(PeriodicJob("send notices", sender.run, 1))
        if config.approval_workflow_url:
            jobs.append(PeriodicJob("poll the workflow engine", self.approval_workflow.poll, 1))
        return jobs

    def _host_jobs(self) -> list[PeriodicJob]:
        """These concern this host's own process and files, so every host runs them, each in a thread."""
        agent, state, config = self._agent, self._state, self._agent.config.current
        reporter = StatusReporter(
            config, self._store, state.instance_id, agent.toolbox, agent.breakers.values(), self.audit_index
        )
        jobs = [
            PeriodicJob("renew this instance", self._renew_instance, config.takeover_after / 5),
            PeriodicJob("end cancelled tasks", self._workers.end_cancelled_tasks, 0.25),
            PeriodicJob("exchange the progress of tasks", self.queue.streams.exchange, 0.1),
            PeriodicJob("write the audit outbox", state.outbox.sweep, 1),
            PeriodicJob("report status", reporter.report, 1),
            PeriodicJob("expire the tool cache", agent.cache.expire, 1),
            PeriodicJob(
                "apply retention", Retention(agent.config, self._store, state.audit, state.records).apply, 3600
            ),
        ]
        if agent.library:
            jobs += agent.library.jobs()
        if config.audit_syslog:
            forwarder = SyslogForwarder(config.audit_syslog, state.audit.folder, config.state_dir / "audit.syslog")
            jobs.append(PeriodicJob("send the audit log to syslog", forwarder.catch_up, 1))
        if self._store.is_shared:
            jobs.append(PeriodicJob("poll for answers", self._waiters.poll_other_hosts, 0.05))
        return jobs

    def _start(self) -> None:
        try:
            from sealift_agent.tasks.dbos_engine import DbosEngine  # imported while the server begins to listen

            agent = self._agent
            engine = DbosEngine(agent.config.current, self._store, agent.loop, self._workers.work, self._shared_jobs())
            if is_rehearsal():
                libraries.import_all()
            if is_rehearsal() or supervisor.is_on_trial():  # a healthy answer then approves the release
                agent.skills.compile_all()
            if supervisor.is_on_trial():
                engine.self_test()
                self._report_started()
                while supervisor.is_on_trial():
                    if self._stopping.wait(0.02):
                        return
            self._take_work(engine)
            self._report_started()
            agent.skills.compile_all()
            agent.classifiers.start_training()
            gc.freeze()  # the libraries' objects are here to stay, and need not be searched during each request
            gc.set_threshold(50_000)  # with less, a large body is searched again and again while it is parsed
        except Exception as error:
            is_explained = isinstance(error, AgentError | Failure | OSError)
            self._start_error = error if is_explained else AgentError(f"Cannot start: {getattr(error, 'orig', error)}")

    def _take_work(self, engine: "DbosEngine") -> None:
        """Nothing before this changes a task, a user or the audit log."""
        state = self._state
        state.audit.move_to_records()
        state.records.check()
        state.records.note("start")
        with suppress(Failure):
            state.outbox.sweep(is_first=True)
        state.audit.try_record("agent:start", "success")
        self._instance.join()
        for job in self._host_jobs():
            job.start_thread()
        engine.start()
        self._store.subscribe_to_queued_tasks(engine.enqueue)
        self._engine, self.is_taking_work = engine, True

    def _report_started(self) -> None:
        if self.has_started:
            self._heartbeat.wake()
        else:
            self.has_started = True
            self._heartbeat.start_thread()

    def _renew_instance(self) -> None:
        if self._instance.renew():
            self._heartbeat.wake()  # which takes over the dead process's tasks

    def _beat(self) -> None:
        """A heartbeat proves that the state, the queue and the event loop all still answer."""
        agent = self._agent
        if self._engine:
            self._reconcile(self._engine)
        agent.loop.start(agent.health.start_checks()).result()
        agent.loop.start(agent.model.probe()).result()
        self._last_beat = time.monotonic()
        if agent.model.is_ready:
            supervisor.send_heartbeat(agent.config.current.state_dir)
        elif not self._stopping.wait(0.2):
            self._heartbeat.wake()

    def _reconcile(self, engine: "DbosEngine") -> None:
        workers = self._workers
        try:
            self._state.records.check()
            workers.requeue_orphans()
            engine.reconcile(workers.running_task_ids)
        except Exception:
            self._waiters.release_all(except_for=workers.running_task_ids)  # no worker will get their tasks soon
            raise
