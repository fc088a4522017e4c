"""Records kubectl: reads the objects that a call names before it runs, and again afterwards."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from backout.compensations.context import Context
from backout.compensations.kubernetes import findings
from backout.compensations.kubernetes.cluster import Cluster
from backout.compensations.kubernetes.contents import contents, gate
from backout.compensations.kubernetes.fields import ABSENT, edits, put_back
from backout.compensations.kubernetes.kinds import CLAIM, HOLDERS
from backout.compensations.kubernetes.kubectl import KubectlCommand, NamedObjects
from backout.compensations.kubernetes.objects import (
    Json,
    Ref,
    controller_of,
    present,
    settings,
    uid,
    without_objects,
)
from backout.compensations.kubernetes.ownership import managers, writers
from backout.compensations.kubernetes.session import open_session, resume_session
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, Outcome, Recorder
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
        touched = command.touched(context)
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

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved = intent.saved
        if intent.failure:
            return []
        if "unseen" in saved:
            return [manual(f"ran {intent.summary}", saved["unseen"])]
        cluster = resume_session(saved, context)
        found = list(_changes(cluster, saved, outcome, context))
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
            before = states[ref] = cluster.get(ref)
            if before and present(before) and (command.deletes or manifest in touched.pruned):
                doomed.append(before)
        elif prefix := manifest["metadata"].get("generateName"):
            taken = [each["metadata"]["name"] for each in cluster.every(ref, names_only=True)]
            generated.append(
                {"like": ref, "prefix": prefix[:_GENERATED_PREFIX_LIMIT], "taken": taken}
            )
    holdings = [(each, contents(cluster, each)) for each in doomed]
    held = {Ref.of(each): inside for each, inside in holdings}
    saved |= {
        "objects": context.blobs.put_json(
            [
                {
                    "ref": ref,
                    "before": before,
                    "held": held[ref].objects if ref in held else [],
                    "unread": held[ref].unread if ref in held else [],
                }
                for ref, before in states.items()
            ]
        ),
        "generated": generated,
        "managers": command.field_managers,
        "deletes": command.verb == "delete",
        "incomplete": touched.failed is not None,
        "evicts": command.verb == "drain" and bool(states),
    }
    return Intent(
        summary=shorten(f"kubectl {command.name} {listed(states, 3)}".strip(), 200),
        saved=json.loads(json.dumps(saved)),
        gate=gate(cluster, holdings, context),
        wants_stdout=bool(generated),
    )


def _changes(
    cluster: Cluster, saved: Json, outcome: Outcome, context: Context
) -> Iterator[Finding]:
    target, ours = cluster.target, tuple(saved["managers"])
    entries = context.blobs.get_json(saved["objects"])
    going: dict[str, Json] = {}
    gaps: list[Finding] = []
    later: list[Finding] = []
    for entry in sorted(entries, key=lambda each: Ref(*each["ref"]).type not in HOLDERS):
        ref = Ref(*entry["ref"])
        before, after = present(entry["before"]), present(cluster.get(ref))
        if before and after and uid(before) == uid(after):
            own = _own_work(before, after, ours)
            if not saved["deletes"] and any(edits(settings(before), settings(own))):
                later.append(findings.updated(target, before, own, context))
            continue
        if before:
            # Undo runs backwards, so a holder comes after what it held.
            going |= {uid(each): each for each in (*entry["held"], before)}
            if entry["unread"]:
                why = f"No copy was kept of any {listed(entry['unread'], 10)}, for lack of access."
                gaps.append(manual(f"deleted the contents of {ref}", why, target=target))
        if after and not saved["deletes"] and (outcome.exit_code == 0 or _made_by(after, ours)):
            later.append(findings.created(target, after, context))
    yield from gaps
    for each in sorted(going.values(), key=lambda found: Ref.of(found).type in HOLDERS):
        if (controller_of(each) or {}).get("uid") not in going or Ref.of(each).type == CLAIM:
            yield findings.deleted(target, each, context)
    yield from later


def _own_work(before: Json, after: Json, ours: tuple[str, ...]) -> Json:
    """`after`, without what controllers and other clients wrote while the call ran."""
    theirs = [
        edit
        for edit in edits(settings(before), settings(after))
        if edit.new is not ABSENT
        and (wrote := writers(after, edit.path))
        and not any(name.startswith(ours) for name in wrote)
    ]
    return put_back(after, before, theirs)


def _made_by(found: Json, ours: tuple[str, ...]) -> bool:
    """False if the object is plainly someone else's, who was faster than a call that failed."""
    names = [each["manager"] for each in managers(found)]
    return not names or any(name.startswith(ours) for name in names)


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
