"""Records kubectl: reads the objects that a call names before it runs, and again afterwards."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from backout.compensations.context import Context
from backout.compensations.kubernetes import changes, findings
from backout.compensations.kubernetes.cluster import Cluster
from backout.compensations.kubernetes.kubectl import KubectlCommand, NamedObjects
from backout.compensations.kubernetes.objects import (
    Json,
    Ref,
    present,
    without_objects,
)
from backout.compensations.kubernetes.session import open_session, resume_session, unrecorded_at
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, NoUndo, Outcome, Recorder
from backout.model.change import Finding
from backout.model.errors import BackoutError, BadInput, TargetUnavailable
from backout.model.text import listed, shorten
from backout.model.typed_steps import KubernetesStep

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_GENERATED_PREFIX_LIMIT = 58


class KubectlRecorder(Recorder):
    tool = "kubectl"

    def prepare(self, call: Call, context: Context) -> Intent | None:
        command = KubectlCommand(call)
        summary = f"kubectl {command.name}"
        if command.reads:
            return None
        if why := command.unseen:
            where = command.args.word(1) if command.verb in ("exec", "attach", "debug") else ""
            return Intent(summary=f"{summary} {where}".strip(), saved={"unseen": why})
        touched = _found_directly(command, context) or command.touched(context)
        try:
            cluster, saved = open_session(command.connection, call, context)
        except TargetUnavailable:
            # If kubectl cannot get through either, its own error serves better than a gate.
            if failed := touched.failed or command.failure_to_connect(context):
                return Intent(
                    summary=summary, quiet=True, failure=(failed.returncode, failed.stderr)
                )
            raise
        if touched.failed and touched.server_failed:
            raise BackoutError(shorten(without_objects(touched.failed.stderr.strip()), 1000))
        return _intent(command, touched, cluster, saved, context)

    def lacks_undo(self, call: Call, intent: Intent, context: Context) -> NoUndo | None:
        saved, given = intent.saved, KubectlCommand(call).connection
        if "unseen" in saved:
            return unrecorded_at(saved["unseen"], lambda: open_session(given, call, context))
        if saved["evicts"]:
            return NoUndo("Evicted pods do not move back.", saved["target"]["label"])
        why = "Backout could not list every object that it names."
        return NoUndo(why, saved["target"]["label"]) if saved["incomplete"] else None

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved = intent.saved
        if intent.failure:
            return []
        if "unseen" in saved:
            return [manual(f"ran {intent.summary}", saved["unseen"])]
        cluster = resume_session(saved, context)
        found = list(changes.look_after(cluster, saved, outcome, context))
        found += _generated(cluster, saved["generated"], outcome, context)
        gaps = []
        if saved["incomplete"] and not outcome.exit_code:
            gaps.append("Backout could not list every object that it names. Check what it changed.")
        if saved["evicts"]:
            gaps.append("It evicted the node's pods. They do not move back.")
        return [
            *(manual(f"ran {intent.summary}", gap, target=cluster.target) for gap in gaps),
            *found,
        ]

    def call_for(self, step: dict[str, Any], blank: Call, context: Context) -> Call:
        typed = KubernetesStep.model_validate(step)
        program = context.which("kubectl")
        if program is None:
            raise BadInput("A kubernetes step needs kubectl. Install it, or add it to PATH.")
        verb, what = ("delete", typed.delete) if typed.apply is None else ("apply", typed.apply)
        if not what:
            raise BadInput(f"The kubernetes step has nothing to {verb}. Name a file or an object.")
        stdin = None
        if isinstance(what, str):
            source = _manifest_flag(what, Path(blank.cwd))
        else:
            source, stdin = "--filename=-", str(_spooled(what, Path(blank.folder)))
        options = {name: getattr(typed, name) for name in ("namespace", "context", "kubeconfig")}
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        flags += ["--server-side"] if typed.server_side and verb == "apply" else []
        return blank.model_copy(update={"argv": [program, verb, source, *flags], "stdin": stdin})

    def perform(self, call: Call, intent: Intent | None, context: Context) -> Outcome:
        outcome = super().perform(call, intent, context)
        return outcome.model_copy(update={"stderr": without_objects(outcome.stderr)})


def _found_directly(command: KubectlCommand, context: Context) -> NamedObjects | None:
    """Starting kubectl to resolve a name takes as long as the call itself."""
    if named := command.plain_workloads(context.env):
        with suppress(BackoutError):  # The longer way meets the same fault, and explains it.
            cluster, _ = open_session(command.connection, command.call, context)
            namespace = command.args.value("namespace") or cluster.access.namespace
            found = (cluster.get(cluster.locate(Ref.of(each), namespace)) for each in named)
            if len(live := list(filter(None, found))) == len(named):
                return NamedObjects(live, just_read=True)
    return None


def _intent(
    command: KubectlCommand, touched: NamedObjects, cluster: Cluster, saved: Json, context: Context
) -> Intent:
    namespace = command.args.value("namespace") or cluster.access.namespace
    states: dict[Ref, Json | None] = {}
    doomed: list[Json] = []
    generated: list[Json] = []
    for manifest in touched.manifests + touched.pruned:
        ref = cluster.locate(Ref.of(manifest), namespace)
        if ref.name:
            before = states[ref] = manifest if touched.just_read else cluster.get(ref)
            if before and present(before) and (command.deletes or manifest in touched.pruned):
                doomed.append(before)
        elif prefix := manifest["metadata"].get("generateName"):
            taken = [each["metadata"]["name"] for each in cluster.every(ref, names_only=True)]
            generated.append(
                {"like": ref, "prefix": prefix[:_GENERATED_PREFIX_LIMIT], "taken": taken}
            )
    objects, gate = changes.look_before(cluster, states, doomed, context)
    saved |= {
        "objects": objects,
        "generated": generated,
        "managers": command.field_managers,
        "deletes": command.verb == "delete",
        "incomplete": touched.failed is not None,
        "evicts": command.verb == "drain" and bool(states),
    }
    return Intent(
        summary=shorten(f"kubectl {command.name} {listed(states, 3)}".strip(), 200),
        saved=json.loads(json.dumps(saved)),
        gate=gate,
        wants_stdout=bool(generated),
    )


def _generated(
    cluster: Cluster, expected: Sequence[Json], outcome: Outcome, context: Context
) -> Iterator[Finding]:
    """Objects whose names the server chose. Only kubectl's output proves which are this call's."""
    seen: set[Ref] = set()
    for each in expected:
        for named in cluster.every(Ref(*each["like"]), names_only=True):
            ref = Ref.of(named)
            if not ref.name.startswith(each["prefix"]) or ref.name in each["taken"] or ref in seen:
                continue
            seen.add(ref)
            if ref.name not in outcome.stdout:
                why = "It appeared during the call, but kubectl did not report its name."
                yield manual(f"may have created {ref}", why, target=cluster.target)
            elif after := present(cluster.get(ref)):
                yield findings.created(cluster.target, after, context)


def _manifest_flag(name: str, workspace: Path) -> str:
    path = (workspace / name).resolve()
    if not path.is_relative_to(workspace.resolve()):
        raise BadInput(f"The manifests {name} are outside the workspace. Move them into it.")
    if not path.exists():
        raise BadInput(f"There is no file or folder {name} in {workspace}. Check the path.")
    if any((path / each).exists() for each in _KUSTOMIZATIONS):
        return f"--kustomize={path}"
    # kubectl reads this flag as one line of CSV.
    return '--filename="{}"'.format(str(path).replace('"', '""'))


def _spooled(manifests: Json | list[Json], folder: Path) -> Path:
    items = manifests if isinstance(manifests, list) else [manifests]
    for number, item in enumerate(items, start=1):
        if missing := [key for key in ("apiVersion", "kind") if not item.get(key)]:
            raise BadInput(f"Object {number} of the kubernetes step has no {missing[0]}. Add it.")
    path = folder / "manifests.json"
    path.touch(mode=0o600)
    path.write_text("\n".join(json.dumps(item, default=str) for item in items))
    return path
