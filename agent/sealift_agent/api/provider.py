"""JWTs from the site's identity provider, checked against its public keys on this host. It is never contacted."""

import functools
import json
import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import jwt
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from sealift_agent.config import Config
from sealift_agent.errors import Failure
from sealift_agent.users import User

log = logging.getLogger(__name__)

_ALGORITHMS = ["EdDSA", *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512))]
_LEEWAY = 60  # seconds that the two clocks may differ
_LONGEST = 16 << 10
_NAME = re.compile(r"[^\s:][^:]{0,127}")  # a colon marks those who act from a shell or a workflow engine
_PEM = re.compile(r"-----BEGIN (CERTIFICATE|PUBLIC KEY)-----.+?-----END \1-----", re.DOTALL)


class Vouched(NamedTuple):
    user: User
    issued: float
    expires: float


def vouch(token: str, config: Config) -> Vouched:
    claims = _claims(token, config)
    name, given = _claim(claims, config.jwt_user_claim), _claim(claims, config.jwt_roles_claim)
    if not (isinstance(name, str) and name.isprintable() and _NAME.fullmatch(name)):
        raise _refusal(f"its claim `{config.jwt_user_claim}` is not a name of up to 128 characters with no colon")
    theirs = [given, *given.split()] if isinstance(given, str) else given if isinstance(given, list) else []
    roles = {role for each in theirs if isinstance(each, str) for role in config.jwt_roles.get(each, ())}
    return Vouched(User(name, sorted(roles)), float(claims.get("iat", claims["exp"])), float(claims["exp"]))


def keys(path: Path) -> list[tuple[str | None, Any]]:
    """Each with its id. The file is read at each use, so that a site can rotate keys while the agent runs."""
    try:
        return _parsed(path.read_text("utf-8-sig"))
    except (OSError, ValueError, TypeError, KeyError, jwt.PyJWTError) as error:
        log.error("%s is neither a JWKS nor PEM public keys or certificates: %s", path, error)
        raise Failure("keys_unavailable", "the identity provider's keys cannot be read", retryable=True) from error


@functools.lru_cache(1)
def _parsed(text: str) -> list[tuple[str | None, Any]]:
    if blocks := [(found[1], found[0].encode()) for found in _PEM.finditer(text)]:
        return [
            (
                None,
                x509.load_pem_x509_certificate(pem).public_key() if kind == "CERTIFICATE" else load_pem_public_key(pem),
            )
            for kind, pem in blocks
        ]
    signing = [each for each in json.loads(text)["keys"] if each.get("use", "sig") == "sig" and each["kty"] != "oct"]
    return [(each.key_id, each.key) for each in jwt.PyJWKSet(signing).keys]


def _claims(token: str, config: Config) -> dict[str, Any]:
    assert config.jwt_keys_path
    try:
        wanted = jwt.get_unverified_header(token[:_LONGEST]).get("kid")
        for key in (key for name, key in keys(config.jwt_keys_path) if wanted is None or name in (None, wanted)):
            try:
                return jwt.decode(
                    token[:_LONGEST],
                    key,
                    _ALGORITHMS,
                    {"require": ["exp"]},
                    audience=config.jwt_audience,
                    issuer=config.jwt_issuer,
                    leeway=_LEEWAY,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):  # another key, or another kind of key
                continue
    except (jwt.PyJWTError, ValueError, OverflowError) as error:
        raise _refusal(str(error)[:200]) from error
    raise _refusal("none of the provider's keys signed it")


def _claim(claims: dict[str, Any], name: str) -> Any:
    """By its whole name, which may be a URL, or else by a path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    return functools.reduce(lambda at, key: at.get(key) if isinstance(at, dict) else None, name.split("."), claims)  # type: ignore[arg-type,return-value]


def _refusal(cause: str) -> Failure:
    return Failure("unauthorized", f"the token is not accepted: {cause}")
