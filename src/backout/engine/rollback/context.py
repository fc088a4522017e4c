"""What planning and undoing share: reaching a change's record, its target and its reversal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from backout.compensations.base import Compensation
from backout.compensations.chains import join_newest
from backout.compensations.context import Chosen, Context
from backout.compensations.files.hunks import narrowed
from backout.compensations.files.record import is_file_kind, standby_of
from backout.compensations.files.wanted import Overlap
from backout.compensations.registry import compensation_for
from backout.engine.environments import with_credentials
from backout.engine.runtime import Runtime, describe
from backout.model.change import Change, Finding
from backout.model.errors import (
    BackoutError,
    Conflict,
    FirmConflict,
    HeldBack,
    RowConflict,
    TargetUnavailable,
)
from backout.model.rollback import Item
from backout.model.text import command_line, redact
from backout.planning.items import pack_items, position
from backout.planning.selection import is_all
from backout.store.blobs import PendingBlobs
from backout.store.conflicts import Conflicts, Versions
from backout.store.rollbacks import RollbackRecord

BATCH = 200


@dataclass(frozen=True)
class RecordedChange:
    """A change as its home recorded it, with what is needed to undo it."""

    finding: Finding
    compensation: Compensation
    context: Context

    def preflight(self) -> str:
        target = self.finding.target
        try:
            return self.compensation.preflight(target, self.context) if target else ""
        except TargetUnavailable:
            raise
        except Exception as error:
            raise TargetUnavailable(describe(error, self.context.env)) from error

    def users(self) -> dict[str, str]:
        """The titles of the live things that its undo would break, by id."""
        return dict(self.compensation.users(self.finding, self.context))

    def settled(self, versions: Versions) -> "RecordedChange":
        data = self.finding.data | {"settled": (versions.now, versions.settled)}
        return replace(self, finding=self.finding.model_copy(update={"data": data}))

    def among(self, bundle: Sequence[Chosen]) -> "RecordedChange":
        return replace(self, context=replace(self.context, bundle=bundle))


class UndoContext:
    def __init__(
        self,
        runtime: Runtime,
        record: RollbackRecord,
        env: Mapping[str, str] | None,
        ids: frozenset[str],
        unrecorded: Mapping[str, Finding] | None = None,
    ) -> None:
        """`env` is what the approver handed over, and `ids` are those of the selected changes.
        `unrecorded` has the changes of steps that are still open, by their items."""
        self.store, self.task = runtime.store, record.request.task
        self._env = env or runtime.environments.own
        self._lacks_env = env is None
        self._credentials = runtime.settings().credentials
        self._unrecorded = unrecorded or {}
        self._chained: dict[str, Item] = {}
        self._joined: dict[str, Finding] = {}
        self._rests: dict[str, Finding | None] = {}
        self._key, self.rollback = record.key, record.id
        self.conflicts = Conflicts(self.store.blobs, self.task, record.key)
        self.planned: Callable[[str], Iterable[Item]] | None = None
        """Gives the items with an id, of a plan that the store does not have yet."""
        self.secrets = dict(self._env)
        """Every variable that an undo may use, for redaction."""
        for number, variables in enumerate(self._credentials.values()):
            self.secrets |= {f"{number}_{name}": value for name, value in variables.items()}
        self._context = runtime.context(
            self.task,
            self._env,
            selected=ids,
            chosen=self._chosen,
            everything=is_all(record.request),
        )
        self.copies = PendingBlobs(self.store.blobs)
        """Checking a file keeps a copy of it. They wait here, so that no check holds a lock."""

    def forget(self) -> None:
        """Make the next look at the world a fresh one."""
        self._context = replace(self._context, memo={})

    def know(self, items: Iterable[Item]) -> None:
        """Tell it of the items that others' chains name."""
        self._chained |= {item.item: item for item in items}

    def _chosen(self, change_id: str) -> list[Chosen]:
        if self.planned is None:
            items = [undo.item for undo in self.store.rollbacks.about(self._key, change_id)]
        else:
            items = list(self.planned(change_id))
        return [
            Chosen(self.finding(item), item.forced)
            for item in items
            if item.selected and item.reversible and not item.result
            if item.forced or not item.held_by
        ]

    def finding(self, change: Change) -> Finding:
        return self._unrecorded.get(change.item) or self.store.changes.finding(
            self.task, change.record or change.item
        )

    def members(self, item: Item) -> list[Finding]:
        """The changes of its chain, newest first, or else its own."""
        return [*map(self.finding, [self._chained[each] for each in item.chain] or [item])]

    def subject(self, item: Item) -> RecordedChange:
        """The change that its undo reverses. For the lead of a chain, that is all of them."""
        own = self.recorded(item)
        if item.parts and (rest := self._rest(item, own)):
            return replace(own, finding=rest)
        if not item.chain:
            return own.settled(self._planned_conflicts[item.item]) if item.settled else own
        if item.item not in self._joined:
            members = [self._chained[each] for each in item.chain]
            chosen = [Chosen(self.recorded(each).finding, item.forced) for each in members]
            whole, length = join_newest(chosen, own.context)
            if length < len(chosen):
                raise BackoutError(
                    "Its changes can no longer go back in one write. Roll back again."
                )
            self._joined[item.item] = whole
        whole = self._joined[item.item]
        return RecordedChange(whole, compensation_for(whole.kind), own.context)

    def _rest(self, item: Item, own: RecordedChange) -> Finding | None:
        """What earlier rollbacks have left of it. With None, its whole record is merged again."""
        if item.item not in self._rests:
            found = {name: self.store.changes.finding(self.task, name) for name in item.parts}
            rest = None
            if all(map(own.compensation.only_writes_rows, found.values())):
                members = [self._chained[each] for each in item.chain] or [item]
                found |= {each.item: self.recorded(each).finding for each in members}
                order = sorted(found, key=position, reverse=True)
                chosen = [Chosen(found[name], item.forced) for name in order]
                whole, length = join_newest(chosen, own.context)
                rest = whole if length == len(chosen) else None
            self._rests[item.item] = rest
        return self._rests[item.item]

    @cached_property
    def _planned_conflicts(self) -> dict[str, Versions]:
        return self.conflicts.planned()

    def recorded(self, item: Item) -> RecordedChange:
        finding = self.finding(item)
        finding = standby_of(finding) or finding
        if not finding.reversible:
            raise BackoutError("Its record in this home has no undo.")
        if item.hunks:
            finding = narrowed(finding, item.hunks, item.undone_hunks, self.copies)
        env = with_credentials(self._env, self._credentials, finding.target)
        blobs = self.copies if is_file_kind(finding.kind) else self.store.blobs
        context = replace(self._context, env=env, blobs=blobs, keep_theirs=item.keeps_theirs)
        return RecordedChange(finding, compensation_for(finding.kind), context)

    def shown(self, item: Item, text: str) -> str:
        """What a file's compensation says holds only paths."""
        return text if is_file_kind(item.kind) else redact(text, self.secrets)

    def explain(self, item: Item, error: Exception) -> str:
        text = describe(error, self.secrets)
        force = " ".join(f"--force {name}" for name in item.names)
        diff = " ".join(["backout diff", *(pack_items(item.chain) or [item.item])])
        if isinstance(error, TargetUnavailable) and self._lacks_env and self.planned is None:
            return (
                "The worker does not have the approver's environment, which a restart loses. "
                f"Roll back again, from a shell that has it. In the worker's own: {text}"
            )
        if isinstance(error, HeldBack) and item.undoes:
            return f"held back: {text}. To redo it anyway, redo with {force}."
        if isinstance(error, Overlap) and item.undoes and not self.planned:
            return f"conflict: {text}. Redo again to settle it in the plan, or redo with {force}."
        if isinstance(error, HeldBack):
            return f"held back: {text}. To undo it anyway, select it with {force}."
        if isinstance(error, Overlap):
            show = command_line(["backout", "show", self.rollback, "--conflict", item.item])
            how = f'with "{show}"' if self.planned else "in the plan of a new rollback"
            return f"conflict: {text}. Settle it {how}, or select it with {force}."
        if isinstance(error, RowConflict) and not (item.forced or item.keeps_theirs):
            return (
                f'conflict: {text.rstrip(".")}. Compare with "{diff}". Select it '
                f"with --keep-theirs {item.item} to leave those rows and take back the rest, "
                f"or with {force} to override them."
            )
        if isinstance(error, Conflict) and not (item.forced or isinstance(error, FirmConflict)):
            return (
                f"conflict: {text.removeprefix('conflict: ').rstrip('.')}. Compare with "
                f'"{diff}", or select it with {force}.'
            )
        return text


def hold_behind(item: Item, staying: Sequence[str]) -> None:
    """Its old path says nothing of a file that the `staying` moves took elsewhere."""
    if staying and not item.forced:
        when = "first" if item.undoes else "with it"
        raise HeldBack(f"{' and '.join(staying[:3])} moved it since, and must be undone {when}")


def held_back(item: Item, reasons: Sequence[str]) -> HeldBack | None:
    return HeldBack("; ".join(reasons)) if reasons and not item.forced else None


def why_not(item: Item) -> str:
    """The detail of a manual or irreversible item."""
    return f"{item.reversibility}: {'; '.join(item.notes) or item.reverse}"
