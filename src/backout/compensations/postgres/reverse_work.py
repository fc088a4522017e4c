"""Which things must be dropped, made or converted to reach the wanted schema."""

import json
from collections import defaultdict

from backout.compensations.postgres import reverse_cast
from backout.compensations.postgres.catalog import KEYS, LINKS, Thing
from backout.compensations.postgres.reverse_compare import DEFINITION, differences
from backout.compensations.postgres.reverse_ddl import PART_OF_MAKING, can_make, can_set
from backout.compensations.postgres.reverse_merge import Merge


class Work:
    """Whatever depends on a thing that is made again is made again too. A column is converted."""

    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        self.now, self.wanted = now, wanted = merge.now, merge.wanted
        self._changes = {
            id: differences(thing, wanted.by_id[id], now.version)
            for id, thing in now.by_id.items()
            if id in wanted.by_id
        }
        self.dropped = now.by_id.keys() - wanted.by_id.keys()
        self.made = wanted.by_id.keys() - now.by_id.keys()
        """What is made again is in both."""
        self.staged: dict[str, str] = {}
        self._replaced: set[str] = set()
        self._find_work()

    def _find_work(self) -> None:
        users = defaultdict(list)
        for thing in self.now.things:
            for id in (thing.parent, *thing.needs):
                users[id].append(thing)
        disturbed = sorted(self.dropped)
        for id, changes in self._changes.items():
            now, wanted = self.now.by_id[id], self.wanted.by_id[id]
            if DEFINITION in changes and self._changes_in_place(now, wanted):
                self._replaced |= {id} if now.kind != "enum" else set()
            elif changes & {DEFINITION, *PART_OF_MAKING} and self._disturb(now):
                disturbed.append(id)
        for id, changes in self._changes.items():
            # A partition's own index, once taken into its table's, goes when that does.
            now = self.now.by_id[id]
            taken_in = "inherited" in changes and "inherited" in now.facts
            if taken_in and now.kind in ("index", *KEYS, "foreign key") and self._follows(now):
                disturbed += [id] * self._disturb(now)
        for id in disturbed:
            for user in users[id]:
                bears = ("not null", "ownership", *["identity"] * (self.staged.get(id) == "bigint"))
                spared = self.now.by_id[id].kind == "schema" or (
                    id in self.staged and user.kind in bears
                )
                if not spared and self._disturb(user):
                    disturbed.append(user.id)
        for id in sorted(
            (self.made | self._replaced | set(self.staged)) & self._merge.stale.keys()
        ):
            if self.wanted.by_id[id].kind not in ("ownership", "identity", "field", *LINKS):
                renamed = self._merge.title(self._merge.stale[id])
                problem = f"cannot be made as it was, since {renamed} has been renamed"
                self._merge.conflict(id, f"{problem}. Rename that back first")

    def _changes_in_place(self, now: Thing, wanted: Thing) -> bool:
        if now.kind == "enum":
            renamed = self._merge.relabels.get(now.id, {})
            labels = [renamed.get(each, each) for each in json.loads(now.definition or "[]")]
            return bool(labels == json.loads(wanted.definition or "[]"))
        same_head = now.kind == "function" and now.hints == wanted.hints
        return same_head or now.kind in ("sequence", "identity", "setting")

    def _disturb(self, thing: Thing) -> bool:
        """Have a thing that stays made again, or a column converted. False if that is no news."""
        id = thing.id
        if id in self.dropped or id in self.staged:
            return False
        if thing.kind == "column" and "generated" not in thing.hints:
            if id in self.now.by_id[thing.parent].columns:
                self._merge.conflict(id, "is a partition key, so its type cannot be made again")
            self.staged[id] = reverse_cast.interim_type(thing, self.wanted.by_id[id])
        elif thing.kind in ("table", "extension") or not can_make(thing):
            self._merge.conflict(id, "depends on something that the undo must make again")
            return False
        else:
            self.dropped.add(id)
            self.made.add(id)
            self._replaced.discard(id)
            for fact in (key for key in thing.facts if not can_set(thing, key)):
                self._merge.lose(id, f"is made again without its {fact}")
        return True

    def _follows(self, thing: Thing, *, making: bool = False) -> bool:
        """Whether it comes and goes with its like in the table from which its own inherits."""
        if "inherited" not in thing.facts:
            return False
        catalog = self.wanted if making else self.now
        table = catalog.lineage(thing.id)[1].id
        return any(
            (link.id not in self.made and link.id not in self.dropped)
            or (making and link.kind == "inheritance" and table in self.made)
            for link in catalog.children(table, *LINKS)
        )
