"""Find certificates among the files that a site's settings name, and say when they expire."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from sealift_runtime import disk
from sealift_runtime.findings import FAILED, NOT_RUN, OK, WARNING, Finding
from sealift_runtime.messages import tr

_SOON = timedelta(days=30)
_MAX_FILE = 1 << 20
_RENEW = tr("Replace the file with a renewed certificate, or correct this host's clock.")


def check(paths: Mapping[str, Path]) -> Iterator[Finding]:
    found = False
    for key, path in paths.items():
        content = disk.read_untrusted(path.resolve(), _MAX_FILE)
        if b"-----BEGIN CERTIFICATE-----" in content:
            found = True
            yield _check(key, content)
    if not found:
        yield Finding(tr("certificates"), NOT_RUN, tr("no setting names a certificate file that can be read"))


def _check(key: str, content: bytes) -> Finding:
    subject, now = tr("certificates"), datetime.now(UTC)
    try:
        certificates = x509.load_pem_x509_certificates(content)
        # The library parses these fields only now.
        is_ca_bundle = all(each.issuer == each.subject for each in certificates)
        starts = certificates[0].not_valid_before_utc  # a server's own certificate comes first
        ends = [each.not_valid_after_utc for each in certificates]
    except (ValueError, TypeError, LookupError, x509.InvalidVersion):
        return Finding(subject, FAILED, tr("{key} is not a valid PEM certificate", key=key), tr("Copy the file again."))
    expires = max(ends) if is_ca_bundle else min(ends)
    if now < starts:
        return Finding(
            subject,
            FAILED,
            tr("{key} is not valid until {date}", key=key, date=f"{starts:%Y-%m-%d}"),
            _RENEW,
        )
    if expires < now:
        return Finding(
            subject, FAILED, tr("{key} expired on {expires}", key=key, expires=f"{expires:%Y-%m-%d}"), _RENEW
        )
    if expires < now + _SOON:
        return Finding(
            subject,
            WARNING,
            tr(
                "{key} expires on {expires}, in {days} days",
                key=key,
                expires=f"{expires:%Y-%m-%d}",
                days=(expires - now).days,
            ),
            _RENEW,
        )
    return Finding(subject, OK, tr("{key} expires on {expires}", key=key, expires=f"{expires:%Y-%m-%d}"))
