"""Manifests that run the image: one pod, its state on a volume, and the release's own health check as its probes."""

import re
from typing import Any
from urllib.parse import urlsplit

import yaml

from sealift.fleet.image import FOLDERS, PLATFORMS, ROOT, RUNTIME, USER
from sealift_runtime.bundle import Bundle
from sealift_runtime.format.operation import SLOW_DISK

_PERIOD = 10
_OWN_USE = 256 << 20  # the application's memory, beside its engine's


def manifests(bundle: Bundle, image: str, name: str) -> str:
    release, needs, health = bundle.release, bundle.release.host, bundle.release.operation.health
    name = re.sub(r"[^a-z0-9]+", "-", name).strip("-0123456789")[:50].rstrip("-") or "application"
    labels = {"app.kubernetes.io/name": name}

    def resource(api: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec}

    def probe(seconds: int) -> dict[str, Any]:
        ask = {"exec": {"command": [RUNTIME, "health", "--root", ROOT]}}
        return ask | {
            "periodSeconds": _PERIOD,
            "timeoutSeconds": _PERIOD + 5,
            "failureThreshold": -(-seconds // _PERIOD),
        }

    limits = {"memory": str(release.operation.memory_limit)} if release.operation.memory_limit else {}
    mounts = {folder.name: str(folder) for folder in FOLDERS.written} | {"tmp": "/tmp"}
    container = {
        "name": name,
        "image": image,
        "startupProbe": probe(health.timeout + 2 * sum(bundle.table.sizes) // SLOW_DISK),
        "readinessProbe": probe(_PERIOD),
        "livenessProbe": probe(health.stale),
        "resources": {
            "requests": {
                "memory": str(min(needs.memory * 11 // 10 + _OWN_USE, release.operation.memory_limit or 1 << 53))
            },
            "limits": limits | ({"nvidia.com/gpu": str(needs.gpu.cards or 1)} if needs.gpu else {}),
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": key, "mountPath": path} for key, path in mounts.items()],
    }
    pod = {
        "automountServiceAccountToken": False,
        "nodeSelector": {"kubernetes.io/arch": PLATFORMS[needs.arch]} if needs.arch else {},
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER,
            "fsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [
            {"name": FOLDERS.state.name, "persistentVolumeClaim": {"claimName": name}},
            *({"name": key, "emptyDir": {}} for key in mounts if key != FOLDERS.state.name),
        ],
    }
    one_writer = {"replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": labels}}
    documents = [
        resource(
            "v1",
            "PersistentVolumeClaim",
            {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}},
        ),
        resource("apps/v1", "Deployment", one_writer | {"template": {"metadata": {"labels": labels}, "spec": pod}}),
    ]
    if url := release.operation.health_url({}):
        documents.append(
            resource(
                "v1", "Service", {"selector": labels, "ports": [{"name": "http", "port": urlsplit(url).port or 80}]}
            )
        )
    return yaml.dump_all(documents, Dumper=_WithoutAliases, sort_keys=False)


class _WithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True
