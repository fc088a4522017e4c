"""Records a call of gcloud or az by describing what it names, before and after."""

import json
import re
from collections.abc import Sequence
from typing import Literal

from backout.compensations.context import Context, last_act
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, NoUndo, Outcome, Recorder
from backout.compensations.shared.arguments import word_set
from backout.compensations.shared.cloud import descriptions
from backout.compensations.shared.cloud.cli import (
    CloudCli,
    CloudCommand,
    Json,
    NotUnderstood,
    PinnedCli,
    Unreadable,
)
from backout.compensations.shared.cloud.resources import CloudResource, address, with_delete
from backout.model.change import Effect, Finding, Target
from backout.model.text import command_line, listed, summarize

_READ = re.compile(
    r"(describe|show|list|get|check|search|print|download|read|tail|wait|validate|lookup)(-.+)?"
    r"|exists|ls|cat|du|hash|access|query|what-if"
)
_READ_GROUPS = word_set("help version info topic find auth login logout cheat-sheet")
_DESTROYS = re.compile(r"(.+-)?(delete|purge|destroy)(-.+)?|rm")
_DESTROYS_BY_FLAG = re.compile(
    r"^storage remove |--delete-unmatched-destination-objects|--mode[= ]complete"
    r"|^storage blob sync (?!.*--delete-destination[= ]false)"
    r"|^rest .*(-m|--method)[= ]delete",
    re.I,
)
_WRITES = re.compile(
    r"(create|update|set|add|remove|start|stop|reset|restart|resize|patch|deploy|cp|mv|enable"
    r"|disable|suspend|resume|publish|import|execute|ssh)(-.+)?"
)
_SHOWN_FLAGS = ("--name", "--ids", "--resource-group", "--zone", "--region", "--location")
_NAMING_FLAGS = (
    "--name",
    "--ids",
    "--source",
    "--container",
    "--container-name",
    "--resource-group",
)
_DATA_GOES = "Whatever was stored in it since is deleted too. Anything else that it made stays."


class CloudRecorder(Recorder):
    def __init__(self, cli: CloudCli) -> None:
        self.cli, self.tool = cli, cli.tool

    def prepare(self, call: Call, context: Context) -> Intent | None:
        cli, args = self.cli, call.argv[1:]
        words = cli.words(args)
        if _only_reads(words, args):
            return None
        if words[0] in cli.local_groups:
            why = f"It changes the settings of {cli.tool} on this machine."
            return self._unrecorded(CloudCommand(words[:2], [], []), why, destroys=False)
        syntax = cli.syntax(call, words, context)
        command = cli.parse(args, syntax) if syntax else CloudCommand(words, [], [])
        if syntax and _READ.fullmatch(syntax.path[-1]):
            return None
        verbs = command.path[-1:] if syntax else words
        destroys = any(map(_DESTROYS.fullmatch, verbs))
        destroys = destroys or bool(_DESTROYS_BY_FLAG.search(" ".join([*words, *args])))
        try:
            if syntax is None:
                raise NotUnderstood(f"The help of {cli.tool} does not know this command.")
            if destroys and verbs != ["delete"]:
                raise NotUnderstood("Backout cannot tell what it deletes.")
            return self._described(call, command, context)
        except NotUnderstood as error:
            return self._unrecorded(command, str(error), destroys=destroys)

    def _described(self, call: Call, command: CloudCommand, context: Context) -> Intent:
        cli, (*group, verb) = self.cli, command.path
        reading = "get-iam-policy" if "-iam-policy" in verb else cli.reader
        reader = cli.syntax(call, [*group, reading], context)
        if reader is None:
            raise NotUnderstood(f"{cli.tool} has no matching {reading} command.")
        target = cli.pin(call, command, context)
        session = PinnedCli(cli, target, context)
        if verb == "create":
            deleter = cli.syntax(call, [*group, "delete"], context)
            named = [with_delete(cli, one, reader, deleter, target) for one in cli.split(command)]
        else:
            named = [address(cli, one, reader, target) for one in cli.split(command)]
        try:
            found = [r.model_copy(update={"before": session.describe(r.describe)}) for r in named]
        except Unreadable as error:
            # The arguments of other verbs, such as `builds submit .`, need not name a resource.
            if error.failure != "usage" and verb == "create":
                why = "Backout could not read whether it existed before, so it is not deleted."
                raise NotUnderstood(why) from None
            if error.failure != "usage" and verb in ("update", "delete"):
                raise
            raise NotUnderstood(f"Its arguments do not name something to {reading}.") from None
        doomed = [self._loss(session, each) for each in found] if verb == "delete" else []
        losses = "; ".join(filter(None, doomed))
        return Intent(
            summary=self._summary(command),
            gate=f"It would delete {losses}, in {target.label}." if losses else None,
            saved={
                "verb": verb,
                "target": target.model_dump(),
                "resources": [each.model_dump() for each in found],
            },
        )

    def _loss(self, session: PinnedCli, resource: CloudResource) -> str | None:
        """What deleting it would destroy that is not the task's own."""
        context, now = session.context, resource.before
        if not resource.whole:
            return f"{resource.title}, with options that may reach further"
        if now is None:
            return None
        history = context.recorded(self._id(resource, now, session.target))
        creates = [each for each in history if each.reversible]
        own = creates and last_act(history) == "create"
        if not own or descriptions.made_anew(creates[-1].data["after"], now):
            return f"{resource.title}, which this task did not make"
        inside = self.cli.contents(session, now)
        others = [held.name for key, held in inside.items() if not context.made(key)]
        return f"{listed(others, 8)} inside {resource.title}" if others else None

    def _unrecorded(self, command: CloudCommand, why: str, *, destroys: bool) -> Intent:
        names = [*command.names, *(each for flag in _NAMING_FLAGS for each in command.values(flag))]
        named = summarize(listed([each for each in names if "=" not in each], 5)) or "something"
        return Intent(
            summary=self._summary(command),
            gate=f"It deletes {named}, and Backout keeps no copy. {why}" if destroys else None,
            saved={"why": why, "destroys": destroys},
        )

    def _summary(self, command: CloudCommand) -> str:
        """Names only. Any other value may be a password or a setting that holds one."""
        words = [word for word in (*command.path, *command.names) if "=" not in word]
        flags = [f"{name}={value}" for name in _SHOWN_FLAGS for value in command.values(name)]
        return summarize(command_line([self.tool, *words, *flags]))

    def lacks_undo(self, call: Call, intent: Intent, context: Context) -> NoUndo | None:
        saved, words = intent.saved, self.cli.words(call.argv[1:])
        if "why" not in saved:
            undone = saved["verb"] == "create" and all(
                each["delete"] and each["before"] is None for each in saved["resources"]
            )
            # The delete of anything but the task's own waits already.
            passes = undone or saved["verb"] == "delete"
            return None if passes else NoUndo("Only a create is undone.", saved["target"]["label"])
        if words[0] in self.cli.local_groups:
            return None
        if syntax := self.cli.syntax(call, words, context):
            target = self.cli.pin(call, self.cli.parse(call.argv[1:], syntax), context)
            return NoUndo(saved["why"], target.label)
        return NoUndo(saved["why"], "", whole=False)

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved = intent.saved
        if "why" in saved:
            level: Literal["manual", "irreversible"]
            level = "irreversible" if saved["destroys"] else "manual"
            return [manual(intent.summary, saved["why"], reversibility=level)]
        session = PinnedCli(self.cli, Target.model_validate(saved["target"]), context)
        resources = map(CloudResource.model_validate, saved["resources"])
        found = (self._change(session, intent, outcome, each) for each in resources)
        return [each for each in found if each]

    def _change(
        self, session: PinnedCli, intent: Intent, outcome: Outcome, resource: CloudResource
    ) -> Finding | None:
        verb, title, before = intent.saved["verb"], resource.title, resource.before
        after = session.describe(resource.describe)
        change_id = self._id(resource, after or before or {}, session.target)

        def for_review(label: str, why: str, effect: Effect, command: str | None = None) -> Finding:
            return manual(
                label,
                why,
                command=command,
                change_id=change_id,
                reversibility="irreversible" if effect == "delete" else "manual",
                target=session.target,
                details=descriptions.diff(title, before, after) or _unchanged(title, before),
                effect=effect,
                data={"before": before, "after": after},
            )

        by_hand = session.by_hand(resource.delete) if resource.delete else None
        if before is None and after is not None:
            if by_hand and outcome.exit_code == 0:
                return self._created(session, resource, change_id, after)
            if by_hand:
                why = "The command did not report success, so this may be someone else's work."
                return for_review(f"may have created {title}", why, "other", by_hand)
            why = resource.why_no_delete or f"Only create is undone, and this was {verb}."
            return for_review(f"created {title}", why, "other")
        if before is not None and after is None:
            why = "Its data is gone. Its last description is in the diff."
            return for_review(f"deleted {title}", why, "delete")
        if before != after:
            why = "Its earlier description is in the diff. Put the old values back by hand."
            return for_review(f"changed {title}", why, "update")
        if outcome.exit_code == 0 and not (verb == "delete" and before is None and resource.whole):
            why = "Its description shows no change yet. It may still be under way."
            if verb == "create" and before is not None:
                why = "It existed before, so it is not deleted. Its description shows no change."
            return for_review(intent.summary, why, "other", by_hand if before is None else None)
        return None

    def _created(
        self, session: PinnedCli, resource: CloudResource, change_id: str, after: Json
    ) -> Finding:
        source = {**session.target.source, "probe": json.dumps(resource.describe)}
        return Finding(
            kind=f"{self.cli.family}:resource",
            id=change_id,
            effect="create",
            label=f"created {resource.title}",
            reverse=f"delete {resource.title}",
            reversibility="lossy",
            notes=(_DATA_GOES,),
            target=session.target.model_copy(update={"source": source}),
            manual_command=session.by_hand(resource.delete),
            data={**resource.model_dump(include={"title", "describe", "delete"}), "after": after},
        )

    def _id(self, resource: CloudResource, description: Json, target: Target) -> str:
        address = ":".join([*resource.title.split(), *target.identity.values()])
        return f"{self.cli.family}:{self.cli.uri(description) or address}"


def _unchanged(title: str, description: Json | None) -> str:
    return descriptions.shown(description) if description else f"{title} does not exist."


def _only_reads(words: list[str], args: list[str]) -> bool:
    """Decided without the tool's help, which takes a second. The first verb is the command's."""
    own = args[: args.index("--")] if "--" in args else args
    if not words or words[0] in _READ_GROUPS or {"--help", "-h"} & set(own):
        return True
    if words == ["rest"]:
        return not re.search(r"(-m|--method)[= ]?(put|post|patch|delete)", " ".join(args), re.I)
    for word in words[1:]:
        if _WRITES.fullmatch(word) or _DESTROYS.fullmatch(word):
            break
        if word in ("describe", "show", "list", "ls", "get", "get-value", "get-access-token"):
            return True
    return False
