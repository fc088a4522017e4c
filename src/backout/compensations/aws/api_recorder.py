"""Records one AWS API call, from the CLI, from boto3 or from an `aws` step."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from backout.compensations.aws import (
    by_products,
    extras,
    losses,
    other_calls,
    own_things,
    typed_step,
    uncovered,
    watching,
)
from backout.compensations.aws.account import Account, code_of
from backout.compensations.aws.call_ties import ties_of_call
from backout.compensations.aws.changes import Transition
from backout.compensations.aws.credentials import (
    account_of,
    callers_account,
    is_rejected,
    moved,
    pin,
)
from backout.compensations.aws.live_records import left_to_live_check
from backout.compensations.aws.other_accounts import deletes_items, other_owner
from backout.compensations.aws.other_calls import Seen
from backout.compensations.aws.resource import AssignedId
from backout.compensations.aws.services import RESOURCES, route53
from backout.compensations.aws.settling import changes_of
from backout.compensations.aws.spelling import parts_of
from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, NoUndo, Outcome, Recorder
from backout.local.startup.aws import is_read
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError
from backout.model.text import redact


class ApiRecorder(Recorder):
    tool = "aws-api"

    def __init__(self) -> None:
        self._accounts: dict[str, Account] = {}
        """The callers' keys, from `prepare` until `settle`. They are never stored."""
        self._lock = threading.Lock()

    def credentials(self, call: Call) -> dict[str, str]:
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        keys = call.data.get("keys")
        return {name: value or "" for name, value in zip(names, keys, strict=True)} if keys else {}

    def things_written(self, call: Call, context: Context) -> Iterator[str]:
        service, operation, params = (call.data[n] for n in ("service", "operation", "params"))
        if is_read(service, operation) or not call.data.get("keys"):
            return
        account = callers_account(call.data, context)
        if rows := watching.ROWS.get((service, operation)):
            for row in rows:
                yield from (row.resource.id_of(account, key) for key in row.keys(account, params))
        else:
            yield from filter(None, [other_calls.thing_written(account, operation, params)])

    def prepare(self, call: Call, context: Context) -> Intent | None:
        service, operation, params = (call.data[n] for n in ("service", "operation", "params"))
        if is_read(service, operation) or params.get("DryRun") is True:
            return None
        if losses.only_selects(service, params):
            return None
        saved: dict[str, Any] = {
            "id": call.id,
            "operation": operation,
            "reversibility": uncovered.reversibility_of(service, operation, params),
            "command": uncovered.original_command(service, operation, params),
        }
        gate = uncovered.gate_for(service, operation, params)
        try:
            account = callers_account(call.data, context) if call.data.get("keys") else None
        except ClientError as error:
            if not is_rejected(error):
                raise BackoutError(redact(str(error))) from None
            account = None
        if account:
            saved["target"] = pin(account, call.data, call.cwd).model_dump()
            try:
                gate = _look_before(account, operation, params, saved, gate)
                saved["extras"] = extras.before_call(RESOURCES, account, operation, params)
                saved["invoked"] = by_products.before_call(account, operation, params)
            except (BotoCoreError, ClientError) as error:
                raise BackoutError(redact(str(error))) from None
            with self._lock:
                self._accounts[call.id] = account
                # A call that is denied at the gate is never settled.
                for stale in list(self._accounts)[:-1000]:
                    del self._accounts[stale]
        else:
            # The call is about to fail by itself, and there is no point in a person approving it.
            saved["why"] = "Backout could not read the account with the caller's credentials."
            gate = None if call.data.get("keys") else gate
        summary = uncovered.summary_of(service, operation, params)
        return Intent(summary=summary, saved=saved, gate=gate)

    def lacks_undo(self, call: Call, intent: Intent, context: Context) -> NoUndo | None:
        saved = intent.saved
        if "target" not in saved:
            # Keys that AWS rejects can do nothing.
            return None if call.data.get("keys") else NoUndo(saved["why"], "AWS", whole=False)
        why = None if saved.get("own") else saved.get("why")
        why = why or _listed_by_row(call.data["service"], saved)
        return NoUndo(why, saved["target"]["label"]) if why else None

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved = intent.saved
        with self._lock:
            account = self._accounts.pop(saved["id"], None)
        if outcome.exit_code != 0 and outcome.data.get("refused"):
            return []
        target = Target.model_validate(saved["target"]) if "target" in saved else None
        response = outcome.data if outcome.exit_code == 0 else None
        seen = Seen(why=saved.get("why"))
        account = account and replace(account, context=context)
        if account:
            # Without the caller's keys they count as someone else's, which is safe.
            with suppress(BotoCoreError):
                extras.after_call(RESOURCES, account, saved["extras"])
        if target and not account and {"rows", "recipe", "reader"} & saved.keys():
            account = account_of(target, context)
        if account and "params" in saved:
            seen = _look_after(account, saved, response)
        if account and response is not None:
            seen.changes = by_products.after_call(account, saved, seen.changes)
        extra = {"recipe": seen.recipe} if seen.recipe else None
        findings = [_finding(change, target, extra) for change in seen.changes if target]
        if seen.why:
            item = _listed(intent, seen, target, sure=response is not None)
            if account and "params" in saved and item.reversibility == "manual":
                item = item.tied(
                    ties_of_call(account, saved["operation"], saved["params"], seen.part_of)
                )
            findings.append(item)
        return findings

    def call_for(self, step: dict[str, Any], blank: Call, context: Context) -> Call:
        data = typed_step.describe(step, blank.cwd, context)
        return blank.model_copy(update={"tool": self.tool, "data": data})

    def perform(self, call: Call, intent: Intent | None, context: Context) -> Outcome:
        return typed_step.perform(call.data, context)


def _finding(change: Transition, target: Target, extra: dict[str, Any] | None) -> Finding:
    thing = change.thing
    if thing.account.place.service != target.source["service"]:
        target = moved(target, thing.account.place)
    found = change.finding(target, extra)
    return left_to_live_check(thing, found) if thing.resource is route53.RECORD else found


def _look_before(
    account: Account,
    operation: str,
    params: dict[str, Any],
    saved: dict[str, Any],
    gate: str | None,
) -> str | None:
    """Adds the before-state to `saved`. Returns why the call must wait, if it must."""
    if owner := other_owner(account, operation, params):
        saved["why"] = f"It is about a thing in AWS account {owner}, which Backout cannot read."
        gate = gate or ("It deletes items, of which no copy is kept." * deletes_items(params))
        return f"{gate} That is in AWS account {owner}." if gate else None
    rows = watching.ROWS.get((account.place.service, operation), [])
    try:
        seen = {row.name: watching.look_before(row, account, params) for row in rows}
    except ClientError as error:
        if not (operation.startswith("Create") and all(row.role == "create" for row in rows)):
            raise
        # A create destroys nothing, so it need not wait for a person.
        saved["why"] = f"Backout could not read what was there before the call ({code_of(error)})."
        saved["params"] = params
        return None
    reasons = (watching.gate_for(row, account, params, seen[row.name]) for row in rows)
    reason = next(filter(None, reasons), None)
    if not any(row.role == "create" or seen[row.name]["things"] for row in rows):
        harmless = other_calls.look_before(account, operation, params, saved)
        saved["own"] = harmless
        if expires := watching.expiry_gate(account, operation, params):
            gate, saved["why"] = expires, "Turn it off by hand. What expired meanwhile stays lost."
        return reason if rows or harmless else gate
    saved |= {"rows": seen, "params": params}
    if missed := sorted({name for row in rows for name in row.misses(params)}):
        saved["why"] = f"Backout does not record what {', '.join(missed)} changed."
        other_calls.keep_old_values(account, operation, params, saved)
    unseen = [s for row in rows for s in watching.unseen_in(row, account, params, seen[row.name])]
    saved["why"] = " ".join(filter(None, [saved.get("why"), *unseen])) or None
    return reason


def _listed_by_row(service: str, saved: dict[str, Any]) -> str | None:
    """A row may only list some changes. Which ones is known only afterwards."""
    rows = watching.ROWS[service, saved["operation"]] if "rows" in saved else []
    listing = [row for row in rows if row.role != "create" and (row.part or row.resource).by_hand]
    return "Backout may only list this change." if listing else None


def _look_after(account: Account, saved: dict[str, Any], response: Any) -> Seen:
    seen = other_calls.look_after(account, saved, response)
    if "rows" in saved:
        seen.changes += changes_of(account, saved, response)
        rows = watching.ROWS[account.place.service, saved["operation"]]
        if response is None and any(isinstance(row.locate, AssignedId) for row in rows):
            seen.why = seen.why or other_calls.NO_ID
    made = [change for change in seen.changes if change.effect == "create"]
    if len(made) == 1 and (seen.recipe or saved["operation"].startswith(("Create", "Run"))):
        _note_names(made[0], seen, saved, response or {})
    return seen


def _note_names(change: Transition, seen: Seen, saved: dict[str, Any], response: Any) -> None:
    thing, params = change.thing, saved["params"]
    noun = seen.recipe["noun"] if seen.recipe else parts_of(saved["operation"])[2]
    names = [
        *own_things.names_in(noun, params, response, thing.key),
        *thing.resource.aliases(thing, change.after or {}),
    ]
    own_things.note(thing.account, thing.id, noun, names, params)


def _listed(intent: Intent, seen: Seen, target: Target | None, *, sure: bool) -> Finding:
    saved = intent.saved
    notes = ['"backout diff" shows what was there before.'] if seen.old_values else []
    return manual(
        intent.summary,
        f"{seen.why}{'' if sure else ' It may not have taken effect.'}",
        *notes,
        f"The call was: {saved['command']}",
        change_id=seen.change_id,
        effect=seen.effect,
        reversibility=saved.get("reversibility")
        or uncovered.reversibility_of("", saved["operation"], {}),
        target=target,
        details="\n".join(filter(None, [saved["command"], seen.old_values])),
    )
