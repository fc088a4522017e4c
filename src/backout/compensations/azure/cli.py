"""How az spells its commands, its settings and its errors."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from subprocess import CompletedProcess

from backout.compensations.context import Context
from backout.compensations.recorder import Call
from backout.compensations.shared.cloud.cli import (
    CloudCli,
    CloudCommand,
    Failure,
    Flag,
    InnerResource,
    Json,
    NotUnderstood,
    PinnedCli,
    Syntax,
)
from backout.model.change import Target
from backout.model.text import is_secret_variable

_SWITCHES = ("--debug", "--verbose", "--only-show-errors")
_VALUED = ("--output", "-o", "--query", "--subscription")
_SETTINGS = ("AZURE_CORE_", "AZURE_EXTENSION_")
_CREDENTIALS = re.compile(
    r"az login|AADSTS|(Invalid|Expired)AuthenticationToken|AuthenticationFailed"
    r"|Subscription '.*' not found|SubscriptionNotFound|subscription of '.*' doesn't exist"
)


class Az(CloudCli):
    tool = "az"
    family = "azure"
    reader = "show"
    json_flag = "--output=json"
    yes_flag = "--yes"
    general_flags = frozenset((*_SWITCHES, *_VALUED))
    local_groups = frozenset(("config", "configure", "extension", "cloud", "upgrade", "bicep"))
    variables = "AZURE_"
    keeps = re.compile("AZURE_(STORAGE_(KEY|SAS_TOKEN|AUTH_MODE)|DEVOPS_EXT_PAT)$")
    own_settings = {"AZURE_EXTENSION_USE_DYNAMIC_INSTALL": "no"}  # noqa: RUF012

    def words(self, args: Sequence[str]) -> list[str]:
        words = []
        for word in args:
            if not word.startswith("-"):
                words.append(word)
            elif word not in _SWITCHES:
                break
        return words

    def read_help(self, text: str) -> Syntax | None:
        name = re.search(r"^Command\n\s+az ([\w -]+?)(?: :|$)", text, re.M)
        if not name:
            return None
        arguments = text.partition("\nExamples\n")[0]
        rows = re.findall(r"^ {4}((?:--?[\w-]+ +)+)(?:\[.*?\] *)*(?::|$)", arguments, re.M)
        return Syntax(path=name[1].split(), flags=[row.split() for row in rows])

    def parse(self, args: Sequence[str], syntax: Syntax) -> CloudCommand:
        flags: list[Flag] = []
        words: list[str] = []
        for word in args:
            if word in _SWITCHES:
                continue
            if flag := re.fullmatch(r"(--[\w-]+|-[a-zA-Z])=?(.*)", word, re.S):
                flags.append(Flag(syntax.spellings(flag[1]), [flag[2]] if flag[2] else []))
            else:
                (flags[-1].values if flags else words).append(word)
        return CloudCommand(syntax.path, words[len(syntax.path) :], flags)

    def pin(self, call: Call, command: CloudCommand, context: Context) -> Target:
        in_ids = re.findall(r"^/subscriptions/([^/]+)", "".join(command.values("--ids")), re.I)
        given = [f"--subscription={each}" for each in in_ids or command.values("--subscription")]
        account = self.setting(call, ["account", "show", *given], context)
        defaults = self.setting(call, ["configure", "--list-defaults"], context)
        env = context.env
        folder = env.get("AZURE_CONFIG_DIR") or f"{env.get('HOME')}/.azure"
        source = {
            "program": call.argv[0],
            "AZURE_CONFIG_DIR": os.path.join(call.cwd, folder),
            "AZURE_CLOUD_NAME": account["environmentName"],
            **{f"AZURE_DEFAULTS_{each['name'].upper()}": each["value"] for each in defaults},
            **{
                k: v for k, v in env.items() if k.startswith(_SETTINGS) or k == "REQUESTS_CA_BUNDLE"
            },
        }
        return Target(
            label=f"Azure subscription {account['name']} ({account['id']})",
            identity={"subscription": account["id"], "tenant": account["tenantId"]},
            source={k: v for k, v in source.items() if not is_secret_variable(k, v)},
        )

    def split(self, command: CloudCommand) -> list[CloudCommand]:
        rest = [flag for flag in command.flags if "--ids" not in flag.spellings]
        ids = [each for value in command.values("--ids") for each in value.split()]
        return [replace(command, flags=[*rest, Flag(["--ids"], [one])]) for one in ids] or [command]

    def scope(self, command: CloudCommand, syntax: Syntax, target: Target) -> list[str]:
        if not syntax.name_for(["--subscription"]):
            raise NotUnderstood("It acts outside a subscription, so its target cannot be pinned.")
        data_plane = syntax.name_for(["--connection-string"]) and syntax.name_for(
            ["--account-name"]
        )
        if data_plane and not command.values("--account-name"):
            raise NotUnderstood("It has no --account-name, so its target cannot be pinned.")
        return [f"--subscription={target.identity['subscription']}"]

    def failure(self, done: CompletedProcess[str]) -> Failure:
        if _CREDENTIALS.search(done.stderr):
            return "credentials"
        if done.returncode == 3:
            return "absent"
        usage = done.returncode == 2 or re.search("(are|is) required|usage error", done.stderr)
        return "usage" if usage else "other"

    def uri(self, description: Json) -> str | None:
        found = description.get("id")
        return found.lower() if isinstance(found, str) and "/" in found else None

    def contents(self, session: PinnedCli, description: Json) -> dict[str, InnerResource]:
        group = re.fullmatch(
            "/subscriptions/(.+?)/resourcegroups/([^/]+)", self.uri(description) or ""
        )
        if not group:
            return {}
        scope = [f"--subscription={group[1]}", f"--resource-group={group[2]}"]
        found = session.json(["resource", "list", *scope])
        return {
            f"{self.family}:{self.uri(each)}": InnerResource(f"{each['type']} {each['name']}", each)
            for each in found
        }

    def who(self, session: PinnedCli) -> str:
        subscription = session.target.identity["subscription"]
        account = session.json(["account", "show", f"--subscription={subscription}"])
        return str(account["user"]["name"])

    def login(self, target: Target) -> list[str]:
        return ["login", f"--tenant={target.identity['tenant']}"]
