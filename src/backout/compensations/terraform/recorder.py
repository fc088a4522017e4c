"""Records calls to terraform and tofu.

An apply is split in two: Backout saves the plan and reads it, then the caller applies that file.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, Outcome, Recorder
from backout.compensations.shared.guarded import run_guarded, wait_for_the_stopped
from backout.compensations.terraform import other_writes
from backout.compensations.terraform.adapter import APPLY_TIMEOUT, TerraformProgram
from backout.compensations.terraform.applied import ApplyRecord, last_applied
from backout.compensations.terraform.arguments import TerraformCommand
from backout.compensations.terraform.configuration import Configuration
from backout.compensations.terraform.findings import ApplyFindings
from backout.compensations.terraform.location import StateLocation
from backout.compensations.terraform.plan import TerraformPlan
from backout.compensations.terraform.state import State
from backout.model.change import Finding
from backout.model.errors import BackoutError, BadInput, TargetUnavailable
from backout.model.text import listed
from backout.model.typed_steps import TerraformStep

_VARIABLES = "var var-file"
_PLAN_ONLY = "destroy refresh refresh-only replace invoke target target-file exclude exclude-file"
_APPLY_ONLY = "auto-approve backup state-out suppress-forget-errors"
_STARTED = re.compile(r"ing\.\.\.|apply_start")


class TerraformRecorder(Recorder):
    def __init__(self, tool: str) -> None:
        self.tool = tool

    def prepare(self, call: Call, context: Context) -> Intent | None:
        args = TerraformCommand.parse(call.argv[1:], call.cwd, context.env)
        if other_writes.only_reads(args) or not os.path.isdir(args.folder):
            return None
        location = StateLocation.find(self.tool, call.argv[0], args, context.env)
        program = TerraformProgram(location.program, location.folder, context.env, context)
        if args.command in ("apply", "destroy"):
            return self._prepare_apply(call, args, location, program, context)
        saved: dict[str, Any] = {"command": args.command, "site": location.model_dump()}
        saved["back"] = other_writes.way_back(location, args) or ""
        if args.command in other_writes.ON_STATE:
            saved["addresses"] = args.words[: 1 if args.command == "import" else 2]
            saved["state"] = context.blobs.put_json(location.state(program).model_dump())
        summary, gate = other_writes.summary(self.tool, args), other_writes.gate(self.tool, args)
        return Intent(summary=summary, saved=saved, gate=gate)

    def _prepare_apply(
        self,
        call: Call,
        args: TerraformCommand,
        location: StateLocation,
        program: TerraformProgram,
        context: Context,
    ) -> Intent:
        summary = f"{self.tool} {args.command} in {location.folder}"
        if location.backend_type in ("remote", "cloud"):
            raise BackoutError("It runs on a remote service, where Backout cannot check its plan.")
        if args.value("state-out"):
            raise BackoutError("With -state-out, Backout cannot tell which state to undo from.")
        file, shown = Path(call.folder, "backout.tfplan"), ""
        if mistake := _mistake(args):
            return Intent(summary=summary, quiet=True, failure=(1, f"Error: {mistake}\n"))
        if args.words:
            # A copy, since the file could be rewritten while the step waits at the gate.
            shutil.copyfile(Path(args.folder, args.words[0]), file)
        else:
            options = args.without(_APPLY_ONLY) + ["-destroy"] * (args.command == "destroy")
            code, shown, errors = program.cmd("plan", private=options, input=False, out=file)
            if code:
                return Intent(summary=summary, quiet=True, show=shown, failure=(code, errors))
        plan, before = TerraformPlan.read(program, file), location.state(program)
        lasting = [each for each in args.only(["var-file"]) if call.folder not in each]
        configuration = Configuration.save(file, plan, location.folder, lasting, context)
        applied = ApplyRecord(
            configuration=context.blobs.put_json(configuration.model_dump()),
            previous=last_applied(before.lineage, context)["latest"],
            plan=plan,
            before=before,
        )
        # A saved plan has its variables, and older releases refuse to be given them again.
        again = configuration.ephemeral or not configuration.files or args.words
        options = args.without(_VARIABLES if args.words else f"{_VARIABLES} {_PLAN_ONLY}")
        return Intent(
            summary=summary,
            saved={
                "site": location.model_dump(),
                "applied": context.blobs.put_json(applied.model_dump()),
            },
            gate=self._gate(plan),
            argv=[location.program, *args.leading, "apply", *options, str(file)],
            env={
                "TF_CLI_ARGS": "",
                "TF_CLI_ARGS_apply": shlex.join(args.only(_VARIABLES) if again else []),
            },
            show=_without_repeats(shown) if args.on("json") else shown,
            prompt=self._prompt(args, plan, location),
            wants_stdout=True,
            fixed=True,
        )

    def _gate(self, plan: TerraformPlan) -> str | None:
        lists = {"destroy": plan.doing("delete") + plan.deposed, "replace": plan.doing("replace")}
        parts = [
            f"{verb} {listed(addresses, 10)}" for verb, addresses in lists.items() if addresses
        ]
        if not parts:
            return None
        return f"{self.tool} plans to {' and '.join(parts)}. Their data cannot be brought back."

    def _prompt(self, args: TerraformCommand, plan: TerraformPlan, location: StateLocation) -> str:
        refreshes = args.on("refresh-only") and plan.drifted
        acts = plan.touched or plan.deposed or plan.changes_outputs or plan.invokes or refreshes
        if args.words or args.on("auto-approve") or not acts:
            return ""
        destroys = args.command == "destroy" or args.on("destroy")
        question = (
            "really want to destroy all resources" if destroys else "want to perform these actions"
        )
        where = "" if location.workspace == "default" else f' in workspace "{location.workspace}"'
        return (
            f"\nDo you {question}{where}?\n"
            "  Only 'yes' will be accepted to approve.\n\n  Enter a value: "
        )

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved = intent.saved
        if not saved:
            return []
        location = StateLocation.model_validate(saved["site"])
        wait_for_the_stopped(context)
        env = location.pinned(context.env)
        program = TerraformProgram(location.program, location.folder, env, context)
        if "applied" not in saved:
            states = None
            if "state" in saved:
                before = State.model_validate(context.blobs.get_json(saved["state"]))
                states = before, location.state(program)
            elif outcome.exit_code and saved["command"] != "test":
                return []
            return other_writes.findings(location, saved, intent.summary, states, context)
        applied = ApplyRecord.load(saved["applied"], context)
        applied = applied.model_copy(update={"after": location.state(program)})
        if applied.before.instances and applied.after.lineage != applied.before.lineage:
            raise TargetUnavailable(
                f"The state of {location.folder} is not the one that the step changed."
            )
        if outcome.exit_code == 1 and not _STARTED.search(outcome.stdout):
            # Declined, locked out, or stale: what changed meanwhile is not the step's to undo.
            if applied.after.instances == applied.before.instances:
                return []
            why = "The apply stopped before it touched a resource, so this is someone else's work."
            return [manual(f"the state of {location.folder} changed during the step", why)]
        found = ApplyFindings(location, applied, outcome.exit_code, context).all()
        if outcome.exit_code and Path(location.folder, "errored.tfstate").exists():
            why = "Its changes are only in errored.tfstate, so they are not recorded one by one."
            push = location.by_hand("state push", ["errored.tfstate"])
            found.append(manual(f"{self.tool} could not save its state", why, command=push))
        return found

    def perform(self, call: Call, intent: Intent | None, context: Context) -> Outcome:
        if intent is None or intent.failure:
            return super().perform(call, intent, context)
        argv, env = intent.argv or call.argv, {**context.env, **intent.env}
        done = run_guarded(argv, call.cwd, env, context, what=self.tool, timeout=APPLY_TIMEOUT)
        return Outcome(
            exit_code=done.returncode, stdout=intent.show + done.stdout, stderr=done.stderr
        )

    def call_for(self, step: dict[str, Any], blank: Call, context: Context) -> Call:
        typed = TerraformStep.model_validate(step)
        program, folder = context.which(typed.program), Path(blank.cwd, typed.dir)
        if program is None:
            raise BadInput(f"Cannot find {typed.program}. Install it, or put it on PATH.")
        if not folder.is_dir():
            raise BadInput(f'{folder} is not a folder. Set "dir" to where the .tf files are.')
        files = [folder / name for name in typed.var_files]
        if missing := [str(file) for file in files if not file.is_file()]:
            raise BadInput(f'Cannot find {missing[0]}. "var_files" are relative to "dir".')
        if typed.vars:
            files.append(Path(blank.folder, "step.tfvars.json"))
            files[-1].touch(mode=0o600)
            files[-1].write_text(json.dumps(typed.vars, default=str))
        argv = TerraformProgram(program, folder, {}, context).generate_cmd_string(
            typed.action, "-auto-approve", "-no-color", var_file=files, target=typed.targets
        )
        return blank.model_copy(update={"tool": self.tool, "argv": argv, "cwd": str(folder)})


def _mistake(args: TerraformCommand) -> str | None:
    """What Terraform would refuse, and splitting the apply in two would let through."""
    if args.words[1:] or (args.words and args.command == "destroy"):
        return "Too many command line arguments. Only apply takes a plan file, and only one."
    if args.words and not Path(args.folder, args.words[0]).is_file():
        return f'Failed to load "{args.words[0]}" as a plan file: there is no such file.'
    if args.on("json") and not args.words and not args.on("auto-approve"):
        return "Plan file or auto-approve required: -json cannot ask for approval."
    if args.value("out") or args.on("detailed-exitcode") or args.value("generate-config-out"):
        return f"{args.command} does not take the options that only plan takes."
    return None


def _without_repeats(stream: str) -> str:
    """Applying the file prints the version and the planned changes again."""
    repeated = re.compile(r'"type":"(?:version|planned_change)"')
    return "".join(line for line in stream.splitlines(True) if not repeated.search(line))
