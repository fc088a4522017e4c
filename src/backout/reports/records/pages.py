"""The records in Markdown."""

from datetime import datetime

from backout.model.approvals import proofs_of
from backout.model.text import count, fenced, markdown
from backout.reports.pages import bullets, code, page, table
from backout.reports.records.model import IncidentRecord, Moment, Operation, OperationsRecord


def operations_page(record: OperationsRecord) -> str:
    steps = [
        (s.item, s.action, s.operation or "", _approval(s), s.result, "; ".join(s.evidence))
        for s in record.steps
    ]
    rules = [(each.rule, "yes" if each.held else "NO", each.detail) for each in record.rules]
    approvals = [step.approval for step in record.steps]
    names = dict.fromkeys(proofs_of([by], each.signed_with) for each in approvals for by in each.by)
    more = {
        "Plan": record.plan,
        "Approved by": "; ".join(names),
        "Check after rollback": record.check,
    }
    return page(
        *_head("Operations record", record, more),
        "## Steps",
        table(("Item", "Action", "Class", "Approval", "Result", "Evidence"), steps)
        if steps
        else "None was selected.",
        f"History does not list {count(record.omitted, 'more item')}." if record.omitted else None,
        "## Safety rules",
        table(("Rule", "Held", "Detail"), rules),
    )


def incident_page(record: IncidentRecord) -> str:
    timeline = [(_time(each.at), each.event, _by(each)) for each in record.timeline]
    undone = [(each.item, each.label) for each in record.undone]
    remains = [(each.item, each.label, each.why) for each in record.remains]
    by_hand = [f"# {e.item}\n{e.manual_command}" for e in record.remains if e.manual_command]
    return page(
        *_head("Incident record", record, {"Owner": record.owner or "none"}),
        "## Trigger",
        bullets(map(markdown, record.trigger)),
        "## Timeline",
        table(("Time", "Event", "By"), timeline),
        "A name that is not marked as proved was only declared.",
        "## What was undone",
        table(("Item", "What"), undone) if undone else "Nothing.",
        "## What remains",
        table(("Item", "What", "Why"), remains) if remains else "Nothing.",
        *(("To undo these by hand:", fenced("\n".join(by_hand), "sh")) if by_hand else ()),
    )


def _head(
    title: str, record: OperationsRecord | IncidentRecord, more: dict[str, str | None]
) -> tuple[str, str]:
    facts = {
        "Outcome": record.outcome + (record.detail and f": {record.detail}"),
        "Task": record.task,
        "Started": _time(record.started),
        "Ended": record.ended and _time(record.ended),
        **more,
    }
    listed = bullets(f"**{name}:** {markdown(value)}" for name, value in facts.items() if value)
    return f"# {title} of {code(record.id)}", listed


def _approval(step: Operation) -> str:
    how, names = step.approval.how.replace("_", " "), " and ".join(step.approval.by)
    return f"{how}, by {names}" if names else how


def _by(moment: Moment) -> str:
    by, key = moment.by or "", moment.signed_with
    return proofs_of([by], {by: key}) if key else by


def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"
