"""Pins where a call went and where its credentials came from, and finds them again for the undo."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError
from botocore.utils import JSONFileCache

from backout.compensations.aws.account import (
    Account,
    Keys,
    ServiceAddress,
    code_of,
    is_aws,
    isolated_session,
    proxies_for,
)
from backout.compensations.context import Context
from backout.model.change import Target
from backout.model.errors import TargetUnavailable
from backout.model.text import command_line, redact

_REJECTED = re.compile(
    "InvalidClientTokenId|ExpiredToken|SignatureDoesNotMatch|AuthFailure|InvalidAccessKeyId"
    "|UnrecognizedClient|InvalidToken|RequestExpired|InvalidSignature"
)
_NO_PROFILE = ("env", "explicit")
_MACHINE_ROLES = ("iam-role", "container-role")
_WORKERS_OWN = ("env", "boto-config", "ec2-credentials-file")
"""Providers that would read the worker's environment, not the caller's."""

_identities: dict[tuple[int, str | None], tuple[str, str]] = {}
"""The account of a key never changes, so recording asks STS once for each."""


def is_rejected(error: BaseException) -> bool:
    """Whether AWS does not accept the credentials at all."""
    return bool(_REJECTED.match(code_of(error)))


def config_files(env: Mapping[str, str], cwd: str = "/") -> dict[str, str]:
    """The absolute paths of the configuration that a caller with this environment reads."""
    home = env.get("HOME") or str(Path.home())

    def locate(variable: str, default: str) -> str:
        path = env.get(variable) or f"~/.aws/{default}"
        return str(Path(cwd, home + path[1:] if path.startswith("~/") else path))

    return {
        "config_file": locate("AWS_CONFIG_FILE", "config"),
        "credentials_file": locate("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
    }


def profile_of(env: Mapping[str, str]) -> str:
    return env.get("AWS_DEFAULT_PROFILE") or env.get("AWS_PROFILE") or "default"


def keys_of(env: Mapping[str, str]) -> Keys | None:
    access, secret = env.get("AWS_ACCESS_KEY_ID"), env.get("AWS_SECRET_ACCESS_KEY")
    return (access, secret, env.get("AWS_SESSION_TOKEN") or None) if access and secret else None


def place_of(call: Mapping[str, Any], env: Mapping[str, str]) -> ServiceAddress:
    """Where a captured call goes."""
    endpoint = call.get("endpoint")
    if endpoint and is_aws(endpoint) and not re.search("vpce|fips", endpoint):
        endpoint = None
    region = call.get("region") or "us-east-1"
    return ServiceAddress(
        service=call["service"],
        region="us-east-1" if region == "aws-global" else region,
        endpoint=endpoint,
        sts_endpoint=env.get("AWS_ENDPOINT_URL_STS"),
        verify=call.get("verify", True),
    )


def callers_account(call: Mapping[str, Any], context: Context) -> Account:
    """The account that a captured call goes to, reached with the caller's own keys."""
    access, secret, token = call["keys"]
    account = Account(place_of(call, context.env), (access, secret, token), context)
    known = (hash(account.keys), account.place.endpoint_of("sts"))
    if known not in _identities:
        _identities[known] = _identify(account)
    return _named(account, *_identities[known])


def pin(account: Account, call: Mapping[str, Any], cwd: str) -> Target:
    place, method = account.place, call.get("method") or "explicit"
    source = {
        "service": place.service,
        "endpoint": place.endpoint,
        "sts_endpoint": place.sts_endpoint,
        "verify": None if place.verify is True else place.verify or "no",
        "method": method,
    }
    if method not in _NO_PROFILE:
        files = config_files(account.context.env, cwd)
        profile = call.get("profile") or _profile_holding(account.keys[0], files)
        source |= {**files, "profile": profile or profile_of(account.context.env)}
    return Target(
        label=f"AWS account {account.id}, {place.region}"
        + (f" at {redact(place.endpoint)}" if place.endpoint else ""),
        identity={"account": account.id, "region": place.region},
        source={name: str(value) for name, value in source.items() if value},
    )


def sign_in(target: Target, context: Context) -> tuple[Account, str]:
    """The pinned account, and who the undo runs as there. It tries the pinned profile, then the
    credentials of the approver's environment."""
    source, wanted = target.source, target.identity["account"]
    verify = source.get("verify")
    place = ServiceAddress(
        source["service"],
        target.identity["region"],
        source.get("endpoint"),
        source.get("sts_endpoint"),
        verify != "no" and (verify or True),
    )
    problems, elsewhere = [], []
    for name, candidate in _candidates(source, context.env):
        try:
            keys = (
                candidate
                if isinstance(candidate, tuple)
                else profile_keys(candidate, place, context.env)[0]
            )
            account = Account(place, keys, context)
            found, caller = _identify(account)
        # botocore raises a plain RuntimeError for credentials that it knows have expired.
        except (BotoCoreError, ClientError, RuntimeError, OSError, TargetUnavailable) as error:
            problems.append(f"{name}: {redact(str(error), context.env)}")
            continue
        if found == wanted:
            return _named(account, found, caller), caller
        elsewhere.append(f"{name} leads to account {found}")
    details = "; ".join(elsewhere + problems)
    if elsewhere:
        message = f"wrong account: this change is in AWS account {wanted}, but {details}"
    else:
        message = f"missing credentials for {target.label} ({details})"
    raise TargetUnavailable(message, _login_command(source, wanted))


def account_of(target: Target, context: Context) -> Account:
    """`sign_in`, once for each plan or item."""
    name = f"aws:{target.model_dump_json()}"
    if name not in context.memo:
        context.memo[name] = sign_in(target, context)[0]
    account: Account = context.memo[name]
    return replace(account, context=context)


def profile_settings(source: Mapping[str, str]) -> dict[str, Any]:
    """The profile's settings, with the whole configuration under `_all`."""
    session = isolated_session(
        config_file=source["config_file"], credentials_file=source["credentials_file"]
    )
    whole = session.full_config
    return {**whole["profiles"].get(source.get("profile"), {}), "_all": whole}


def profile_keys(
    source: Mapping[str, str], place: ServiceAddress, env: Mapping[str, str]
) -> tuple[Keys, str]:
    """A profile's keys, and the name of the provider that gave them."""

    class Session(botocore.session.Session):  # type: ignore[misc]
        def create_client(self, service_name: str, *args: Any, **kwargs: Any) -> Any:
            # Assuming a role must not leave a pinned endpoint for AWS's own.
            endpoint = place.endpoint_of("sts") if service_name == "sts" else None
            proxies = Config(proxies=dict(proxies_for(endpoint, env)), connect_timeout=10)
            kwargs["config"] = (kwargs.get("config") or Config()).merge(proxies)
            kwargs |= {"endpoint_url": endpoint, "verify": place.verify}
            return super().create_client(service_name, *args, **kwargs)

    profile = source["profile"]
    session = isolated_session(
        Session,
        profile=None if profile == "default" else profile,
        config_file=source["config_file"],
        credentials_file=source["credentials_file"],
        region=place.region,
    )
    chain = session.get_component("credential_provider")
    for method in (*_WORKERS_OWN, *_MACHINE_ROLES):
        if method != source.get("method"):
            chain.remove(method)
    roles = chain.get_provider("assume-role")
    roles._prompter = _refuse_to_ask
    if "mfa_serial" in session.get_scoped_config():
        roles.cache = JSONFileCache(str(Path(env.get("HOME") or Path.home(), ".aws/cli/cache")))
    credentials = session.get_credentials()
    if credentials is None:
        raise TargetUnavailable("it has none")
    frozen = credentials.get_frozen_credentials()
    return (frozen.access_key, frozen.secret_key, frozen.token), credentials.method


def _candidates(
    source: Mapping[str, str], env: Mapping[str, str]
) -> Iterator[tuple[str, Keys | Mapping[str, str]]]:
    if "profile" in source:
        yield f"profile {source['profile']}", source
    approvers = {**config_files(env), "profile": profile_of(env)}
    if keys := keys_of(env):
        yield "the key in the environment", keys
    elif not approvers.items() <= source.items():
        yield f"profile {approvers['profile']}", approvers


def _identify(account: Account) -> tuple[str, str]:
    """The account's number, and the caller's ARN."""
    try:
        identity = account.client("sts").get_caller_identity()
        return identity["Account"], identity["Arn"]
    except (ClientError, ResponseParserError) as error:
        if is_rejected(error) or not account.place.emulated:
            raise
    # Other stores that speak S3 or DynamoDB have no STS. The pinned endpoint names them.
    owner = None
    if account.place.service == "s3":
        owner = account.client().list_buckets().get("Owner", {}).get("ID")
    return owner or "unnamed", f"the holder of the key at {account.place.endpoint}"


def _named(account: Account, number: str, caller: str) -> Account:
    partition = caller.split(":")[1] if caller.startswith("arn:") else "aws"
    return replace(account, id=number, partition=partition)


def _profile_holding(access_key: str, files: Mapping[str, str]) -> str | None:
    """A client from before the first step does not say which profile made it."""
    profiles = profile_settings(files)["_all"]["profiles"]
    holders = (n for n, each in profiles.items() if each.get("aws_access_key_id") == access_key)
    return next(holders, None)


def _login_command(source: Mapping[str, str], account: str) -> str:
    if "profile" not in source:
        return f"export AWS_PROFILE=NAME  # or the keys of account {account}"
    verb = {"sso": ["sso", "login"], "login": ["login"]}.get(source["method"], ["configure"])
    if source["method"].startswith("assume-role"):
        verb = ["sts", "get-caller-identity"]
    return command_line(["aws", *verb, "--profile", source["profile"]])


def _refuse_to_ask(_prompt: str) -> str:
    raise TargetUnavailable("it needs an MFA code")
