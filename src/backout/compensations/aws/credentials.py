"""Pins where a call went and where its credentials came from, and finds them again for the undo."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from botocore.configloader import load_config, raw_config_parse
from botocore.exceptions import ClientError, ConfigNotFound
from botocore.parsers import ResponseParserError

from backout.compensations.aws.account import (
    Account,
    Keys,
    ServiceAddress,
    code_of,
    is_aws,
)
from backout.compensations.aws.providers import FAILURES, profile_keys, settings_from
from backout.compensations.context import Context
from backout.model.change import Target
from backout.model.errors import TargetUnavailable
from backout.model.text import command_line, redact

_REJECTED = re.compile(
    "InvalidClientTokenId|ExpiredToken|SignatureDoesNotMatch|AuthFailure|InvalidAccessKeyId"
    "|UnrecognizedClient|InvalidToken|RequestExpired|InvalidSignature"
)
_NO_PROFILE = ("env", "explicit")
_GLOBAL_REGIONS = {
    "aws-global": "us-east-1",
    "aws-us-gov-global": "us-gov-west-1",
    "aws-cn-global": "cn-north-1",
}
"""What botocore calls the region of a service such as IAM, and one in which STS answers too."""

_identities: dict[tuple[int, str, str | None], tuple[str, str]] = {}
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
        region=_GLOBAL_REGIONS.get(region, region),
        endpoint=endpoint,
        sts_endpoint=env.get("AWS_ENDPOINT_URL_STS"),
        verify=call.get("verify", True),
    )


def callers_account(call: Mapping[str, Any], context: Context) -> Account:
    """The account that a captured call goes to, reached with the caller's own keys."""
    access, secret, token = call["keys"]
    account = Account(place_of(call, context.env), (access, secret, token), context)
    known = (hash(account.keys), account.place.region, account.place.endpoint_of("sts"))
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
        source |= settings_from(account.context.env, cwd, method)
    return Target(
        label=f"AWS account {account.id}, {place.region}"
        + (f" at {redact(place.endpoint)}" if place.endpoint else ""),
        identity={"account": account.id, "region": place.region},
        source={name: str(value) for name, value in source.items() if value},
    )


def moved(target: Target, place: ServiceAddress) -> Target:
    """The same account and credentials, at another service."""
    source = {**target.source, "service": place.service, "endpoint": place.endpoint}
    return target.model_copy(update={"source": {n: v for n, v in source.items() if v}})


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
        except FAILURES as error:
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
    # A session would read them too, and takes ten milliseconds to make.
    whole: dict[str, Any] = {"profiles": {}}
    with suppress(ConfigNotFound):
        whole = load_config(source["config_file"])
    with suppress(ConfigNotFound):
        for name, keys in raw_config_parse(source["credentials_file"]).items():
            whole["profiles"].setdefault(name, {}).update(keys)
    return {**whole["profiles"].get(source.get("profile"), {}), "_all": whole}


def names_a_profile(source: Mapping[str, str]) -> bool:
    """Whether the keys came from the profile, and not from the machine or the environment."""
    ambient = source.get("method") in ("iam-role", "container-role") or "role_arn" in source
    return "profile" in source and not ambient


def _candidates(
    source: Mapping[str, str], env: Mapping[str, str]
) -> Iterator[tuple[str, Keys | Mapping[str, str]]]:
    if "profile" in source:
        yield f"profile {source['profile']}", source
    approvers = {**config_files(env), "profile": profile_of(env), **settings_from(env, "/")}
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
        if is_rejected(error) or not account.place.is_custom:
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
    if not names_a_profile(source):
        return f"export AWS_PROFILE=NAME  # or the keys of account {account}"
    verb = {"sso": ["sso", "login"], "login": ["login"]}.get(source["method"], ["configure"])
    if source["method"].startswith(("assume-role", "custom-process")):
        verb = ["sts", "get-caller-identity"]
    return command_line(["aws", *verb, "--profile", source["profile"]])
