"""What `sealift inspect` shows."""

import json
from typing import Any

from sealift.review.documents import SBOM_PATH
from sealift_runtime.bundle import Bundle
from sealift_runtime.console import Report, columns, size
from sealift_runtime.errors import MalformedError
from sealift_runtime.fit.host import CPU_FLAGS
from sealift_runtime.format.documents import Needs
from sealift_runtime.format.tar import Span


def summarize(bundle: Bundle) -> Report:
    try:
        return _summarize(bundle)
    except (
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:  # the runtime acts on none of this, so it checks none
        raise MalformedError(f"the bundle's description of its contents is not well formed: {error!r}") from error


def _summarize(bundle: Bundle) -> Report:
    release, checks = bundle.release, bundle.packing.checks
    files = [entry for entry in bundle.entries if entry.type == "file"]
    installed = sum(entry.size for entry in files)
    claimed = [signature.keyid for signature in bundle.envelope.signatures]
    data: dict[str, Any] = {
        "name": release.name,
        "version": release.version,
        "release_id": bundle.release_id,
        "signatures": claimed,
        "verified": bool(bundle.signers),
        "start": release.start,
        "env": release.env,
        "state_version": release.state_version,
        "host": release.host.to_json(),
        "config": release.config and release.config._asdict(),
        "files": len(files),
        "installed_bytes": installed,
        "bundle_bytes": bundle.length,
        **{key: release.contents.get(key) for key in ("target", "components", "held_back")},
        **{key: checks.get(key) for key in ("rehearsal", "vulnerabilities", "fit", "models")},
    }
    rows: dict[str, object] = {
        "name": f"{release.name} {release.version}",
        "release id": bundle.release_id,
        "signed by": ", ".join(bundle.signers) or f"{', '.join(claimed)} (not verified; pass --trust FILE)",
        "size": f"{size(bundle.length)}, installing {len(files)} files of {size(installed)}",
        "start": " ".join(release.start),
        **describe_findings(release.host, checks),
        "vulnerabilities": describe_check(data["vulnerabilities"]),
    }
    if release.config:
        rows["config"] = f"{release.config.path}, SHA-256 {release.config.sha256}, MD5 {release.config.md5}"
    if data["held_back"]:
        rows["held back"] = "; ".join(data["held_back"])
    parts: dict[str, object] = {
        f"  {part['kind']} {part['name']} {part['version']}": part["licence"] or "licence not stated"
        for part in data["components"] or []
    }
    return Report(columns(rows) + (f"\ncomponents\n{columns(parts)}" if parts else ""), data)


def sbom(bundle: Bundle) -> dict[str, Any]:
    parts: dict[int, bytes] = {}

    def keep(span: Span, chunk: memoryview) -> None:
        if span.entry.path == SBOM_PATH:
            parts[span.offset] = chunk.tobytes()

    bundle.unpack(keep)
    return dict(json.loads(b"".join(parts[offset] for offset in sorted(parts)) or "{}"))


def describe_findings(needs: Needs, checks: dict[str, Any]) -> dict[str, object]:
    fit = checks.get("fit") or {"status": "not recorded", "open": []}
    rows: dict[str, object] = {
        "host needs": _describe_needs(needs),
        "target": ". ".join([fit["status"], *fit["open"]]),
        "rehearsal": describe_check(checks.get("rehearsal")),
    }
    for name, model in (checks.get("models") or {}).items():
        facts = [
            model["quantization"] or "unquantized",
            model["quality"] and describe_quality(model["quality"]),
            {True: "takes tools", False: "takes no tools", None: None}[model["tools"]],
            model["publisher_signature"] == "verified" and "signed by its publisher",
        ]
        rows[f"model {name}"] = ", ".join(filter(None, facts))
    return rows


def describe_quality(figures: dict[str, Any]) -> str:
    if "kl_divergence" not in figures:
        return f"quality {figures['status']}"
    text = "KL divergence {kl_divergence:.4f}, perplexity {perplexity:.2f} against {base_perplexity:.2f}"
    text += ", accuracy {accuracy:.1%} against {base_accuracy:.1%}" * ("cases" in figures)
    return text.format(**figures)


def _describe_needs(needs: Needs) -> str:
    level = next((name for name, flags in CPU_FLAGS.items() if flags and flags == needs.cpu_flags), None)
    parts = [level or needs.arch, needs.glibc and f"glibc {needs.glibc}", *needs.libraries]
    parts.append(f"{size(needs.memory)} of memory" if needs.memory else None)
    if gpu := needs.gpu:
        parts.append(f"CUDA {gpu.cuda} (native {' '.join(gpu.native) or 'none'}; PTX {' '.join(gpu.ptx) or 'none'})")
        parts.append(f"{size(gpu.memory + gpu.memory_per_card * max(gpu.cards, 1))} of GPU memory")
    return ", ".join(filter(None, parts)) or "none"


def describe_check(record: dict[str, Any] | None) -> str:
    facts = dict(record or {"status": "not recorded"})
    status = facts.pop("status")
    details = (f"{key.replace('_', ' ')}: {len(v) if isinstance(v, list) else v}" for key, v in facts.items())
    return f"{status} ({', '.join(details)})" if facts else str(status)
