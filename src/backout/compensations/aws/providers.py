"""Gets a profile's keys as botocore would for the caller.

botocore's own chain reads the worker's environment, which holds none of the caller's settings.
"""

import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import botocore.session
from botocore import credentials as sdk
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.tokens import _sso_json_dumps
from botocore.utils import JSONFileCache

from backout.compensations.aws.account import Keys, ServiceAddress, isolated_session, proxies_for
from backout.model.errors import TargetUnavailable

FAILURES = (
    BotoCoreError,
    ClientError,
    OSError,
    TargetUnavailable,
    # For credentials that have expired, and for what a program or an endpoint gave in their place.
    RuntimeError,
    ValueError,
    KeyError,
)
_VARIABLES = {
    "assume-role-with-web-identity": {
        "role_arn": "AWS_ROLE_ARN",
        "web_identity_token_file": "AWS_WEB_IDENTITY_TOKEN_FILE",
    },
    "login": {"login_cache": "AWS_LOGIN_CACHE_DIRECTORY"},
}
_PROCESS_SECONDS = 120


def settings_from(env: Mapping[str, str], cwd: str, method: str | None = None) -> dict[str, str]:
    """What the environment tells this provider, or any. None of it is secret."""
    return {
        name: env[variable] if name == "role_arn" else str(Path(cwd, env[variable]))
        for each, variables in _VARIABLES.items()
        if method in (each, None)
        for name, variable in variables.items()
        if env.get(variable)
    }


def profile_keys(
    source: Mapping[str, str], place: ServiceAddress, env: Mapping[str, str]
) -> tuple[Keys, str]:
    """A profile's keys, and the name of the provider that gave them."""
    profile, folder = source["profile"], Path(env.get("HOME") or Path.home(), ".aws")
    session = _session(source, place, env)
    settings = session.get_scoped_config()
    if "role_arn" not in settings and {"role_arn", "web_identity_token_file"} <= source.keys():
        web_identity = {name: source[name] for name in ("role_arn", "web_identity_token_file")}
        session.full_config["profiles"].setdefault(profile, {}).update(web_identity)

    class Builder(sdk.ProfileProviderBuilder):  # type: ignore[misc]
        def _create_process_provider(self, name: str) -> Any:
            return sdk.ProcessProvider(
                name, lambda: session.full_config, partial(_Process, env=env)
            )

    builder = Builder(
        session,
        cache={},
        region_name=place.region,
        sso_token_cache=JSONFileCache(str(folder / "sso/cache"), _sso_json_dumps),
        login_token_cache=JSONFileCache(source.get("login_cache") or str(folder / "login/cache")),
    )
    container = sdk.ContainerProvider(env)
    instance = session.get_component("credential_provider").get_provider("iam-role")
    roles = sdk.AssumeRoleProvider(
        load_config=lambda: session.full_config,
        client_creator=session.create_client,
        # The CLI leaves a role there that took an MFA code.
        cache=JSONFileCache(str(folder / "cli/cache")) if "mfa_serial" in settings else {},
        profile_name=profile,
        prompter=_refuse_to_ask,
        credential_sourcer=sdk.CanonicalNameCredentialSourcer(
            [sdk.EnvProvider(env), container, instance]
        ),
        profile_provider_builder=builder,
    )
    chain = [roles, *builder.providers(profile, disable_env_vars=True), container]
    # Nothing in the environment asks for the machine's own role, so only a step that used it does.
    chain += [instance] * (source.get("method") == "iam-role")
    credentials = sdk.CredentialResolver(chain).load_credentials()
    if credentials is None:
        raise TargetUnavailable("it has none")
    frozen = credentials.get_frozen_credentials()
    return (frozen.access_key, frozen.secret_key, frozen.token), credentials.method


def _session(source: Mapping[str, str], place: ServiceAddress, env: Mapping[str, str]) -> Any:
    class Session(botocore.session.Session):  # type: ignore[misc]
        def create_client(self, service_name: str, *args: Any, **kwargs: Any) -> Any:
            # Assuming a role must not leave a pinned endpoint for AWS's own.
            own = env.get(f"AWS_ENDPOINT_URL_{service_name.upper().replace('-', '_')}")
            endpoint = place.endpoint_of("sts") if service_name == "sts" else own
            proxies = Config(proxies=dict(proxies_for(endpoint, env)), connect_timeout=10)
            kwargs["config"] = (kwargs.get("config") or Config()).merge(proxies)
            kwargs |= {"endpoint_url": endpoint, "verify": place.verify}
            return super().create_client(service_name, *args, **kwargs)

    return isolated_session(
        Session,
        profile=None if source["profile"] == "default" else source["profile"],
        config_file=source["config_file"],
        credentials_file=source["credentials_file"],
        region=place.region,
    )


class _Process(subprocess.Popen[bytes]):
    """A `credential_process`, which has no terminal to ask at."""

    def __init__(self, argv: list[str], **options: Any) -> None:
        super().__init__(argv, stdin=subprocess.DEVNULL, start_new_session=True, **options)

    def communicate(self, *_: Any, **__: Any) -> tuple[bytes, bytes]:
        try:
            return super().communicate(timeout=_PROCESS_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
            self.wait()
            raise TargetUnavailable("its credential_process gave no answer") from None


def _refuse_to_ask(_prompt: str) -> str:
    raise TargetUnavailable("it needs an MFA code")
