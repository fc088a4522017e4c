"""Records calls of the docker client, Compose included."""

import re
from collections.abc import Sequence

from backout.compensations.context import Context
from backout.compensations.docker import compose
from backout.compensations.docker.commands import PLANS, DockerCommand, pushed
from backout.compensations.docker.engine import DockerEngine
from backout.compensations.docker.settling import Comparison
from backout.compensations.docker.watch import StateBefore, Watchlist
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, Outcome, Recorder
from backout.compensations.shared.arguments import parse
from backout.model.change import Finding, Target
from backout.model.text import REDACTED, command_line, listed, summarize

_OPTIONS = "--config -c --context -H --host -l --log-level --tlscacert --tlscert --tlskey"
_CONTAINER_VERBS = (
    "run create start stop kill restart pause unpause rename rm commit exec cp update"
)
_LONG_FORMS = {
    **{verb: f"container {verb}" for verb in _CONTAINER_VERBS.split()},
    **{verb: f"image {verb}" for verb in ("build", "pull", "push", "tag", "import", "load")},
    **dict.fromkeys(("buildx build", "buildx b", "builder build"), "image build"),
    "rmi": "image rm",
    "image rmi": "image rm",
}
_GROUPS = re.compile(
    "container|image|volume|network|system|builder|buildx|context|manifest|plugin|trust"
    "|swarm|service|stack|node|config|secret|checkpoint"
)
_READS = re.compile(
    "|attach|config|convert|df|dial-stdio|diff|du|events|export|help|history|images|info|inspect"
    "|list|login|logout|logs|ls|port|ps|save|search|services|show|stats|top|version|volumes|wait"
    "|__complete.*"
)
_SWARM_REMOVALS = ("service rm", "stack rm", "stack down", "secret rm", "config rm", "swarm leave")
_SETS_A_VALUE = re.compile(r"-[a-z]*e|--env|--env-add|--build-arg|-o|--opt")
_NOT_RECORDED = "Backout does not record what this docker command changes. Review it by hand."


class DockerRecorder(Recorder):
    tool = "docker"

    def prepare(self, call: Call, context: Context) -> Intent | None:
        options = parse(call.argv[1:], valued=_OPTIONS, interspersed=False)
        name, args = _command(options.words)
        if _only_reads(name, args) or options.on("--help"):
            return None
        summary = summarize(command_line(["docker", *_masked(call.argv[1:])]), context.env)
        if name not in PLANS and name.removeprefix("compose ") not in compose.VERBS:
            return _not_understood(name, args, summary)

        engine = DockerEngine.of(call, options, context)
        command = DockerCommand(call, engine, name, args)
        try:
            plan = PLANS[name](command) if name in PLANS else compose.ComposeProject(command).plan()
        except compose.BadProject as error:
            return Intent(summary=summary, failure=error.failure, quiet=True)
        return Intent(
            summary=summary,
            gate=f"It would remove {listed(plan.gate, 8, '; ')}." if plan.gate else None,
            argv=plan.argv,
            wants_stdout=bool(plan.watch.prints),
            saved={
                "target": engine.target.model_dump(),
                "watch": plan.watch.model_dump(),
                "before": StateBefore.read(engine, plan.watch).model_dump(),
                "also": [finding.model_dump() for finding in plan.also],
            },
        )

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved = intent.saved
        also = [Finding.model_validate(each) for each in saved.get("also", [])]
        if "watch" not in saved:
            return also
        engine = DockerEngine.pinned(Target.model_validate(saved["target"]), context)
        watch = Watchlist.model_validate(saved["watch"])
        before = StateBefore.model_validate(saved["before"])
        return [*Comparison(engine, watch, before, outcome).findings(), *also]


def _command(words: list[str]) -> tuple[str, list[str]]:
    """The command's long name, and its arguments."""
    name, *args = words or [""]
    if name == "compose":
        return f"compose {compose.split(args)[0]}", args
    if _GROUPS.fullmatch(name):
        verb, *args = parse(args, valued="--builder", interspersed=False).words or [""]
        name = f"{name} {'rm' if verb == 'remove' else verb}"
    return _LONG_FORMS.get(name, name), args


def _only_reads(name: str, args: list[str]) -> bool:
    verb = name.rpartition(" ")[2]
    if _READS.fullmatch(verb) or args[:1] == ["--help"]:
        return True
    if verb == "cp":
        return ":" not in "".join(parse(args, valued="--index").words[-1:])
    return name.startswith("compose ") and compose.split(args)[2]


def _not_understood(name: str, args: list[str], summary: str) -> Intent:
    finding = manual(summary, _NOT_RECORDED)
    if name.endswith(" push"):
        what = parse(args, valued="--platform").words[-1:] if name == "image push" else []
        finding = pushed([*what, "images"][0])
    gate = None
    if name in _SWARM_REMOVALS:
        named = listed(parse(args).words, 8)
        lost = f"{name.split()[0]} {named}" if named else "this node"
        gate = f"It removes {lost} from a swarm, with no undo."
    return Intent(summary=summary, gate=gate, saved={"also": [finding.model_dump()]})


def _masked(args: list[str]) -> list[str]:
    """Hide the values of variables and driver options: any of them may be a secret."""
    masked = []
    for previous, word in zip(["", *args], args, strict=False):
        prefix = "" if _SETS_A_VALUE.fullmatch(previous) else f"(?:{_SETS_A_VALUE.pattern})=?"
        setting = re.match(rf"{prefix}[\w.]+=", word)
        masked.append(setting[0] + REDACTED if setting else word)
    return masked
