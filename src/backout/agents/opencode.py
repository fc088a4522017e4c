"""opencode runs no hook commands, so Backout gives it a plugin that does."""

import json
import os
from collections.abc import Iterator

from backout.agents.base import Problem, Setup
from backout.agents.launcher import TIMEOUT_SECONDS, launcher_path

_HEAD = '// Written by "backout install opencode", which replaces this file. Do not edit it.\n'
_PLUGIN = r"""
import { execFile } from "node:child_process"
import { existsSync } from "node:fs"

export const Backout = async ({ client, directory }) => {
  const started = new Set(), sessions = new Map(), calls = new Map(), edits = new Map()
  let servers = [], events = Promise.resolve()

  // A subagent has a session of its own, but its steps belong to the person's conversation.
  const first = async (id) => {
    if (!sessions.has(id)) sessions.set(id, (await client.session.get({ path: { id } })).data)
    return sessions.get(id)?.parentID ? first(sessions.get(id).parentID) : id
  }

  const ask = async (name, session, fields, env) => {
    if (!existsSync(own.launcher)) return {} // The home is gone, so no workspace is enabled.
    const session_id = await first(session), agent_id = session_id === session ? "" : session
    const input = { hook_event_name: name, session_id, agent_id, cwd: directory, ...fields }
    const options = { cwd: directory, env: { ...process.env, ...env }, timeout: own.timeout }
    const answer = await new Promise((resolve) => {
      const done = (error, out, said) => resolve(error ? { deny: said || `${error}` } : out)
      const hook = execFile(own.launcher, ["opencode", name], options, done)
      hook.stdin.on("error", () => {}).end(JSON.stringify(input))
    }).then((out) => (typeof out === "string" ? JSON.parse(out || "{}") : out))
    const toast = { message: answer.warn, variant: "warning" }
    if (answer.warn) client.tui.showToast({ body: toast }).catch(() => {})
    return answer
  }

  const end = async (key, report) => {
    const call = calls.get(key)
    if (!calls.delete(key)) return {}
    return await report(call.fields).finally(call.release)
  }

  const observe = async ({ type, properties: { part, sessionID } }) => {
    if (type === "session.idle") {
      const left = [...calls.keys()].filter((key) => key.startsWith(`${sessionID} `))
      await Promise.all(left.map((key) => end(key, async () => {})))
      await ask(type, sessionID)
    } else if (part?.type === "tool" && part.state.status === "error") {
      const refused = /rejected permission|specified a rule|aborted/.test(part.state.error)
      await end(`${part.sessionID} ${part.callID}`, (fields) =>
        refused
          ? ask("tool.refused", part.sessionID, { tool_calls: [fields] })
          : ask("tool.execute.after", part.sessionID, { ...fields, error: true }))
    }
  }

  return {
    config: async (config) => { servers = Object.keys(config.mcp ?? {}) },
    // opencode does not wait for this hook, so the others do.
    event: async ({ event }) => { events = events.then(() => observe(event)).catch(() => {}) },
    "chat.message": async ({ sessionID, agent, model }, { parts }) => {
      const typed = parts.find((part) => part.type === "text" && !part.synthetic && !part.ignored)
      if (!typed || (await first(sessionID)) !== sessionID) return
      await events
      if (!started.has(sessionID)) await ask("session.start", sessionID)
      started.add(sessionID)
      const fields = { prompt: typed.text, hides_answers: true }
      const { tell, show } = await ask("chat.message", sessionID, fields)
      if (tell) parts.push({ ...typed, id: `${typed.id}0`, text: tell, synthetic: true })
      if (!show) return
      // An ignored part is shown and never sent. Only an error keeps the model from being called.
      const answer = [{ type: "text", text: show, ignored: true }]
      const body = { noReply: true, agent, model, parts: answer }
      await client.session.prompt({ path: { id: sessionID }, body })
      if (process.argv.includes("run")) console.log(show) // It prints only the model's words.
      // This takes the place of the toast that says that the prompt failed.
      const toast = { message: "Backout answered", variant: "info", duration: 1000 }
      setTimeout(() => client.tui.showToast({ body: toast }).catch(() => {}), 150)
      throw new Error("Backout answered /rollback, so the model was not called.")
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      const server = servers.filter((each) => tool.startsWith(`${each}_`)).sort().pop()
      // Some models use the same call id again in a later reply.
      const fields = { tool_name: tool, tool_input: args, tool_use_id: crypto.randomUUID() }
      fields.mcp_name = server && tool.slice(server.length + 1)
      const key = `${sessionID} ${callID}`, call = { fields, release: () => {} }
      await end(key, async () => {})
      calls.set(key, call)
      // Edits of one reply would run at once, and no step could tell which change is its own.
      if (own.edits.includes(tool) && existsSync(own.launcher)) {
        const earlier = edits.get(sessionID)
        const ended = new Promise((resolve) => { call.release = resolve })
        edits.set(sessionID, Promise.all([earlier, ended]).then(() => {}))
        await earlier
      }
      await events
      if (!calls.has(key)) throw new Error("Tool execution aborted")
      const { deny } = await ask("tool.execute.before", sessionID, fields)
      if (!deny) return
      await end(key, async () => {})
      throw new Error(deny)
    },
    "shell.env": async ({ sessionID, callID }, output) => {
      const call = calls.get(`${sessionID} ${callID}`)
      if (!call) return // The person's own terminal.
      const { env, deny } = await ask("shell.env", sessionID, {}, output.env)
      if (deny) throw new Error(deny)
      if (env) Object.assign(output.env, env, { [own.variable]: call.fields.tool_use_id })
    },
    "tool.execute.after": async ({ sessionID, callID }, output) => {
      const tool_response = { exit: output?.metadata?.exit }
      const { tell } = await end(`${sessionID} ${callID}`, (fields) =>
        ask("tool.execute.after", sessionID, { ...fields, tool_response }))
      if (tell && typeof output?.output === "string") output.output += `\n\n${tell}`
    },
    dispose: async () => {
      await events
      for (const session of started) await ask("dispose", session)
    },
  }
}
"""


class OpencodeSetup(Setup):
    folder_name, folder_variable = ".config", "XDG_CONFIG_HOME"
    hooks_name = "opencode/plugins/backout.js"

    def has_hooks(self, text: str) -> bool:
        return text == self.add_hooks("")

    def add_hooks(self, text: str) -> str:
        if self.remove_hooks(text).strip():
            raise ValueError("it is not Backout's plugin, and needs another name")
        own = {
            "launcher": launcher_path(self.home),
            "timeout": TIMEOUT_SECONDS * 1000,
            "edits": list(self.agent.file_tools),
            "variable": self.agent.call_variable,
        }
        return f"{_HEAD}const own = {json.dumps(own)}\n{_PLUGIN}"

    def remove_hooks(self, text: str) -> str:
        return "" if _HEAD.strip() in text else text

    def problems(self, workspace: str) -> Iterator[Problem]:
        if os.environ.get("OPENCODE_PURE", "").lower() in ("1", "true"):
            yield "failed", "OPENCODE_PURE turns plugins off, and so recording. Unset it."


SETUP = OpencodeSetup
