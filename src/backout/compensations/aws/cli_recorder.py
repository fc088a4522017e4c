"""Records one run of the `aws` command, by loading the botocore handler into it as a plugin."""

import configparser
import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from backout.compensations.aws import uncovered
from backout.compensations.aws.credentials import config_files
from backout.compensations.aws.manifest import folded
from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, NoUndo, Outcome, Recorder
from backout.compensations.shared.arguments import parse
from backout.local import startup
from backout.local.startup.aws import SETTINGS_VARIABLE, is_read
from backout.model.change import Finding
from backout.model.text import command_line, summarize

_PLUGIN_PATH = "cli_legacy_plugin_path"
_LOCAL = {"configure", "sso", "login", "logout", "history", "help"}
"""Commands that work on the configuration and credentials themselves."""
_READS = {"ls", "wait", "help", "presign", "tail", "update-kubeconfig"}
_GLOBAL_OPTIONS = """profile region output query color endpoint endpoint-url ca-bundle
    cli-read-timeout cli-connect-timeout cli-binary-format cli-error-format"""


class CliRecorder(Recorder):
    tool = "aws"

    def prepare(self, call: Call, context: Context) -> Intent | None:
        words = parse(call.argv[1:], valued=_GLOBAL_OPTIONS).words
        if not words or words[0] in _LOCAL:
            return None
        verb = words[1] if len(words) > 1 else ""
        operation = verb.title().replace("-", "")
        reads = verb in _READS or is_read(words[0], operation)
        loaded = Path(call.folder, "loaded")
        env = _plugin_env(call, context, loaded)
        return Intent(
            # The arguments may hold secrets in any shape. Each API call names what it changes.
            summary=summarize(command_line(["aws", *words[:2]])),
            saved={
                "loaded": str(loaded),
                "reads": reads or words[-1] == "help",
                "command": summarize(command_line(["aws", *call.argv[1:]]), context.env, 2000),
            },
            quiet=reads,
            collects=True,
            env=env,
            gate=None if env or words[-1] == "help" else _blind_gate(words[0], operation, call),
        )

    def lacks_undo(self, call: Call, intent: Intent, context: Context) -> NoUndo | None:
        why = "Backout's plugin cannot load in this AWS CLI."
        return None if intent.env or intent.quiet else NoUndo(why, "AWS", whole=False)

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved = intent.saved
        if saved["reads"] or outcome.nested or Path(saved["loaded"]).exists():
            return folded(outcome.nested, context)
        why = (
            "Backout's plugin did not load in this AWS CLI, so it saw none of the command's "
            'calls. "backout diff" shows the command.'
        )
        return [manual(intent.summary, why, details=saved["command"])]


def _blind_gate(service: str, operation: str, call: Call) -> str | None:
    """Without the plugin no API call can wait, so the command is judged by its words."""
    if {"--dryrun", "--dry-run"} & set(call.argv):
        return None
    removes = service == "s3" and (operation in ("Rm", "Rb") or "--delete" in call.argv)
    if removes or uncovered.gate_for(service, operation, {}):
        return "It deletes or sends something, and Backout's plugin cannot load in this AWS CLI."
    return None


def _plugin_env(call: Call, context: Context, loaded: Path) -> dict[str, str]:
    """Variables that point the CLI at a copy of its configuration which names the plugin."""
    config = configparser.RawConfigParser()
    try:
        config.read(config_files(context.env, call.cwd)["config_file"])
    except (configparser.Error, UnicodeDecodeError):
        return {}
    folder = Path(call.folder, "plugin")
    folder.mkdir(exist_ok=True)
    # Version 1 may have loaded the start-up hook. Under the same name, the plugin is that hook.
    shutil.copytree(startup.__path__[0], folder / startup.COPY, dirs_exist_ok=True)
    plugins = dict(config["plugins"]) if "plugins" in config else {}
    env = {"AWS_CONFIG_FILE": str(folder / "config")}
    version = _major_version(call, context, folder)
    if version == "1":
        env["PYTHONPATH"] = _joined(context.env.get("PYTHONPATH"), folder)
    elif version == "2":
        # Without a path, version 2 ignores the plugins that the user set up for version 1.
        plugins = plugins if _PLUGIN_PATH in plugins else {}
        plugins[_PLUGIN_PATH] = _joined(plugins.get(_PLUGIN_PATH), folder)
    else:
        return {}
    config["plugins"] = {**plugins, "backout": f"{startup.COPY}.aws"}
    with open(env["AWS_CONFIG_FILE"], "w") as copy:
        config.write(copy)
    restore = {name: context.env.get(name) for name in env}
    settings = {"parent": call.id, "loaded": str(loaded), "restore": restore}
    return {**env, SETTINGS_VARIABLE: json.dumps(settings)}


def _major_version(call: Call, context: Context, folder: Path) -> str | None:
    """Each version needs a setting that the other cannot bear. None if this CLI is unknown, or
    is a version 1 that cannot import the plugin and so would crash."""
    program = Path(call.argv[0]).resolve()
    with program.open("rb") as start:
        first_line = start.readline(200)
    # A version manager's wrapper chooses the program by the current folder.
    wrapper = first_line.startswith(b"#!") and b"python" not in first_line
    name = f"aws:version:{program}:{program.stat().st_mtime_ns}:{call.cwd if wrapper else ''}"
    if version := context.blobs.recall(name):
        return str(version)
    (folder / "probe").write_text("[plugins]\nprobe = backout_probe\n")
    (folder / "backout_probe.py").write_text("def awscli_initialize(events): pass\n")
    env = {name: value for name, value in context.env.items() if "PROFILE" not in name}
    env["AWS_CONFIG_FILE"] = str(folder / "probe")
    env["PYTHONPATH"] = _joined(env.get("PYTHONPATH"), folder)
    done = context.run([call.argv[0], "--version"], cwd=call.cwd, env=env)
    found = re.search(r"aws-cli/(\d+)\.", done.stdout + done.stderr)
    if found:
        context.blobs.remember(name, found[1])
    return found[1] if found else None


def _joined(path: str | None, folder: Path) -> str:
    return os.pathsep.join(filter(None, [path, str(folder)]))
