"""Writing search attributes. Each write is an event in history, so only a change is written.

`known` names those that the namespace has. It comes from an activity's result, and is empty in a
history from before they existed, so that no replay meets a command that it lacks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributeUpdate

from backout.model import search
from backout.model.entries import Header
from backout.model.task import Progress
from backout.model.text import shorten
from backout.planning.search import state_of


class Attributes:
    def __init__(self) -> None:
        self.written: dict[str, str | list[str] | None] = {}

    def of_task(self, progress: Progress, state: str | None = None) -> None:
        state = state or state_of(progress)
        values = {
            search.STATE: state,
            search.PHASE: "waiting" if state == "gated" else None,
            search.RESOURCES: progress.resources or None,
        }
        self.write(progress.attributes, values | people(progress.header or Header()))

    def write(self, known: Sequence[str], values: Mapping[str, Any]) -> None:
        """A run's first write sets every value, since it inherits those of the run before."""
        changed = {
            name: value
            for name, value in values.items()
            if name in known and (name not in self.written or self.written[name] != value)
        }
        if changed:
            self.written |= changed
            workflow.upsert_search_attributes([_update(*each) for each in changed.items()])


def people(header: Header) -> dict[str, str | None]:
    names = {search.OWNER: header.owner, search.SUBMITTER: header.submitter}
    return {key: name and shorten(name, search.KEYWORD_BYTES) for key, name in names.items()}


def _update(name: str, value: Any) -> SearchAttributeUpdate[Any]:
    key: SearchAttributeKey[Any] = SearchAttributeKey.for_keyword(name)
    if search.ATTRIBUTES[name] == "KeywordList":
        key = SearchAttributeKey.for_keyword_list(name)
    return key.value_set(value) if value else key.value_unset()
