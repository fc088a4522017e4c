"""The Markdown that the Temporal web UI shows for a task and for a rollback.

A page is drawn when it is asked for, by `worker/queries.py`, and is never part of history.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote as url_quote

from backout.model.approvals import gate_question, hold_question, next_to_confirm, proofs_of
from backout.model.audit import Site
from backout.model.entries import Gate, Note, Rejected
from backout.model.rollback import WAITING, Item, RollbackState
from backout.model.task import Progress
from backout.model.text import count, fenced, safe_part, shorten
from backout.planning.items import pack_items
from backout.planning.safe.secret_forms import without_secrets
from backout.planning.search import state_of
from backout.planning.selection import notable_first
from backout.workflows import markup
from backout.workflows.markup import code, link, query, search_link, shown, signal, table

MAX_ROWS = 2_000
_MEMO_LINES = 40
_NAMED_ONE_BY_ONE = 500
_MAX_COMMAND_BYTES = 120_000
"""Linux takes 128 KiB in one argument."""
_VALUE_LINES, _VALUE_BYTES = 4, 100

Values = tuple[Sequence[str], Sequence[str]]
"""The lines that a change took out, and those that it put in."""


@dataclass(frozen=True)
class Reader:
    """How a page gets from a home's items to what it may show of them."""

    safe: Callable[[Item], Item] = lambda item: item
    values: Callable[[Item], Values] | None = None


def task_page(site: Site, task: str, progress: Progress, rollbacks: Sequence[str] = ()) -> str:
    return _fitted(site, lambda most: _task(site, task, progress, rollbacks, most))


def rollback_page(site: Site, state: RollbackState, reader: Reader | None = None) -> str:
    return _fitted(site, _RollbackPage(site, state, reader or Reader()).blocks)


def report_lines(state: RollbackState) -> list[str]:
    """The report for the memo, which stays readable when no worker runs."""
    chosen = notable_first([item for item in state.items if item.selected], _MEMO_LINES)
    lines = [
        shorten(safe_part(f"{each.item} {each.label}: {each.result}, {each.detail}"), 300)
        for each in chosen
    ]
    if more := state.selected - len(chosen):
        lines.append(f"and {more:,} more, in the history. In all: {_tally(Counter(state.counts))}")
    return lines


def _fitted(site: Site, blocks: Callable[[int], Iterable[str]]) -> str:
    """Drawn with fewer rows until it fits, so that no command is ever cut."""
    most = MAX_ROWS
    while True:
        page = "\n\n".join(filter(None, blocks(most)))
        size = len(url_quote(page, safe=""))
        if size <= site.max_bytes or not most:
            return page
        most = int(min(most, page.count("\n")) * site.max_bytes / size * 0.9)


def _task(
    site: Site, task: str, progress: Progress, rollbacks: Sequence[str], most: int
) -> list[str]:
    rows = {row.step: (row.summary, row.state, f"{row.changes:,}") for row in progress.recent}
    for number, start in progress.open.items():
        rows[number] = (start.summary, "waiting" if number in progress.gates else "running", "")
    steps, owner = progress.next_step - 1, progress.header.owner if progress.header else None
    states = dict.fromkeys((progress.state, state_of(progress).replace("open", "running")))
    blocks = [f"**{', '.join(states)}**, {count(steps, 'step')}", *_rejected(progress)]
    gates = list(progress.gates.values())
    for gate in gates[: max(most, 1)]:
        blocks += _gate(site, task, gate, owner, rows.get(gate.step, [""])[0])
    if gates[max(most, 1) :]:
        blocks.append(f"{len(gates):,} steps wait in all. The `state` query has their gates.")
    for held in progress.holds[: max(most, 1)] if progress.state == "running" else ():
        blocks += [
            f"Step {held} broke the task's limits. To let the task go on:",
            *_approve(site, task, {"step": held}, hold_question(progress.seed, held), owner),
        ]
    if block := progress.quality_block:
        blocks += _quality_block(site, task, block, owner)
    blocks += map(shown, progress.approvals)
    runs = [search_link(site, "Every run of this task", f"WorkflowId = '{task}'")]
    if progress.previous_run:
        runs.append(link(site, "The earlier steps", task, progress.previous_run))
    blocks.append(" · ".join(runs))
    if rollbacks:
        blocks.append(f"Rollbacks: {', '.join(link(site, each, each) for each in rollbacks)}")
    newest = sorted(rows)[-most:] if most else []
    if hidden := steps - len(newest):
        blocks += [
            f"This page leaves out {count(hidden, 'earlier step')}. To list them all:",
            _as_a_client(site, ["log", "--task", task]),
        ]
    cells = (
        (str(number), code(safe_part(rows[number][0])), *map(shown, rows[number][1:]))
        for number in newest
    )
    blocks.append(table(("Step", "What", "State", "Changes"), cells))
    if any(row.changes for row in progress.recent):
        start_it = ["--type", "Rollback", "--task-queue", site.task_queue]
        blocks += [
            "To propose a rollback, which then waits for a person:",
            markup.temporal(site, "start", start_it, {"task": task}),
        ]
        if site.contents:
            blocks += ["To read the diffs:", query(site, task, "diff", {})]
    return blocks


def _as_a_client(site: Site, *lines: Sequence[str]) -> str:
    where = {"ADDRESS": site.address, "NAMESPACE": site.namespace, "TASK_QUEUE": site.task_queue}
    variables = [f"BACKOUT_{name}={markup.word(value)}" for name, value in where.items()]
    first, *rest = (" ".join(map(markup.word, line)) for line in lines)
    return fenced(" \\\n  ".join([*variables, f"backout {first}", *rest]))


def _quality_block(site: Site, task: str, block: Note, owner: str | None) -> list[str]:
    by = owner or (site.approvers[0] if len(site.approvers) == 1 else "NAME")
    said = f"{block.by or 'someone'}: {block.text or 'no reason was given'}"
    command = ["force-pass", "--task", task], ["--by", by, "--reason", "TEXT", "--key", "auto"]
    return [
        f"**Its rollbacks are blocked** by {shown(said)}",
        "To let them go on, with your reason in place of TEXT:",
        _as_a_client(site, *command)
        if site.approvers
        else signal(site, task, "force-pass", {"by": by, "reason": "TEXT"}),
    ]


def _gate(site: Site, task: str, gate: Gate, owner: str | None, summary: str) -> list[str]:
    # With the key, a command from a stale page cannot answer the step's next question.
    answer = {"step": gate.step, "gate": gate.key}
    return [
        f"Step {gate.step} waits for approval: {shown(gate.reason)}",
        summary and f"The step is: {code(safe_part(summary))}",
        *_approve(site, task, answer, gate_question(gate), owner),
        "To refuse, send `deny` in place of `approve`."
        if not site.approvers
        else f"To refuse, send `deny` with the input {code(json.dumps({'step': gate.step}))}.",
    ]


def _approve(
    site: Site, task: str, answer: Mapping[str, object], question: str, owner: str | None
) -> list[str]:
    if not site.approvers:
        return [signal(site, task, "approve", {**answer, "by": owner or "NAME"})]
    what = ["--step", str(answer["step"]), "--question", question]
    return markup.signed_signal(site, task, "approve", what, owner)


class _RollbackPage:
    def __init__(self, site: Site, state: RollbackState, reader: Reader) -> None:
        self.site, self.state, self.reader = site, state, reader
        self.id = state.rollback or ""
        self.chosen = [item for item in state.items if item.selected]

    def blocks(self, most: int) -> list[str]:
        state = self.state
        task = link(self.site, state.task, state.task)
        detail = state.detail and f": {shown(state.detail)}"
        blocks = [f"**{state.phase}**: rollback of task {task}{detail}"]
        if state.confirmed_by:
            blocks.append(f"Confirmed by **{shown(' and '.join(state.confirmed_by))}**")
            blocks.append(shown(proofs_of(state.confirmed_by, state.signed_with)))
        blocks += _rejected(state)
        if state.phase in WAITING:
            return blocks + (self._plan(most) if state.plan else self._offer(most))
        if state.step:
            return blocks + self._report(most)
        return blocks + (self._not_undone(most) if state.phase == "refused" else [])

    def _offer(self, most: int) -> list[str]:
        state, offered = self.state, len(self.state.items) + self.state.omitted
        rows = self._rows(state.items, most)
        cells = [
            (item.item, "yes" * item.selected, shown(item.label), ", ".join(item.marks) or "exact")
            for item in rows
        ]
        return [
            f"**{count(offered, 'change')}, {state.selected:,} ticked**{self._totals()}",
            *self._select(most),
            *self._left_out(offered - len(rows)),
            *self._with_values(("#", "Ticked", "Change", "Undo is"), rows, cells),
        ]

    def _select(self, most: int) -> list[str]:
        names: Sequence[str] = [item.item for item in self.chosen]
        if not names:
            example = {"items": ["ITEM"], "force": []}
            return ["Name what to undo:", signal(self.site, self.id, "select", example)]
        if len(names) > min(most, _NAMED_ONE_BY_ONE):
            names = pack_items(names)
        command = signal(self.site, self.id, "select", {"items": list(names), "force": []})
        limit = min(_MAX_COMMAND_BYTES, self.site.max_bytes // 4)
        if len(self.chosen) == self.state.selected and len(command) <= limit:
            return ["To plan the undo of all that is ticked:", command]
        return [
            "The ticked items do not fit in a command here. Name steps, ranges or items:",
            signal(self.site, self.id, "select", {"items": ["FIRST-LAST"], "force": []}),
        ]

    def _plan(self, most: int) -> list[str]:
        state, rows = self.state, self._rows(self.chosen, most)
        check = state.header.check_after_rollback
        cells = [(item.item, shown(item.label), _undo(item)) for item in rows]
        unselected = len(state.items) + state.omitted - state.selected
        return [
            f"**{count(state.selected, 'item')} to undo**{self._totals()}",
            f"Not selected: {count(unselected, 'other change')}." if unselected else "",
            *(
                f"On {shown(each.target)}: {shown(each.problem or f'runs as {each.runs_as}')}"
                for each in state.targets
            ),
            f"Afterwards it runs: {code(safe_part(check))}" if check else "",
            "Nothing is undone until this plan is confirmed:",
            *self._confirm(state.plan or ""),
            *self._left_out(state.selected - len(rows)),
            *self._with_values(("#", "Change", "Undo"), rows, cells),
        ]

    def _confirm(self, plan: str) -> list[str]:
        by = next_to_confirm(self.state.header, self.state.confirmed_by)
        if self.site.approvers:
            return markup.signed_signal(self.site, self.id, "confirm", ["--plan", plan], by)
        return [signal(self.site, self.id, "confirm", {"plan": plan, "by": by or "NAME"})]

    def _report(self, most: int) -> list[str]:
        state, rows = self.state, self._rows(self.chosen, most)
        cells = ((i.item, shown(i.label), i.result or "pending", shown(i.detail)) for i in rows)
        left = state.remaining
        blocks = [
            f"**{count(state.selected, 'item')}**: {_tally(Counter(state.counts)) or 'pending'}",
            f"Check after rollback: {shown(state.check.text)}" if state.check else "",
            f"Still changed: {_tally(Counter(left.counts))}" if left and left.counts else "",
            *self._left_out(state.selected - len(rows)),
            table(("#", "Item", "Result", "Detail"), cells),
        ]
        blocks += self._by_hand([item for item in rows if item.result in ("failed", "in_doubt")])
        if left:
            still = [(each.item, shown(each.label), each.why) for each in left.changes[:most]]
            more = sum(left.counts.values()) - len(still)
            blocks += [
                table(("#", "Still changed", "Why"), still) if left.counts else "",
                left.verdict,
                f"and {more:,} more, which `backout log` lists" if more else "",
            ]
        return blocks

    def _not_undone(self, most: int) -> list[str]:
        """Without a plan or a tick, the items come from history alone: the home is lost."""
        state, rows = self.state, self._rows(self.state.items, most)
        cells = ((item.item, shown(item.label), _undo(item)) for item in rows)
        return [
            *self._left_out(len(state.items) + state.omitted - len(rows)),
            table(("#", "Change", "Undo"), cells),
            *([] if state.selected else self._by_hand(rows)),
        ]

    def _by_hand(self, items: Sequence[Item]) -> list[str]:
        blocks, not_whole = [], []
        for item in items:
            command = item.manual_command or ""
            if safe_part(command) != command or markup.FILLED_IN.search(command):
                not_whole.append(item.item)
            elif command:
                blocks += [f"To finish {item.item} by hand:", fenced(command)]
        if not_whole:
            blocks += [
                f"This page cannot hold the commands that finish {', '.join(not_whole)} by hand. "
                "On the worker:",
                fenced(f"backout show {markup.word(self.id)}"),
            ]
        return blocks

    def _rows(self, items: Sequence[Item], most: int) -> list[Item]:
        return [self.reader.safe(item) for item in notable_first(items, most)]

    def _totals(self) -> str:
        """Nothing, rather than a sum of only some."""
        chosen = self.chosen
        if not chosen or len(chosen) != self.state.selected:
            return ""
        kinds = Counter(item.kind.partition(":")[0] for item in chosen)
        effects = Counter(_DONE[item.effect] for item in chosen)
        marks = Counter[str](item.reversibility for item in chosen)
        marks["forced"] = sum(item.forced for item in chosen)
        marks["held back"] = sum(bool(item.held_by) and not item.forced for item in chosen)
        marks["expected to fail"] = sum(item.trouble for item in chosen)
        totals = {"system": kinds, "effect": effects, "undo": marks}
        return "".join(f"\nBy {what}: {_tally(counts)}" for what, counts in totals.items())

    def _left_out(self, hidden: int) -> list[str]:
        if not hidden:
            return []
        return [
            f"**This page leaves out {count(hidden, 'item')}.** Failed, forced and troubled ones "
            "are left out last. This query lists them all, and its `next` is the input for more:",
            query(self.site, self.id, "items", {"skip": 0}),
        ]

    def _with_values(
        self, heads: Sequence[str], rows: Sequence[Item], cells: Sequence[Sequence[str]]
    ) -> list[str]:
        if not (values := self.reader.values):
            off = "Old and new values are off. The worker's setting `audit.contents` shows them."
            return [table(heads, cells), "" if self.site.contents else off]
        wider = ((*own, *map(_value, values(item))) for item, own in zip(rows, cells, strict=True))
        return [
            table((*heads, "Old", "New"), wider),
            "Old is from before the step, and New from after it. For whole diffs:",
            query(self.site, self.id, "diff", {}),
        ]


_DONE = {"create": "created", "update": "changed", "delete": "deleted", "other": "other"}


def _undo(item: Item) -> str:
    marks = [item.reversibility] * (item.reversibility != "exact") + ["forced"] * item.forced
    marks += ["only partly"] * bool(item.left)
    said = filter(None, (item.reverse, *item.notes, *item.forecast, item.detail))
    return "; ".join(
        [*(f"**{m}**" for m in marks), *(shown(safe_part(s).rstrip(".")) for s in said)]
    )


def _value(lines: Sequence[str]) -> str:
    first = [
        code(shorten(without_secrets(line[:10_000].strip()), _VALUE_BYTES))
        for line in lines[:_VALUE_LINES]
    ]
    more = len(lines) - len(first)
    return " ⏎ ".join(first) + (f" and {count(more, 'more line')}" if more else "")


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{number:,} {shown(name)}" for name, number in counts.most_common() if number)


def _rejected(state: Progress | RollbackState) -> list[str]:
    newest: Sequence[Rejected] = state.rejected[-3:]
    earlier = state.rejections - len(newest)
    return [
        *(f"Rejected signal {shown(f'{each.signal}: {each.reason}')}" for each in newest),
        f"Before those, it rejected {count(earlier, 'signal')}." if earlier > 0 else "",
    ]
