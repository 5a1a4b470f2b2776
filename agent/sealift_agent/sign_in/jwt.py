"""Verify a JWT with the identity provider's public keys, and read the user's name and roles from its claims."""

import functools
import json
import logging
import re
from pathlib import Path
from typing import Any

import jwt
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from sealift_agent.accounts import ProviderClaims
from sealift_agent.config import Config
from sealift_agent.errors import Failure
from sealift_agent.users import is_usable_name

log = logging.getLogger(__name__)

Keys = list[tuple[str | None, Any]]  # each with its key id

LEEWAY = 60  # seconds by which the two clocks may differ
_ALGORITHMS = ["EdDSA", *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512))]
_MAX_TOKEN_LENGTH = 16 << 10
_PEM = re.compile(r"-----BEGIN (CERTIFICATE|PUBLIC KEY)-----.+?-----END \1-----", re.DOTALL)


class UnknownKeyError(Failure):
    def __init__(self) -> None:
        super().__init__("unauthorized", "The token is not signed with any key of the identity provider.")


def verify_token(token: str, config: Config) -> ProviderClaims:
    """With the keys in `jwt_keys_path`, so that the provider is never contacted."""
    assert config.jwt_keys_path and config.jwt_issuer
    return describe_user(decode(token, load_keys(config.jwt_keys_path), config.jwt_issuer, config.jwt_audience), config)


def describe_user(claims: dict[str, Any], config: Config) -> ProviderClaims:
    name, email = claim(claims, config.jwt_user_claim), claims.get("email")
    if not (isinstance(name, str) and is_usable_name(name)):
        raise invalid(f"its claim `{config.jwt_user_claim}` is missing, too long, or a name that the agent reserves")
    provider_roles = _role_names(claim(claims, config.jwt_roles_claim))
    return ProviderClaims(
        name=name,
        roles=sorted({role for each in provider_roles for role in config.jwt_roles.get(each, ())}),
        subject=claims.get("sub"),
        issued=float(claims.get("iat", claims["exp"])),
        expires=float(claims["exp"]),
        email=email if isinstance(email, str) else None,
    )


def load_keys(path: Path) -> Keys:
    """The file is read at each use, so that a site can rotate keys while the agent runs."""
    try:
        return parse_keys(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        log.error("Cannot read %s as a JWKS, or as PEM public keys or certificates: %s", path, error)
        message = "Cannot read the identity provider's keys. The operator must check the file at jwt_keys_path."
        raise Failure("keys_unavailable", message, retryable=True) from error


@functools.lru_cache(1)
def parse_keys(text: str) -> Keys:
    """From a JWKS or PEM. Raises ValueError."""
    if blocks := list(_PEM.finditer(text)):
        return [(None, _pem_key(block[1], block[0].encode())) for block in blocks]
    try:
        signing = [key for key in json.loads(text)["keys"] if key.get("use", "sig") == "sig" and key["kty"] != "oct"]
        return [(each.key_id, each.key) for each in jwt.PyJWKSet(signing).keys]
    except (TypeError, KeyError, AttributeError, RecursionError, jwt.PyJWTError) as error:
        raise ValueError(str(error)) from error


def decode(token: str, keys: Keys, issuer: str, audience: str | None) -> dict[str, Any]:
    """With no `audience`, a token for any audience is valid."""
    token = token[:_MAX_TOKEN_LENGTH]
    options: Any = {"require": ["exp"], "verify_aud": audience is not None}
    try:
        wanted = jwt.get_unverified_header(token).get("kid")
        for key in (key for key_id, key in keys if wanted is None or key_id in (None, wanted)):
            try:
                return jwt.decode(token, key, _ALGORITHMS, options, audience=audience, issuer=issuer, leeway=LEEWAY)
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):  # another key, or another kind of key
                continue
    except (jwt.PyJWTError, ValueError, OverflowError) as error:
        raise invalid(str(error)[:200]) from error
    raise UnknownKeyError


def claim(claims: dict[str, Any], name: str) -> Any:
    """By its whole name, which may be a URL, or else by a path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def invalid(cause: str) -> Failure:
    return Failure("unauthorized", f"The token is not valid: {cause}.")


def _pem_key(kind: str, pem: bytes) -> Any:
    return x509.load_pem_x509_certificate(pem).public_key() if kind == "CERTIFICATE" else load_pem_public_key(pem)


def _role_names(given: Any) -> list[str]:
    """A provider gives a list, one name, or names with spaces between them."""
    if isinstance(given, str):
        return [given, *given.split()]
    return [each for each in given if isinstance(each, str)] if isinstance(given, list) else []
