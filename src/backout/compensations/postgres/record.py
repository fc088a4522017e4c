"""What one step did to one database."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from backout.compensations.postgres.catalog import Catalog
from backout.compensations.postgres.registered import Address
from backout.compensations.postgres.reverse import describe, reverse
from backout.compensations.shared.rows import TableChange, restoring
from backout.model.base import Payload
from backout.model.change import Effect, Finding
from backout.model.errors import StoreError
from backout.model.text import count, listed

KIND = "postgres:database"


class SavedTable(Payload):
    """A table in the copy from before the step."""

    id: str
    columns: tuple[str, ...]
    pieces: tuple[str, ...]

    def with_ids(self, ids: Mapping[str, str]) -> "SavedTable":
        own, *columns = (ids.get(each, each) for each in (self.id, *self.columns))
        return SavedTable(id=own, columns=tuple(columns), pieces=self.pieces)


class DatabaseRecord(Payload):
    format: Literal[1] = 1
    address: Address
    """With the server's pinned identity."""
    before: Catalog | None
    """None if the database was absent. Each catalog has its own ids, which `pair` relates."""
    after: Catalog | None
    tables: tuple[TableChange, ...] = ()
    """Those whose rows, name or columns changed, as `row_shapes.shape` gives them. A table or a
    column has its id in `after` if it is paired there, and else its id in `before`.
    A partitioned table is never here, only its partitions."""
    hidden: tuple[TableChange, ...] = ()
    """Tables that the role could read before the step and not after. Each has all its earlier
    rows as deleted, since any of them may be."""
    relatives: tuple[SavedTable, ...] = ()
    """The parents and children of the tables that lost rows or values, with ids as in `tables`.
    They show whether a key has passed to another row. A redo has none."""
    positions: dict[str, int] = Field(default_factory=dict)
    """Sequences' last values before the step, by id in `before`."""
    remade: bool = False
    """The database was dropped and created again."""
    missed: tuple[str, ...] = ()
    """Sentences on what may have changed without being recorded. They make the change lossy."""
    remarks: tuple[str, ...] = ()
    """Other sentences for its notes."""

    @classmethod
    def of(cls, finding: Finding) -> "DatabaseRecord":
        data = finding.data
        if data.get("format") != 1:
            raise StoreError("A newer Backout recorded this change. Upgrade Backout to read it.")
        return cls.model_validate({"after": data["before"], **data})

    @property
    def schema_changes(self) -> list[str]:
        return [] if self.before == self.after else describe(self.before, self.after)

    @property
    def empty(self) -> bool:
        """There is nothing to undo."""
        both = (self.before is None) == (self.after is None)
        rows = any(each.rows for each in (*self.tables, *self.hidden))
        return both and not rows and not self.schema_changes

    def finding(self) -> Finding:
        """Its label and notes have only names and counts."""
        schema = self.schema_changes
        planned = reverse(self.before, self.after, self.after, self.positions) if schema else None
        losses = (*(planned.losses if planned else ()), *self.missed)
        effect, label, undo = self._wording(schema)
        same = {"after"} if self.before == self.after else set()
        data = self.model_dump(mode="json", exclude=same, exclude_defaults=True)
        return Finding(
            kind=KIND,
            id=self.address.id,
            effect=effect,
            label=label,
            reverse=undo,
            reversibility="lossy" if losses else "exact",
            notes=(*losses, *self.remarks),
            target=self.address.target,
            data={**data, "format": self.format},
        )

    def _wording(self, schema: list[str]) -> tuple[Effect, str, str]:
        name = f"database {self.address.database}"
        if self.before is None:
            return "create", f"created {name}", f"drop {name}"
        if self.after is None:
            return "delete", f"dropped {name}", f"create {name} again, with its rows"
        has_rows = any(each.rows for each in self.tables)
        undo = restoring(self.address.database, schema=bool(schema), rows=has_rows)
        if self.remade:
            return "update", f"dropped {name} and created it again", undo
        whole = {
            f"{'dropped' if each.before else 'added'} table {each.name}": count(each.rows, "row")
            for each in self.tables
            if each.rows and not (each.before and each.after)
        }
        told = [f"{each} with {whole[each]}" if each in whole else each for each in schema]
        return "update", f"changed {name}: {listed(told + self._totals(), 3)}", undo

    def _totals(self) -> list[str]:
        """Of the tables that were there both before and after."""
        kept = [each for each in self.tables if each.before and each.after]
        told = []
        for verb, word in (("deleted", "from"), ("updated", "in"), ("inserted", "into")):
            if changed := [each for each in kept if getattr(each, verb)]:
                total = count(sum(getattr(each, verb) for each in changed), "row")
                where = count(len(changed), "table") if changed[1:] else changed[0].name
                told.append(f"{verb} {total} {word} {where}")
        return told + [f"hid the rows of {each.name}" for each in self.hidden]
