"""Which rule each text of a payload falls under. A field that is not named here is prose."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel

from backout.local.agents import AGENTS
from backout.model.base import Input
from backout.model.change import Described, Target
from backout.model.entries import Answer, Note, StepStart
from backout.model.remote import StepReply
from backout.model.rollback import Access, Cursor, Item, ItemResult
from backout.planning.safe.commands import safe_command
from backout.planning.safe.prose import names_in, safe_prose, safe_words
from backout.planning.safe.words import LEFT_OUT

_Value = TypeVar("_Value")
Withhold = Callable[[str, str], str]
"""Given a text and its safe part, which differ, it returns what is sent."""

_NAMES = re.compile(
    r"kind|id|item|undoes|record|settles|depends_on|undone|items|ticket|call|key|seed|plan|part"
    r"|run_id|previous_run|rollback|task|workspace|prefix|owner|reviewer|by|output|outputs|hash"
    r"|signal_command|name|file|subject|trusted_by|also_undoes|chain|undone_with|bundle|after"
    r"|users|part_of|touches|resources|attributes|submitter|approvers|signed_with|fold|left_alone"
    r"|parts"
)
"""Fields that hold identifiers, paths or people's names."""
_COMMANDS = re.compile(r"summary|planned|evidence|check_after_rollback|\w*command")
_HASHED_ID = re.compile(r"(?:manual|irreversible):(?=[\da-f]{12}$)")
_VERDICT = re.compile(r"(.*?)( passed| failed with exit code \d+| could not run: .*)", re.S)
_UNDOES = re.compile(
    r"(?:Undo \S+ )?"
    r"(?:delete|remove|destroy|restore|recreate|create|rename|move|put back|roll) "
)
_DID = re.compile(
    r"(?:created|deleted|removed|changed|updated|replaced|destroyed|moved|pushed|pulled|invoked"
    r"|(?:re)?started|stopped|killed|overwrote|may have|ran a container|renamed|(?:un)?tagged"
    r"|(?:un)?installed|upgraded|rolled|(?:un)?paused|restored|recreated|left) "
)


def safe_payload(value: _Value, withhold: Withhold, known: frozenset[str] = frozenset()) -> _Value:
    """A copy in which every text has been through its rule. `known` names may stay in any text."""
    safe: _Value = _walk(value, None, "", known, withhold)
    return safe


def safe_title(title: str) -> str:
    """A conversation's title is its first prompt. Any other was written to be shown."""
    agent, _, prompt = title.partition(": ")
    return f"{agent}: {LEFT_OUT}" if prompt and agent in AGENTS.values() else title


def _walk(
    value: Any, owner: BaseModel | None, field: str, known: frozenset[str], withhold: Withhold
) -> Any:
    match value:
        case str():
            safe = value and _safe(value, owner, field, known)
            return value if safe == value else withhold(value, safe)
        case Input() | Answer():
            return value  # A person wrote it for history.
        case StepReply():
            return value  # `engine.remote.replies` has applied the rule for a step's output.
        case Note() if value.kind != "evidence":
            return value
        case BaseModel():
            if isinstance(value, Described):
                if _is_of_files(value) and _is_safe_without_names(value):
                    return value
                known |= names_in(_public_id(value), _label(value))
            fields = {
                name: _walk(inner, value, name, known, withhold)
                for name, inner in _open_values(value)
            }
            if isinstance(value, Item):  # Only the home's own readers get contents.
                fields |= {"preview": "", "reverts": ()}
            return value.model_copy(update=fields)
        case list() | tuple():
            return type(value)(_walk(each, owner, field, known, withhold) for each in value)
        case dict():
            return {
                key: _walk(each, owner, field if owner else key, known, withhold)
                for key, each in value.items()
            }
    return value


def _safe(text: str, owner: BaseModel | None, field: str, known: frozenset[str]) -> str:
    match owner, field:
        case _, "preview" | "safe_label":
            return text
        case _, "prompt":
            return LEFT_OUT
        case _, "title":
            return safe_title(text)
        case _, "id" if hashed := _HASHED_ID.match(text):
            # The hash is of the label, so it would confirm a guess at a password in that.
            return hashed[0] + LEFT_OUT
        case StepStart(rollback=str()), "summary":
            return text
        case Described() as change, "label":
            return _label(change)
        case Described() as change, "reverse":
            return text if _is_of_files(change) else safe_prose(text, known)
        case Described(safe_label=str()), "manual_command":
            return safe_words(text, known)
        case (Target(), _) | (Access(), "target" | "runs_as"):
            return safe_words(text, naming=True)
        case (Cursor(), "summary") | (ItemResult(result="ok"), "detail"):
            return safe_words(text, known, naming=bool(_UNDOES.match(text)))
        case Note(), "text" if verdict := _VERDICT.fullmatch(text):
            return safe_command(verdict[1]) + safe_prose(verdict[2])
    if _NAMES.fullmatch(field):
        return text
    return safe_command(text, known) if _COMMANDS.fullmatch(field) else safe_prose(text, known)


def _is_safe_without_names(change: Described) -> bool:
    """Most changes to files are, and finding a change's names costs more than all the rest."""
    withheld: list[str] = []

    def note(text: str, _safe: str) -> str:
        withheld.append(text)
        return text

    for name, inner in _open_values(change):
        _walk(inner, change, name, frozenset(), note)
    return not (withheld or (isinstance(change, Item) and (change.preview or change.reverts)))


def _open_values(model: BaseModel) -> list[tuple[str, Any]]:
    values = vars(model)
    return [(name, values[name]) for name in _open_fields(type(model)) if values[name]]


def _label(change: Described) -> str:
    """A label that says what was done to a thing is made of names. Another may quote a command."""
    if change.safe_label or _is_of_files(change):
        return change.safe_label or change.label
    label, own = change.label, _public_id(change)
    if _DID.match(label) and (own or ": " not in label):
        return safe_words(label, naming=True)
    return safe_prose(label, names_in(own, safe_command(label)))


def _public_id(change: Described) -> str:
    return "" if _HASHED_ID.match(change.id) else change.id


def _is_of_files(change: Described) -> bool:
    return change.id.startswith(("file:", "git:"))


@cache
def _open_fields(model: type[BaseModel]) -> list[str]:
    """All but those that can hold only one of a few fixed words."""
    fields = model.model_fields.items()
    return [
        name
        for name, field in fields
        if "Literal[" not in str(field.annotation) and name != "reverts"
    ]
