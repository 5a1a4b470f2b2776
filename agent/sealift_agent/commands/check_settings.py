"""`sealift-agent check-settings`. The runtime runs it for each install and each change of the site's values."""

import argparse
from pathlib import Path

from sealift_agent.commands.startup import Output, load_config
from sealift_agent.config import read_secret
from sealift_agent.errors import Failure, UsageError
from sealift_agent.skills.catalog import Catalog
from sealift_agent.tools import private


def check_settings(arguments: argparse.Namespace) -> Output:
    """Only the files that the site's values name. One that the signed config names may be put there later."""
    config = load_config(arguments)
    catalog, given = Catalog(config), config.site.overrides
    if config.tls_cert_path and config.tls_key_path and given.keys() & {"tls_cert_path", "tls_key_path"}:
        from sealift_agent.api.tls import ServerCertificate

        ServerCertificate(config.tls_cert_path, config.tls_key_path)
    if config.jwt_keys_path and "jwt_keys_path" in given:
        from sealift_agent.sign_in import jwt

        jwt.load_keys(config.jwt_keys_path)
    used = private.secret_files(config, catalog.tools.values())
    for name, path in config.site.secret_paths.items():
        try:
            if Path(path).resolve() in used:
                read_secret(Path(path))
        except Failure as failure:
            raise UsageError(f"{name}: {failure}") from failure
    return {}, "The settings are valid."
