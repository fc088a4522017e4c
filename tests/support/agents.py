"""The real agent clients, with a script on loopback in place of a model."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

from tests.support.tools import need

_IDS = count(1)
_USAGE = {"input_tokens": 1, "output_tokens": 1}


def _anthropic(calls):
    message = {"id": f"msg_{next(_IDS)}", "role": "assistant", "model": "scripted", "content": []}
    yield {"type": "message_start", "message": {**message, "type": "message", "usage": _USAGE}}
    blocks = [
        (
            {"type": "tool_use", "id": f"toolu_{next(_IDS)}", "name": name, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(given)},
        )
        for name, given in calls
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "done"})]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": reason, "usage": _USAGE}
    yield {"type": "message_stop"}


def _openai(calls):
    response = {"id": f"resp_{next(_IDS)}"}
    yield {"type": "response.created", "response": response}
    said = {"type": "message", "role": "assistant"}
    items = [
        {"name": name, "call_id": f"call_{next(_IDS)}"}
        | (
            {"type": "custom_tool_call", "input": given}
            if isinstance(given, str)
            else {"type": "function_call", "arguments": json.dumps(given)}
        )
        for name, given in calls
    ] or [said | {"content": [{"type": "output_text", "text": "done"}]}]
    for item in items:
        yield {"type": "response.output_item.done", "item": item}
    usage = _USAGE | {"total_tokens": 2}
    yield {"type": "response.completed", "response": response | {"usage": usage, "output": items}}


def _chat(calls):
    chunk = {"id": f"chat_{next(_IDS)}", "object": "chat.completion.chunk", "model": "scripted"}
    asked = [
        {"index": index, "id": f"call_{next(_IDS)}", "type": "function"}
        | {"function": {"name": name, "arguments": json.dumps(given)}}
        for index, (name, given) in enumerate(calls)
    ]
    delta = {"role": "assistant"} | ({"tool_calls": asked} if calls else {"content": "done"})
    yield chunk | {"choices": [{"index": 0, "delta": delta}]}
    reason = "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage}


def _google(calls):
    parts = [{"functionCall": {"name": name, "args": given}} for name, given in calls]
    content = {"role": "model", "parts": parts or [{"text": "done"}]}
    yield {"candidates": [{"content": content, "finishReason": "STOP"}]}


class ScriptedModel(ThreadingHTTPServer):
    """Answers each request that offers tools with the script's next reply, and then with "done".

    A reply is one `(tool, input)` or a list of them, to be run in parallel.
    """

    daemon_threads = True

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            calls = []
            if body.get("tools") and "count" not in self.path:
                self.server.requests.append(body)
                calls = self.server.script.pop(0) if self.server.script else []
            routes = {"/messages": _anthropic, "/responses": _openai, "/chat/": _chat}
            speak = next((each for part, each in routes.items() if part in self.path), _google)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in speak(calls if isinstance(calls, list) else [calls]):
                kind = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.script, self.requests = [], []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    @property
    def heard(self):
        """All that the client told the model in its latest request."""
        return json.dumps({k: v for k, v in self.requests[-1].items() if k != "tools"})


@contextmanager
def scripted_model():
    with ScriptedModel() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


def configure_client(agent, env, model):
    """Writes the settings that a user of that endpoint would have. Returns variables to add."""
    home = Path(env["HOME"])
    if agent == "claude-code":
        return {
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "SHELL": "/bin/bash",
        }
    if agent == "copilot":
        endpoint = {"COPILOT_PROVIDER_BASE_URL": f"{model.url}/v1", "COPILOT_MODEL": "scripted"}
        return endpoint | {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}
    if agent == "opencode":
        (folder := home / ".config/opencode").mkdir(parents=True, exist_ok=True)
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{model.url}/v1"}}
        providers = {"local": provider | {"models": {"scripted": {}, "gpt-5": {}}}}
        settings = {"model": "local/scripted", "permission": "allow", "provider": providers}
        (folder / "opencode.json").write_text(json.dumps(settings))
        # Otherwise it tries to install the plugin API's package before it loads any plugin.
        (folder / "node_modules").mkdir()
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        (folder / "package-lock.json").write_text(json.dumps(lock))
        (folder / ".npmrc").write_text(f"registry={model.url}\nfetch-retries=0\n")
        unwanted = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return {f"OPENCODE_DISABLE_{each}": "1" for each in unwanted}
    (home / f".{agent}").mkdir(exist_ok=True)
    if agent == "codex":
        (home / ".codex/config.toml").write_text(
            'model = "gpt-5.5"\nmodel_provider = "scripted"\n'
            'sandbox_mode = "danger-full-access"\ncheck_for_update_on_startup = false\n\n'
            "[analytics]\nenabled = false\n\n[features]\nplugins = false\napps = false\n\n"
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{model.url}/v1"\n'
            'wire_api = "responses"\n'
        )
        return {}
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "model": {"name": "gemini-2.5-flash"},
    }
    (home / ".gemini/settings.json").write_text(json.dumps(settings, indent=2))
    return {"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": "dummy"}


def run_client(agent, env, workspace, prompt, *options, expect=0):
    """One request, from start to exit. Returns what the client printed."""
    programs = need("agents-node22" if agent in ("opencode", "copilot") else "agents") / "bin"
    command = {
        "claude-code": ["claude", "-p", prompt, "--allowedTools=Bash,Write,Edit,NotebookEdit"],
        "codex": ["codex", "exec", "--skip-git-repo-check", prompt],
        "gemini": ["gemini", "--approval-mode", "yolo", "-p", prompt],
        "opencode": ["opencode", "run", *prompt.split()],
        "copilot": ["node", programs / "copilot", "--allow-all", "--bash-env", "-p", prompt],
    }[agent]
    done = subprocess.run(
        [programs / command[0], *command[1:], *options],
        cwd=workspace,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr
