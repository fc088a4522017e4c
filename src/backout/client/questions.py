"""What a task asks of a person now, in the form that a signature covers."""

from collections.abc import Sequence
from typing import NamedTuple

from backout.connection.history import read_history, read_ledger
from backout.connection.session import Session
from backout.model.approvals import block_question, gate_question, hold_question, widen_question
from backout.model.entries import Gate, Opened
from backout.model.errors import BadInput, Refused
from backout.model.text import CUT_TEXT


class Question(NamedTuple):
    digest: str
    text: str


async def about_step(session: Session, task: str, step: int, gate: Gate | None) -> Question:
    steps = [each for each in (await read_ledger(session, task)).steps if each.step == step]
    if gate:
        # The reason may be in the agent's own words, and say little of what would run.
        what = "".join(f" ({each.summary})" for each in steps)
        text = f"step {step} of task {task}{what}: {gate.reason}"
        is_cut = session.store is None and "…" in text
        return Question(gate_question(gate), text + f" ({CUT_TEXT})" * is_cut)
    broken = [text for each in steps for text in each.violations]
    if not broken:
        raise BadInput(f'Step {step} is not waiting at a gate. See "backout log".')
    text = f"step {step} of task {task}, which broke its limits: {broken[0]}"
    return Question(hold_question(await _seed(session, task), step), text)


async def about_widening(session: Session, task: str, allow: Sequence[str]) -> Question:
    text = f"task {task} may also touch {', '.join(allow)}"
    return Question(widen_question(await _seed(session, task), allow), text)


async def about_block(session: Session, task: str) -> Question:
    block = (await read_ledger(session, task)).quality_block
    if block is None:
        raise Refused("The quality gate does not block this task.")
    text = f"a force-pass of task {task}'s quality block: {block.text or 'no reason was given'}"
    return Question(block_question(await _seed(session, task), block), text)


async def _seed(session: Session, task: str) -> str:
    """It tells the task from another that had the same id."""
    if session.store and (record := session.store.tasks.find(task)):
        return record.seed
    entries = (await read_history(session, task)).entries
    if opened := next((each for each in entries if isinstance(each, Opened)), None):
        return opened.seed
    raise BadInput(f"The start of task {task} is not in history. Sign on its worker's machine.")
