"""The manifests of an agent on a real Kubernetes control plane: etcd, the API server and the controllers."""

import json
import secrets
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from agents import new_database, postgres, sql
from containers import LOGIN_VARIABLES, Pod, pull, push_base_image, registry
from sealift import conda
from sealift.cache import Cache
from support import free_port, make_certificate, run, sealift, wait_for, write

pytestmark = [pytest.mark.slow, pytest.mark.long_build]

AGENT = "/opt/sealift/app/current/env/bin/sealift-agent"
TOOLS = """
    - {name: save, description: Save., file: write, folder: "${state_dir}/notes"}
    - {name: snoop, description: Snoop., command: [cat, /opt/sealift/app/mounts/secret/database_password],
       read_only: true, output: text}
"""
WITH_TLS = "host: 0.0.0.0\nport: 8443\ntls_cert_path: cert.pem\ntls_key_path: key.pem\n"
# Each pod has a network of its own, so the database's port is brought into it as a Unix socket.
ON_POSTGRES = "database_url: postgresql://agent@/{name}?host=/tmp\ndatabase_password: {{file: password.txt}}\n"


class Cluster:
    def __init__(self, folder, running):
        cache, token = Cache(), secrets.token_hex()
        environment = conda.solve_once(cache, conda.for_staging("kubernetes-server", "kubernetes-client", "etcd"))
        self._programs = conda.install_tools(cache, environment, "Kubernetes") / "bin"
        self._folder, self._running = folder, running
        etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        certificate, key = make_certificate(folder), folder / "key.pem"
        run("openssl", "genrsa", "-out", signing := folder / "service-accounts.pem")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._config = f"--kubeconfig={write(folder / 'kubeconfig', json.dumps(config))}"
        urls = f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}"
        self._start("etcd", f"--data-dir={folder}/etcd-data", *urls)
        self._start(
            "kube-apiserver",
            *(f"--etcd-servers={etcd}", f"--secure-port={port}", "--bind-address=127.0.0.1"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--authorization-mode=RBAC"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}", "--service-account-issuer=test"),
            *(f"--service-account-key-file={signing}", f"--service-account-signing-key-file={signing}"),
            f"--token-auth-file={write(folder / 'tokens', f'{token},test,test,system:masters')}",
            "--service-cluster-ip-range=10.0.0.0/24",
        )
        wait_for(lambda: self.kubectl("get", "--raw=/readyz", code=None).returncode == 0, 180)
        self._start("kube-controller-manager", self._config, "--secure-port=0", "--leader-elect=false")
        wait_for(lambda: self.list("serviceaccounts"))
        self.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")

    def kubectl(self, *words, **how):
        return run(self._programs / "kubectl", self._config, f"--cache-dir={self._folder}/cache", *words, **how)

    def get(self, kind, name):
        return self.kubectl("get", kind, name, "-o", "json").json

    def list(self, kind):
        return {each["metadata"]["name"]: each for each in self.kubectl("get", kind, "-o", "json").json["items"]}

    def _start(self, program, *options):
        log = self._running.enter_context((self._folder / f"{program}.log").open("wb"))
        process = subprocess.Popen([self._programs / program, *options], stdout=log, stderr=log)
        self._running.enter_context(process)
        self._running.callback(process.kill)


def test_an_agent_goes_from_one_pod_to_replicas_on_postgresql(project, tmp_path):
    write(project.folder / "config.yaml", "")
    write(project.folder / "tools.yaml", TOOLS)
    steps = {"note": "{tool: save, params: {path: note.txt, content: hello}}", "snoop": "{tool: snoop}"}
    for name, step in steps.items():
        write(project.folder / f"skills/{name}/skill.yaml", f"name: {name}\ndescription: x\nsteps: [{step}]")
    project.describe("target: {base: centos7}\nagent: true", start="[]")
    project.build("--no-rehearsal")
    certificate = make_certificate(site := tmp_path / "site")
    write(site / "password.txt", "secret\n")

    with ExitStack() as running:
        address = running.enter_context(registry(tmp_path / "registry"))
        base, database = push_base_image(tmp_path / "base", address), new_database(running.enter_context(postgres()))
        cluster = Cluster(tmp_path / "cluster", running)

        def push(values, *options, code=0):
            image = f"{address}/apps/desk", "--base", base, "--trust", project.key.public, "--json"
            output = "--kubernetes", site / "desk.yaml", "--values", write(site / "site.yaml", values)
            pushed = sealift("push", project.bundle, *image, *output, *options, env=LOGIN_VARIABLES, code=code)
            if code == 0:
                applied = cluster.kubectl("apply", *(f"--filename={path}" for path in pushed.json["manifests"]))
                assert not applied.stderr  # the API server has no warning
            return pushed

        assert "need TLS" in push("host: 0.0.0.0", code=2).stderr
        assert "needs an agent on PostgreSQL" in push(WITH_TLS, "--replicas", "2", code=2).stderr
        assert "no Service" in push("").stderr and "desk" not in cluster.list("services")
        assert len(wait_for(lambda: cluster.list("pods"))) == 1

        values = WITH_TLS + ON_POSTGRES.format(name=urlsplit(database).path[1:])
        image = pull(push(values, "--replicas", "2").json["image"], tmp_path / "pulled")
        wait_for(lambda: list(cluster.list("pods")) == ["desk-0", "desk-1"])
        assert cluster.get("service", "desk")["spec"]["ports"][0]["targetPort"] == 8443
        assert {"state-desk-0", "state-desk-1", "records-desk-0", "records-desk-1"} < cluster.list("pvc").keys()

        pods = []
        for name, created in cluster.list("pods").items():
            pods.append(pod := Pod(created["spec"], image, tmp_path / "volumes", cluster.get, name))
            ends = "UNIX-LISTEN:.s.PGSQL.5432,fork,mode=777", f"TCP:127.0.0.1:{urlsplit(database).port}"
            relay = running.enter_context(subprocess.Popen(["socat", *ends], cwd=pod.folders["tmp"]))
            running.callback(relay.terminate)
            running.enter_context(pod)
        wait_for(lambda: all(pod.is_ready() for pod in pods), 180)
        assert sql(database, "SELECT count(*) FROM sealift.instances") == [(2,)]

        config = "--config", "/opt/sealift/app/current/config.yaml"
        ann, boss = (
            pods[0].execute(AGENT, "user", "add", name, "--role", role, *config).stdout.strip()
            for name, role in (("ann", "user"), ("boss", "approver"))
        )

        def ask(pod, token, route, body=None):
            curl = "curl", "-sS", "--noproxy", "*", "--cacert", certificate, "-H", f"Authorization: Bearer {token}"
            data = ("--json", json.dumps(body)) if body else ()
            return pod.on_its_network(*curl, *data, f"https://127.0.0.1:8443{route}").json

        asked = ask(pods[1], ann, "/execute", {"skill_name": "note"})
        ask(pods[0], boss, f"/approvals/{asked['approval_id']}/decision", {"decision": "approve"})
        wait_for(lambda: ask(pods[0], ann, f"/tasks/{asked['task_id']}")["status"] == "success")
        assert len(list(tmp_path.glob("volumes/state-desk-?/notes/note.txt"))) == 1
        assert "Permission denied" in ask(pods[0], ann, "/execute", {"skill_name": "snoop"})["message"]
        for pod in pods:
            pod.execute(AGENT, "audit", "verify", *config)

        before = cluster.get("statefulset", "desk")["status"]["updateRevision"]
        push(f"{values}log_level: debug", "--replicas", "2")
        wait_for(lambda: cluster.get("statefulset", "desk")["status"]["updateRevision"] != before)
