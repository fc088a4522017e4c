"""The three-way merge: which schema is wanted, given a step's before and after, and now."""

import json
from collections.abc import Iterator

from backout.compensations.postgres.catalog import CONSTRAINTS, KEYS, LINKS, Catalog, Thing, pair
from backout.compensations.postgres.reverse_compare import (
    DEFINITION,
    GRANTS,
    NAME,
    OWNER,
    PUBLIC,
    SCHEMA,
    differences,
    grants,
    same_definition,
    usual_grants,
)
from backout.compensations.postgres.reverse_ddl import can_make, can_set
from backout.compensations.postgres.reverse_plan import SchemaConflict

_WORDING = ("definition", "shape", "hints", "needs", "columns", "references", "arguments")
_RELATIONS = ("table", "view", "materialized view", "type")
_SIDE_EFFECTS = {"not valid", "inherited", "constraint name"}
"""An undo of a newer step may leave these otherwise, so they do not show that someone has been."""


class Merge:
    """All four catalogs have the ids of `now`, or of `before` for what is absent now."""

    def __init__(self, before: Catalog, after: Catalog, now: Catalog) -> None:
        self.ids = _common_ids(before, after, now)
        self.before, self.after, self.now = before.with_ids(self.ids), after.with_ids(self.ids), now
        self.conflicts: list[SchemaConflict] = []
        self.contested: list[Thing] = []
        self.losses: list[str] = []
        self.stale: dict[str, str] = {}
        """Things that cannot be made, since their text names this other thing as it is not."""
        self.relabels: dict[str, dict[str, str]] = {}
        """For each enum, the values that get their earlier names again."""
        every = dict.fromkeys([*now.by_id, *self.before.by_id])
        self._wanted = {id: thing for id in every if (thing := self._merge(id))}
        self._copies: set[str] = set()
        for thing in now.things:
            if thing.kind == "column" and thing.id not in self.after.by_id:
                self._follow_parent(thing)
        while self._remove_orphans():
            pass
        heirs = {each.parent for each in self._wanted.values() if each.kind in LINKS}
        for thing in self._wanted.values():
            if thing.kind == "foreign key" and thing.parent not in heirs:
                own = {key: value for key, value in thing.facts.items() if key != "inherited"}
                self._wanted[thing.id] = self._with_facts(thing, own, own)
        named = now.of(self._wanted.values())
        self.wanted = now.of(self._reworded(thing, named) for thing in named.things)
        self._find_clashes()
        self._find_misfits()

    def title(self, id: str) -> str:
        return next(
            each.title(id) for each in (self.now, self.before, self.after) if id in each.by_id
        )

    def conflict(self, id: str, problem: str, force: str | None = None) -> None:
        way_on = f" Force {force}." if force else ""
        self.conflicts.append(SchemaConflict(f"{self.title(id)} {problem}.{way_on}", bool(force)))
        self.contested += filter(None, [self.now.by_id.get(id)])

    def lose(self, id: str, what: str) -> None:
        self.losses.append(f"{self.title(id)} {what}.")

    def _differences(self, one: Thing, other: Thing) -> set[str]:
        return differences(one, other, self.now.version)

    def _merge(self, id: str) -> Thing | None:
        old, new, now = (each.by_id.get(id) for each in (self.before, self.after, self.now))
        if not old:
            return self._unmake(new, now) if new and now else now
        if new and not self._differences(old, new):
            return now
        if now:
            return self._revert(old, new, now)
        if new:
            holds_data = old.kind in ("table", "column", "schema", "sequence", "identity")
            force = "goes on without it" if holds_data else "makes it again"
            self.conflict(id, "was dropped since", force)
            if holds_data:
                return None
        if not can_make(old):
            self.lose(id, "cannot be made again")
            return None
        if old.kind == "column" and self._is_anothers(old.parent):
            self.conflict(old.parent, f"was made again since, without {old.name}", "adds it")
        return self._with_facts(old, old.facts, {})

    def _is_the_steps(self, id: str) -> bool:
        return id in self.after.by_id and id not in self.before.by_id

    def _is_anothers(self, id: str) -> bool:
        return id in self.now.by_id and id not in self.after.by_id

    def _is_lost(self, id: str) -> bool:
        """Whether it is gone, and it or something that it needs cannot be made again."""
        seen, waiting = set(), [id]
        while waiting:
            if (id := waiting.pop()) not in seen and id not in self.now.by_id:
                seen.add(id)
                waiting += self.before.by_id[id].needs
        return not all(can_make(self.before.by_id[each]) for each in seen)

    def _unmake(self, new: Thing, now: Thing) -> Thing | None:
        if not can_make(now):
            return now
        if changed := self._differences(new, now) - _SIDE_EFFECTS:
            force = "drops it" if _is_redoable(now) else None
            self.conflict(now.id, f"was changed since ({_listed(changed)})", force)
        return None

    def _revert(self, old: Thing, new: Thing | None, now: Thing) -> Thing:
        """With no `new`, the step dropped it and someone has made it again."""
        aspects = self._differences(old, now)
        theirs = aspects
        if new:
            aspects = aspects & self._differences(old, new)
            theirs = aspects & self._differences(new, now) - {GRANTS}
        if any(map(self._is_lost, old.needs)):
            # It cannot be as it was, so what an earlier attempt made of it is nobody's change.
            theirs = theirs - {DEFINITION}
        fixed = not can_make(now) or now.kind == "database"
        if DEFINITION in aspects and fixed:
            what = "encoding and locale" if now.kind == "database" else "earlier definition"
            self.lose(now.id, f"cannot be given its {what} again")
            aspects = aspects - {DEFINITION}
        if theirs := theirs & aspects - _SIDE_EFFECTS:
            problem = "changed since" if new else "made again since, and differs"
            self.conflict(now.id, f"was {problem} ({_listed(theirs)})", "puts back the earlier")
        if DEFINITION in aspects and new and now.kind == "enum":
            have, renamed = set(json.loads(now.definition or "[]")), _renamed_labels(new, old)
            if have >= renamed.keys() and (have - renamed.keys()).isdisjoint(renamed.values()):
                self.relabels[now.id] = renamed
        keys = [*(_WORDING if DEFINITION in aspects else ())]
        keys += ["name"] * (NAME in aspects) + ["parent"] * (SCHEMA in aspects)
        facts = {key: value for key, value in now.facts.items() if key not in aspects}
        facts |= {key: value for key, value in old.facts.items() if key in aspects}
        if GRANTS in aspects and new:
            was, left, held = (grants(each, self.now.version) for each in (old, new, now))
            kept = [each for each in was if each in held or each not in left]
            facts[GRANTS] = json.dumps(kept + [e for e in held if e not in left and e not in was])
        return self._with_facts(_taking(now, old, *keys), facts, now.facts)

    def _with_facts(self, thing: Thing, facts: dict[str, str], had: dict[str, str]) -> Thing:
        """With as many of the facts as can be set."""
        facts = dict(facts)
        for key in sorted({key for key, _ in facts.items() ^ had.items()}):
            ownerless = key == "owner" and facts[key] not in self.now.roles
            # Revoking would take along, or fail on, what other roles have granted.
            delegated = key == GRANTS and "grantors" in had
            given = key == "version" and not had
            if ownerless or delegated or not (given or can_set(thing, key)):
                self.lose(thing.id, f"cannot be given its earlier {key}")
                facts.pop(key, None)
                facts |= {key: had[key]} if key in had else {}
        if facts.get(GRANTS, had.get(GRANTS)) != had.get(GRANTS):
            entries = json.loads(facts[GRANTS])
            for role in sorted({each[0] for each in entries} - {*self.now.roles, PUBLIC, OWNER}):
                self.lose(thing.id, f"is not granted to {role} again, since that role is gone")
                entries = [each for each in entries if each[0] != role]
            facts[GRANTS] = json.dumps(entries)
            if list(map(tuple, entries)) == usual_grants(thing.kind, self.now.version):
                del facts[GRANTS]
        return thing if facts == thing.facts else thing.model_copy(update={"facts": facts})

    def _follow_parent(self, column: Thing) -> None:
        """What is done to a table's column is done to its copy in a partition that came later."""
        origin = self._origin(column)
        if origin is column or column.id in self.before.by_id:
            return
        if wanted := self._wanted.get(origin.id):
            keys = ["name", *(() if same_definition(origin, wanted) else _WORDING)]
            self._wanted[column.id] = _taking(column, wanted, *keys)
        elif "local" not in column.hints and origin.parent in self._wanted:
            del self._wanted[column.id]
            self._copies.add(column.id)

    def _origin(self, column: Thing) -> Thing:
        for link in self.now.children(column.parent, *LINKS):
            for each in self.now.children(link.references[0], "column"):
                if each.name == column.name and link.id in self._wanted:
                    return self._origin(each)
        return column

    def _remove_orphans(self) -> bool:
        """Deal with things that need what will be absent. True if there were any."""
        found = False
        for thing in list(self._wanted.values()):
            old, now = self.before.by_id.get(thing.id), self.now.by_id.get(thing.id)
            if not (missing := self._missing(thing)):
                continue
            found = True
            usable = (
                choice
                for each in (old, now)
                if each and now and (each is now or same_definition(each, now))
                if not self._missing(choice := _taking(thing, each, *_WORDING))
            )
            if substitute := next(usable, None):
                if not same_definition(substitute, thing):
                    self._cannot_return(thing.id, missing, "keeps its present definition")
                self._wanted[thing.id] = substitute
            elif now:
                del self._wanted[thing.id]
                self._drop_dependent(now, missing)
            elif (
                thing.kind == "column"
                and missing != thing.parent
                and "generated" not in thing.hints
            ):
                self._cannot_return(thing.id, missing, "comes back as text")
                plain = Thing(id="", kind="", definition="text", hints={"type": "text"})
                self._wanted[thing.id] = _taking(thing, plain, *_WORDING)
            else:
                del self._wanted[thing.id]
                if missing != thing.parent or missing in self.after.by_id:
                    self._cannot_return(thing.id, missing, "does not come back")
        return found

    def _missing(self, thing: Thing) -> str | None:
        return next(
            (id for id in (thing.parent, *thing.needs) if id and id not in self._wanted), None
        )

    def _cannot_return(self, id: str, missing: str, outcome: str) -> None:
        if missing in self.after.by_id and missing not in self.now.by_id:
            problem = f"needs {self.title(missing)}, which was dropped since"
            self.conflict(id, problem, "goes on without it")
        self.lose(id, f"{outcome}, for lack of {self.title(missing)}")

    def _drop_dependent(self, thing: Thing, missing: str) -> None:
        copied = thing.kind == "default" or "inherited" in thing.facts
        if thing.kind == "field" or (copied and missing in self._copies):
            return
        if not can_make(thing) and self._is_the_steps(thing.id):
            self.lose(thing.id, f"goes with {self.title(missing)}, and a redo cannot make it again")
            return
        holds_data = thing.kind in ("table", "sequence") or (
            thing.kind == "column" and thing.parent in self._wanted
        )
        problem = f"came later and depends on {self.title(missing)}, which the undo drops"
        if holds_data or not _is_redoable(thing):
            self.conflict(thing.id, f"{problem}. Drop or change it first")
        else:
            self.conflict(thing.id, problem, "drops it too")

    def _reworded(self, thing: Thing, named: Catalog) -> Thing:
        """With the text, from before or from now, that uses the wanted names."""
        if not can_make(thing) and self._is_the_steps(thing.id):
            self.lose(thing.id, "stays, since a redo could not make it again")
        old, new, now = (each.by_id.get(thing.id) for each in (self.before, self.after, self.now))
        untouched = old and new and same_definition(old, new) and same_definition(new, thing)
        choices = [(old, self.before)] if old and (untouched or same_definition(old, thing)) else []
        choices += [(now, self.now)] if now and same_definition(now, thing) else []
        for each, source in choices:
            if not (misnamed := self._misnamed(each, source, named)):
                self.stale.pop(thing.id, None)
                return _taking(thing, each, *(key for key in _WORDING if key != "shape"))
            self.stale.setdefault(thing.id, misnamed)
        return thing

    def _misnamed(self, thing: Thing, source: Catalog, wanted: Catalog) -> str | None:
        """The id of something that a definition from `source` would not find by its name."""
        if missing := [id for id in thing.needs if id not in wanted.by_id]:
            return missing[0]
        names_itself = thing.kind in ("index", "function", "trigger", "rule", "statistics")
        named = [*thing.needs, *thing.columns, *[thing.id] * names_itself]
        named += [each.id for each in source.children(thing.id, "field")]
        if thing.kind == "table" and thing.definition:
            named += [each.id for each in source.children(thing.id, "column")]
        for id in named:
            was, will = source.by_id[id], wanted.by_id.get(id)
            if not will or (id != thing.id and was.kind in (*KEYS, "index", "not null", "other")):
                continue
            is_near = was.kind in ("column", "field") and was.parent in (thing.parent, thing.id)
            if was.name != will.name if is_near else source.path(id) != wanted.path(id):
                return id
            if was.kind == "enum" and thing.kind != "column":
                relabelled = source is self.now and self.relabels.get(id)
                if relabelled or _renamed_labels(was, will):
                    return id
        return None

    def _find_clashes(self) -> None:
        taken: dict[tuple[object, ...], Thing] = {}
        for thing in self.wanted.things:
            for key in _name_keys(thing, self.wanted):
                if (other := taken.setdefault(key, thing)) is not thing:
                    later, back = sorted((thing, other), key=self._takes_a_name)
                    problem = f"has a name that {self.title(back.id)} needs back"
                    self.conflict(later.id, f"{problem}. Rename or drop it first")
                    break

    def _find_misfits(self) -> None:
        """A partition that comes back needs the columns that its table has by now."""

        def columns(table: str) -> set[tuple[str, str]]:
            return {(e.name, e.hints["type"]) for e in self.wanted.children(table, "column")}

        for link in (each for each in self.wanted.things if each.kind == "partition"):
            if link.id not in self.now.by_id and columns(link.parent) != columns(*link.references):
                problem = f"no longer has the columns of {self.title(*link.references)}"
                self.conflict(link.parent, f"{problem}. Undo the later change first")

    def _takes_a_name(self, thing: Thing) -> bool:
        return self.now.path(thing.id) != self.wanted.path(thing.id)


def _common_ids(before: Catalog, after: Catalog, now: Catalog) -> dict[str, str]:
    across, since = pair(before, after), pair(after, now)
    ids = {new: old for old, new in across.items()} | since
    ids |= {old: ids[new] for old, new in across.items()}
    # What the step dropped may be there again, made by someone else or by an earlier attempt.
    earlier = before.with_ids(ids)
    made = set(since.values()) - earlier.by_id.keys()
    again = pair(earlier, now.of(each for each in now.things if each.id not in made))
    every = (*before.by_id, *after.by_id)
    return {id: again.get(ids.get(id, id), ids.get(id, id)) for id in every}


def _taking(thing: Thing, source: Thing, *keys: str) -> Thing:
    update = {key: value for key in keys if (value := getattr(source, key)) != getattr(thing, key)}
    return thing.model_copy(update=update) if update else thing


def _listed(aspects: set[str]) -> str:
    return ", ".join(sorted(aspects))


def _is_redoable(thing: Thing) -> bool:
    return can_make(thing) and all(can_set(thing, key) for key in thing.facts.keys() - {"version"})


def _renamed_labels(one: Thing, other: Thing) -> dict[str, str]:
    ours, theirs = (json.loads(each.hints.get("labels", "{}")) for each in (one, other))
    return {label: theirs[oid] for oid, label in ours.items() if theirs.get(oid, label) != label}


def _name_keys(thing: Thing, catalog: Catalog) -> Iterator[tuple[object, ...]]:
    """The name spaces in which its name must be unique."""
    if thing.kind in (*_RELATIONS, *KEYS, "index", "sequence", "identity"):
        yield "relation", catalog.lineage(thing.id)[0].id, thing.name
    if thing.kind in (*_RELATIONS, "enum", "domain"):
        yield "type", thing.parent, thing.name
    elif thing.kind in CONSTRAINTS:
        yield "constraint", thing.parent, thing.name
    elif thing.kind not in ("other", "inheritance"):
        yield thing.kind, thing.parent, thing.name, thing.arguments
    if thing.kind == "primary key":
        yield thing.kind, thing.parent
