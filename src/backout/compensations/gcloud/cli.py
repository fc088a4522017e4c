"""How gcloud spells its commands, its settings and its errors."""

import hashlib
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from subprocess import CompletedProcess

from backout.compensations.context import Context
from backout.compensations.recorder import Call
from backout.compensations.shared.arguments import parse
from backout.compensations.shared.cloud.cli import (
    CloudCli,
    CloudCommand,
    Failure,
    Flag,
    Json,
    NotUnderstood,
    PinnedCli,
    Syntax,
)
from backout.model.change import Target
from backout.model.text import is_secret_variable

_PROPERTY_FLAGS = (
    "--project",
    "--account",
    "--configuration",
    "--billing-project",
    "--impersonate-service-account",
    "--access-token-file",
)
_VALUED = (*_PROPERTY_FLAGS, "--format", "--flatten", "--verbosity", "--trace-token")
_SWITCHES = ("--quiet", "-q", "--log-http", "--user-output-enabled", "--no-user-output-enabled")
_PIN_SECONDS = 300
_FAILURES: list[tuple[Failure, str]] = [
    (
        "credentials",
        r"gcloud auth login|UNAUTHENTICATED|(HTTPError |code=)401|Reauthentication"
        r"|invalid authentication|problem refreshing|active account selected|valid credentials",
    ),
    # Some services answer "permission denied (or it may not exist)", which proves nothing.
    ("other", r"PERMISSION_DENIED|(HTTPError |code=)403|does not have permission|may not exist"),
    ("absent", r"NOT_FOUND|(HTTPError |code=)404|not found: 404|was not found|Cannot find \w+ \["),
    ("usage", r"Underspecified resource|INVALID_ARGUMENT|HTTPError 400|Error parsing \["),
]


class Gcloud(CloudCli):
    tool = family = "gcloud"
    reader = "describe"
    json_flag = "--format=json"
    yes_flag = "--quiet"
    general_flags = frozenset((*_VALUED, *_SWITCHES))
    local_groups = frozenset(("config", "components", "init", "emulators"))
    variables = "CLOUDSDK_"
    keeps = re.compile("CLOUDSDK_(PYTHON|PROXY_PASSWORD|AUTH_ACCESS_TOKEN$)")
    own_settings = {  # noqa: RUF012
        "CLOUDSDK_CORE_SHOULD_PROMPT_TO_ENABLE_API": "false",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "CLOUDSDK_CORE_USER_OUTPUT_ENABLED": "true",
    }

    _last_pin: tuple[bytes, float, Target | None] = (b"", 0, None)
    """Reading the settings takes as long as a call, and creates often come in a row."""

    def words(self, args: Sequence[str]) -> list[str]:
        words, rest = [], iter(args)
        for word in rest:
            if not word.startswith("-"):
                words.append(word)
            elif word in _VALUED:
                next(rest, None)
            elif word.partition("=")[0] not in self.general_flags:
                break
        return words

    def read_help(self, text: str) -> Syntax | None:
        plain = re.sub(r"\x1b\[[\d;]*m", "", text)
        name = re.search(r"^NAME\s+gcloud\s+(.+?)\s+-\s", plain, re.M | re.S)
        synopsis = re.search(r"^SYNOPSIS\n(.+?)^\S", plain, re.M | re.S)
        if not name or not synopsis:
            return None
        path = name[1].split()
        if re.match(
            rf"\s*gcloud {' '.join(path)} (GROUP \| COMMAND|GROUP \[|COMMAND \[)", synopsis[1]
        ):
            return None
        flags, switches = [["--quiet"]], []
        pattern = r"(--(\[no-\])?[\w-]+)(=)?(?:[^\s,]|,(?! ))*(?:, (-\w)\b)?"
        for flag, negatable, valued, letter in re.findall(pattern, synopsis[1]):
            spellings = list(filter(None, [flag.replace(negatable, ""), letter]))
            flags.append(spellings)
            switches += [] if valued else spellings
        return Syntax(path=path, flags=flags, switches=switches)

    def parse(self, args: Sequence[str], syntax: Syntax) -> CloudCommand:
        valued = {name for each in syntax.flags for name in each} - {*syntax.switches, *_SWITCHES}
        found = parse(args, valued={*valued, *_VALUED})
        flags = [
            Flag(syntax.spellings(name), [value] if equals else [])
            for name, equals, value in (each.partition("=") for each in found.without(()))
        ]
        names = found.words[len(syntax.path) : found.words_before_dashes]
        return CloudCommand(syntax.path, names, flags)

    def pin(self, call: Call, command: CloudCommand, context: Context) -> Target:
        if any("--flags-file" in flag.spellings for flag in command.flags):
            raise NotUnderstood("Its flags come from a file.")
        given = [f"{name}={value}" for name in _PROPERTY_FLAGS for value in command.values(name)]
        named = context.env.get("CLOUDSDK_CONFIG") or f"{context.env.get('HOME')}/.config/gcloud"
        folder = os.path.join(call.cwd, named)
        inputs = _inputs(call, given, folder, context)
        earlier, read_at, target = self._last_pin
        is_fresh = inputs == earlier and time.monotonic() - read_at < _PIN_SECONDS
        # Were it wrong all the same, a create would be listed for review. A delete would pass.
        if not (target and is_fresh and command.path[-1] == "create"):
            target = self._read_pin(call, given, folder, context)
            if inputs == _inputs(call, given, folder, context):
                self._last_pin = inputs, time.monotonic(), target
        return target

    def _read_pin(self, call: Call, given: list[str], folder: str, context: Context) -> Target:
        settings = self.setting(call, ["config", "list", "--user-output-enabled", *given], context)
        source = {
            "program": call.argv[0],
            "CLOUDSDK_CONFIG": folder,
            # The empty configuration: later `gcloud config` commands change nothing for us.
            "CLOUDSDK_ACTIVE_CONFIG_NAME": "NONE",
        }
        for section, properties in settings.items():
            for key, value in properties.items():
                name, text = f"CLOUDSDK_{section}_{key}".upper(), str(value)
                if key.endswith(("_file", "_file_override")):
                    source[name] = os.path.join(call.cwd, text)
                elif not key.endswith(("password", "token")) and not is_secret_variable("", text):
                    source[name] = text
        project = source.get("CLOUDSDK_CORE_PROJECT")
        if project is None:
            return Target(label="Google Cloud", source=source)
        label = f"Google Cloud project {project}"
        return Target(label=label, identity={"project": project}, source=source)

    def split(self, command: CloudCommand) -> list[CloudCommand]:
        return [replace(command, names=[name]) for name in command.names] or [command]

    def scope(self, command: CloudCommand, syntax: Syntax, target: Target) -> list[str]:
        return [f"--project={project}" for project in target.identity.values()]

    def failure(self, done: CompletedProcess[str]) -> Failure:
        if done.returncode == 2:
            return "usage"
        error = done.stderr[max(done.stderr.find("ERROR:"), 0) :]
        return next((kind for kind, pattern in _FAILURES if re.search(pattern, error)), "other")

    def uri(self, description: Json) -> str | None:
        found = (description.get(key) for key in ("selfLink", "storage_url", "name"))
        return next((each for each in found if isinstance(each, str) and "/" in each), None)

    def who(self, session: PinnedCli) -> str:
        names = ("CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT", "CLOUDSDK_CORE_ACCOUNT")
        return next(filter(None, map(session.pinned.get, names)), "the credentials of gcloud")

    def login(self, target: Target) -> list[str]:
        account = target.source.get("CLOUDSDK_CORE_ACCOUNT")
        return ["auth", "login", *([account] if account else []), "--no-activate"]


def _inputs(call: Call, given: list[str], folder: str, context: Context) -> bytes:
    """A digest of all that gcloud works its settings out from."""
    program = Path(os.path.realpath(call.argv[0]))
    env = sorted(each for each in context.env.items() if not each[0].startswith("BACKOUT_"))
    parts: list[object] = [call.argv[0], program, call.cwd, given, env]
    own = [Path(folder, "active_config"), *sorted(Path(folder).glob("configurations/*"))]
    for path in (program.parent.parent / "properties", *own):
        with suppress(OSError):
            parts += (path, path.read_bytes())
    return hashlib.sha256(repr(parts).encode()).digest()
