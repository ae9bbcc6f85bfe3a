"""A bucket's settings: from `storage_options`, then the environment, then `~/.aws`."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from recordio.storage import credentials
from recordio.storage.credentials import Provider
from recordio.storage.options import CLIENT_OPTIONS, StorageOptions, is_true

PREFIXES = {"s3": "aws_", "s3a": "aws_", "gs": "google_", "az": "azure_", "abfs": "azure_", "abfss": "azure_"}

_OURS = ("cache_dir", "cache_bytes", "retry_config")
_MXNET_KEYS = ("access_key_id", "secret_access_key", "session_token")
# Each of these chooses who we are to S3.
_IDENTITIES = ("access_key_id", "secret_access_key", "web_identity_token_file")


class Settings(NamedTuple):
    """Plain values that a client is made from."""

    root: str
    config: dict[str, Any]
    client_options: dict[str, Any]
    environment: dict[str, str]  # obstore reads this itself. It is here to tell clients apart.


def resolve(root: str, options: StorageOptions) -> tuple[Settings, Provider | None]:
    prefix = PREFIXES[root.partition(":")[0]]
    config = {name: value for name, value in options.items() if name not in _OURS}
    given_client_options = config.pop("client_options", None) or {}
    provider = config.pop("credential_provider", None)
    config |= config.pop("config", None) or {}
    environment = {
        name.lower().removeprefix(prefix): os.environ[name]
        for name in os.environ
        if name.startswith(prefix.upper())
    }
    # Given any client options, obstore disregards those of the environment, so they are joined here.
    client_options: dict[str, Any] = {name: environment[name] for name in environment.keys() & CLIENT_OPTIONS}
    for name in list(config):
        if _plain(name, prefix) in CLIENT_OPTIONS:
            client_options[_plain(name, prefix)] = config.pop(name)
    client_options |= {_plain(name, prefix): value for name, value in given_client_options.items()}
    if prefix == "aws_":
        if not config and not provider:
            config = _mxnet_variables(*_MXNET_KEYS, "region", "endpoint")
        elif options.lost_secrets and "access_key_id" not in environment:
            config |= _mxnet_variables(*_MXNET_KEYS)
        provider = provider or _apply_profile(config, client_options, environment)
    named = {_plain(name, prefix) for name in config}
    providers_config = getattr(provider, "config", None) or {}
    config |= {name: value for name, value in providers_config.items() if _plain(name, prefix) not in named}
    endpoints = [value for name, value in (environment | config).items() if "endpoint" in name.lower()]
    if any(str(endpoint).startswith("http://") for endpoint in endpoints):
        client_options.setdefault("allow_http", True)
    return Settings(root, config, dict(sorted(client_options.items())), environment), provider


def _plain(name: str, prefix: str) -> str:
    return name.lower().removeprefix(prefix)


def _mxnet_variables(*names: str) -> dict[str, Any]:
    config = {name: value for name in names if (value := os.environ.get(f"S3_{name.upper()}"))}
    if "://" not in config.get("endpoint", "://"):
        config["endpoint"] = "https://" + config["endpoint"]
    return config


def _apply_profile(
    config: dict[str, Any], client_options: dict[str, Any], environment: Mapping[str, str]
) -> Provider | None:
    """Fill in what a profile says and nothing else does. As in AWS's tools, AWS_PROFILE yields to keys."""
    name = config.pop("profile", None)
    given = {_plain(option, "aws_"): value for option, value in config.items()}
    if not name and given.keys() & _IDENTITIES:
        return None
    known = {**environment, **given}
    has_keys = (given if name else known).keys() & _IDENTITIES or is_true(known.get("skip_signature"))
    profile = credentials.aws_profile(name, with_keys=not has_keys)
    if profile.region and not known.keys() & {"region", "default_region"}:
        config["region"] = profile.region
    if profile.endpoint and not known.keys() & {"endpoint", "endpoint_url", "endpoint_url_s3"}:
        config["endpoint"] = profile.endpoint
    if profile.root_certificate:
        client_options.setdefault("root_certificate", profile.root_certificate)
    return profile.provider
