"""A task's limits in words for its agent, made from the controls so that the two agree."""

from collections.abc import Iterator

from backout.model.entries import Header
from backout.model.ledger import Ledger
from backout.model.text import command_line, one_line
from backout.reports.pages import bullets, code, codes, page


def prompt_sections(ledger: Ledger) -> dict[str, list[str]]:
    header = ledger.header
    note = code(command_line(["backout", "note", "--task", ledger.task]))
    evidence = (
        f"{code(header.evidence)} must pass. Run it; Backout runs it again at the end."
        if header.evidence
        else "No command is set. Say how you checked your work, or why you could not."
    )
    check = header.check_after_rollback
    return {
        "task": [
            *filter(None, [one_line(header.title)]),
            f"Work in {code(header.workspace)}. Backout records it as task {code(ledger.task)}.",
        ],
        "scope": list(_scope(ledger)),
        "evidence": [evidence, "Do not weaken or skip tests to make them pass."],
        "rollback": [
            "Keep the change small enough to revert, and say so before an act that has no undo.",
            f"After your last change, run {note} and put its output in the pull request.",
            *([f"After a rollback, {code(check)} must pass."] if check else []),
        ],
        "human_review": list(_review(header)),
    }


def prompt_page(sections: dict[str, list[str]]) -> str:
    return page(
        *(
            f"## {name.replace('_', ' ').capitalize()}\n\n{bullets(lines)}"
            for name, lines in sections.items()
        )
    )


def _scope(ledger: Ledger) -> Iterator[str]:
    limits = ledger.header.limits
    for layer in limits:
        where = _where(layer.prefix)
        if layer.allow:
            yield f"Change only paths that match {codes(layer.allow)}{where}."
        elif layer.allow is not None:
            yield "Change no file" + (", except with approval." if layer.ask else ".")
        if layer.block:
            yield f"Never change {codes(layer.block)}{where}."
        if layer.block_commands:
            yield f"Never run commands like {codes(layer.block_commands)}."
    for note in ledger.notes:
        if note.kind == "widen":
            yield f"{one_line(note.by or '')} has also allowed {code(note.text)}."
    if not limits:
        yield "No limits are set. Change only what the task needs."
        return
    yield (
        "Paths are gitignore patterns, and the limits are enforced: an edit outside them is "
        "denied, and a command that breaks them holds the task until a person answers."
    )
    yield "If the task needs more, stop and ask. Do not look for another way."


def _review(header: Header) -> Iterator[str]:
    owner = one_line(header.owner) if header.owner else "a person"
    for layer in header.limits:
        if layer.ask:
            yield f"A change to {codes(layer.ask)}{_where(layer.prefix)} waits for {owner}."
        if layer.ask_commands:
            yield f"Commands like {codes(layer.ask_commands)} wait for {owner}."
        if layer.ask_without_undo:
            yield f"At {codes(layer.ask_without_undo)}, a call with no undo waits for {owner}."
    yield f"Only {owner} may approve a step, widen the scope or confirm a rollback. You may not."
    if header.reviewer:
        role = "must also agree" if header.must_agree else "may object"
        yield f"{one_line(header.reviewer)} {role} to a rollback."


def _where(prefix: str) -> str:
    if prefix in ("", "."):
        return ""
    return f" (from the project's root, where your workspace is {code(prefix)})"
