-- The agent's state, in the SQL that SQLite and PostgreSQL share. Tables and columns are only ever added, so that the
-- release before an upgrade still runs after a rollback. Times are seconds since 1970, and lists and objects are JSON.

CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, roles TEXT NOT NULL, token_sha256 TEXT NOT NULL UNIQUE);
-- Users of the site's identity provider, with the roles of their newest token.
CREATE TABLE IF NOT EXISTS identities (name TEXT PRIMARY KEY, roles TEXT NOT NULL, issued DOUBLE PRECISION NOT NULL);
CREATE TABLE IF NOT EXISTS logins (
    cookie_sha256 TEXT PRIMARY KEY, name TEXT NOT NULL, roles TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL);

-- A task has its request until it ends.
CREATE TABLE IF NOT EXISTS tasks (
    id TEXT PRIMARY KEY, owner TEXT NOT NULL, accepted DOUBLE PRECISION NOT NULL, status TEXT NOT NULL,
    retry_key TEXT, place INTEGER NOT NULL, digest TEXT, starts INTEGER NOT NULL DEFAULT 0, catalog TEXT,
    interrupted INTEGER NOT NULL DEFAULT 0, request TEXT, answer TEXT, UNIQUE (owner, retry_key, place));
ALTER TABLE tasks ADD COLUMN holder TEXT;
ALTER TABLE tasks ADD COLUMN stops INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN bookmark TEXT;
ALTER TABLE tasks ADD COLUMN title TEXT;
ALTER TABLE tasks ADD COLUMN session TEXT;
CREATE INDEX IF NOT EXISTS unfinished ON tasks (accepted, place) WHERE status IN ('queued', 'running');
CREATE INDEX IF NOT EXISTS running ON tasks (holder) WHERE status = 'running';
CREATE INDEX IF NOT EXISTS tasks_by_owner ON tasks (owner, accepted);
CREATE INDEX IF NOT EXISTS tasks_by_session ON tasks (owner, session, accepted) WHERE session IS NOT NULL;
CREATE TABLE IF NOT EXISTS journal (
    task_id TEXT, position TEXT, name TEXT NOT NULL, digest TEXT NOT NULL, writes INTEGER NOT NULL,
    started DOUBLE PRECISION NOT NULL, duration_ms DOUBLE PRECISION, result TEXT, PRIMARY KEY (task_id, position));
CREATE TABLE IF NOT EXISTS turns (
    task_id TEXT PRIMARY KEY, owner TEXT NOT NULL, session TEXT NOT NULL, number INTEGER NOT NULL,
    ended DOUBLE PRECISION NOT NULL, question TEXT NOT NULL, answer TEXT NOT NULL, used TEXT NOT NULL,
    summary TEXT, UNIQUE (owner, session, number));
-- Only with several hosts, none of which can read another's folder.
CREATE TABLE IF NOT EXISTS snapshots (task_id TEXT PRIMARY KEY, written DOUBLE PRECISION NOT NULL, content BYTEA);

CREATE TABLE IF NOT EXISTS approvals (
    id TEXT PRIMARY KEY, status TEXT NOT NULL, requester TEXT NOT NULL, task_id TEXT NOT NULL, asked TEXT,
    tool TEXT NOT NULL, tool_version TEXT NOT NULL, tool_digest TEXT NOT NULL, description TEXT NOT NULL,
    arguments TEXT NOT NULL, digest TEXT NOT NULL, created DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL,
    approver TEXT, comment TEXT, decided DOUBLE PRECISION, claimant TEXT, outcome TEXT,
    is_sent INTEGER NOT NULL DEFAULT 0, polled DOUBLE PRECISION NOT NULL DEFAULT 0);
CREATE INDEX IF NOT EXISTS approvals_by_status ON approvals (status, expires);
CREATE INDEX IF NOT EXISTS approvals_by_digest ON approvals (digest);
CREATE INDEX IF NOT EXISTS approvals_by_requester ON approvals (requester, created);
-- Which call of which task an approval is for. A task that has begun again has no positions yet.
CREATE TABLE IF NOT EXISTS waits (task_id TEXT, approval_id TEXT, position TEXT, PRIMARY KEY (task_id, approval_id));
CREATE INDEX IF NOT EXISTS waits_by_approval ON waits (approval_id);
CREATE TABLE IF NOT EXISTS unknowns (
    id TEXT PRIMARY KEY, task_id TEXT NOT NULL, requester TEXT NOT NULL, tool TEXT NOT NULL, arguments TEXT,
    cause TEXT NOT NULL, approval_id TEXT, created DOUBLE PRECISION NOT NULL,
    verdict TEXT, settler TEXT, comment TEXT, settled DOUBLE PRECISION);

CREATE TABLE IF NOT EXISTS breakers (tool TEXT PRIMARY KEY, open_until DOUBLE PRECISION NOT NULL);
CREATE TABLE IF NOT EXISTS tallies (
    tool TEXT, start DOUBLE PRECISION, calls INTEGER NOT NULL, errors INTEGER NOT NULL, PRIMARY KEY (tool, start));
CREATE TABLE IF NOT EXISTS buckets (system TEXT PRIMARY KEY, next_due DOUBLE PRECISION NOT NULL);
CREATE TABLE IF NOT EXISTS places (
    system TEXT, number BIGINT, ticket TEXT NOT NULL, holder TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (system, number));
CREATE TABLE IF NOT EXISTS escalations (name TEXT PRIMARY KEY, created DOUBLE PRECISION NOT NULL, notice TEXT NOT NULL);

-- One for each state folder, with the process that serves from it now.
CREATE TABLE IF NOT EXISTS instances (
    id TEXT PRIMARY KEY, process TEXT, seen DOUBLE PRECISION NOT NULL, address TEXT NOT NULL, release TEXT NOT NULL,
    troubles TEXT, copied TEXT, chain TEXT);
-- A copy of each instance's audit log, for searching. The files are the record.
CREATE TABLE IF NOT EXISTS audit_lines (
    instance TEXT, seq BIGINT, time TEXT NOT NULL, trace_id TEXT, who TEXT, step_name TEXT NOT NULL, status TEXT,
    line TEXT NOT NULL, PRIMARY KEY (instance, seq));
CREATE INDEX IF NOT EXISTS audit_by_trace ON audit_lines (trace_id);
CREATE INDEX IF NOT EXISTS audit_by_user ON audit_lines (who, time);
CREATE INDEX IF NOT EXISTS audit_by_time ON audit_lines (time)
