"""The `aws` step: one API call that the worker makes itself."""

import difflib
from collections.abc import Mapping
from typing import Any

from botocore import xform_name
from botocore.exceptions import BotoCoreError, ClientError, UnknownServiceError

from backout.compensations.aws.account import Account, required_of, service_model
from backout.compensations.aws.credentials import (
    config_files,
    keys_of,
    place_of,
    profile_of,
    profile_settings,
)
from backout.compensations.aws.providers import FAILURES, profile_keys, settings_from
from backout.compensations.context import Context
from backout.compensations.recorder import Outcome
from backout.local.startup.aws import failure_of, plain
from backout.model.errors import BadInput, StepNotRun
from backout.model.text import redact

_SERVICES = {"s3api": "s3", "configservice": "config", "deploy": "codedeploy"}
_GLOBAL = ("s3", "iam", "sts", "route53", "cloudfront", "organizations")


def describe(step: Mapping[str, Any], cwd: str, context: Context) -> dict[str, Any]:
    """The call as the botocore handler would describe it, from the caller's environment."""
    env, service = context.env, _SERVICES.get(step["service"], step["service"])
    operation = _operation(service, step["operation"], step["params"])
    source = {**config_files(env, cwd), "profile": step.get("profile") or profile_of(env)}
    try:
        settings = profile_settings(source)
    except BotoCoreError as error:
        raise BadInput(f"{error}. Correct the AWS configuration.") from None
    region = step.get("region") or env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")
    region = region or settings.get("region")
    if not region and service not in _GLOBAL:
        raise BadInput(f'aws {service} needs a region. Add "region" to the step.')
    data = {
        "service": service,
        "operation": operation,
        "params": plain(step["params"]),
        "region": region,
        "endpoint": step.get("endpoint_url") or _endpoint(service, env, settings),
        "verify": env.get("AWS_CA_BUNDLE") or settings.get("ca_bundle") or True,
        "profile": source["profile"],
    }
    keys, method = None if step.get("profile") else keys_of(env), "env"
    if keys is None:
        # Naming a profile turns off the environment's web identity, as it does in the CLI.
        source |= settings_from(env, cwd, "login" if step.get("profile") else None)
        try:
            keys, method = profile_keys(source, place_of(data, env), env)
        except FAILURES as error:
            raise StepNotRun(
                f"missing credentials for AWS (profile {source['profile']}: {redact(str(error))}). "
                "Log in, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None
    return {**data, "keys": list(keys), "method": method}


def perform(data: Mapping[str, Any], context: Context) -> Outcome:
    access, secret, token = data["keys"]
    account = Account(place_of(data, context.env), (access, secret, token), context)
    try:
        response = account.call(data["operation"], **data["params"])
    except (BotoCoreError, ClientError) as error:
        return Outcome(exit_code=1, stderr=redact(str(error)), data=failure_of(error))
    response.pop("ResponseMetadata", None)
    whole = {n: v.read() if hasattr(v, "read") else v for n, v in response.items()}
    return Outcome(exit_code=0, data=plain(whole))


def _operation(service: str, given: str, params: Mapping[str, Any]) -> str:
    try:
        model = service_model(service)
    except UnknownServiceError:
        raise BadInput(
            f'AWS has no service named "{service}". Use boto3\'s name, such as s3 or ec2.'
        ) from None
    names = {name.lower(): name for name in model.operation_names}
    spelled = given.replace("-", "").replace("_", "").lower()
    if spelled not in names:
        close = [xform_name(names[n], "-") for n in difflib.get_close_matches(spelled, names, 1)]
        hint = f'Did you mean "{close[0]}"?' if close else f'See "aws {service} help".'
        raise BadInput(f'{service} has no operation named "{given}". {hint}')
    shape = model.operation_model(names[spelled]).input_shape
    if shape and (unknown := sorted(set(params) - set(shape.members))):
        raise BadInput(
            f"{given} has no parameter named {', '.join(unknown)}. "
            f"It takes {', '.join(shape.members)}."
        )
    if missing := [name for name in required_of(service, names[spelled]) if name not in params]:
        raise BadInput(f'{given} needs {", ".join(missing)}. Add that to "params".')
    return str(names[spelled])


def _endpoint(service: str, env: Mapping[str, str], settings: Mapping[str, Any]) -> str | None:
    """In the order of AWS's SDKs."""
    name = service_model(service).service_id.replace(" ", "_")
    section = settings["_all"].get("services", {}).get(settings.get("services"), {})
    return (
        env.get(f"AWS_ENDPOINT_URL_{name.upper()}")
        or env.get("AWS_ENDPOINT_URL")
        or section.get(name.lower(), {}).get("endpoint_url")
        or settings.get("endpoint_url")
    )
