"""Reads before and after a call that no row covers.

What `look_before` saves has `why` exactly when it is already known that there will be no undo.
"""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from backout.compensations.aws import derived, losses, own_things, uncovered
from backout.compensations.aws.account import Account, code_of, service_model
from backout.compensations.aws.changes import Transition
from backout.compensations.aws.derived import Recipe
from backout.compensations.aws.derived_links import Link, link_for
from backout.compensations.aws.derived_tags import Tags, tags_for
from backout.compensations.aws.old_values import masked_diff
from backout.compensations.aws.readers import Reader, reader_for
from backout.compensations.aws.resource import Key, Thing
from backout.compensations.aws.services import RESOURCES
from backout.compensations.aws.spelling import (
    birth_entry,
    flattened,
    identifies,
    is_own,
    is_secret,
    parts_of,
    singular,
    stem,
)
from backout.compensations.aws.states import absent, in_order, visible
from backout.compensations.aws.updates import Json, Settings, Switch, Update, is_repeat, update_for
from backout.compensations.shared.waiting import Wait
from backout.model.change import Effect

NO_INVERSE = "Backout knows no certain inverse of this call."
NO_ID = "The call never reported back, so the id of whatever it created is unknown."
_EXISTED = "Something of that name existed before the call, so Backout will not delete it."
_NOT_SHOWN = "It does not read back as the call set it, or not yet."
_UNREADABLE = (BotoCoreError, ClientError, ResponseParserError)
_BACKUP = re.compile("(?:Snapshot|Backup|RecoveryPoint|(Image))$")
_FORMS: dict[str, type[Update]] = {
    "settings": Settings,
    "switch": Switch,
    "tags": Tags,
    "link": Link,
}


@dataclass
class Seen:
    """What the call turns out to have done."""

    changes: list[Transition] = field(default_factory=list)
    recipe: Json | None = None
    why: str | None = None
    """Why it is listed for a person."""
    old_values: str = ""
    change_id: str | None = None
    effect: Effect = "other"
    part_of: tuple[str, ...] = ()


def stored_update(recipe: Json) -> Update:
    return _FORMS[recipe["form"]](**recipe)


def thing_written(account: Account, operation: str, params: Json) -> str | None:
    service = account.place.service
    if recipe := derived.recipe_for(service, operation, params):
        key = derived.key_from(recipe, params)
        return None if key is None else recipe.resource().id_of(account, key)
    if made := _subject(account, operation, params):
        return str(made["id"])
    reader, update = _update(service, operation, params)
    return update.resource().id_of(account, reader.key(params)) if reader and update else None


def look_before(account: Account, operation: str, params: Json, saved: Json) -> bool:
    """Adds the before-state to `saved`. True if the call can destroy nobody else's work."""
    saved |= {"why": NO_INVERSE, "params": params, "began": datetime.now(UTC).isoformat()}
    service = account.place.service
    try:
        if operation not in service_model(service).operation_names:
            return False
    except BotoCoreError:
        return False
    loss = losses.loss_of(service, operation, params)
    own = _destroys_only_own(account, operation, params, saved)
    try:
        if not loss and (recipe := derived.recipe_for(service, operation, params)):
            _before_create(account, recipe, params, saved)
        elif loss or uncovered.reversibility_of(service, operation, params) == "manual":
            _before_update(account, operation, params, saved)
    except _UNREADABLE as error:
        # The call had no undo to lose, so it does not wait for that.
        cause = code_of(error) or type(error).__name__
        saved["why"] = f"Backout could not read what was there before the call ({cause})."
    return own or bool(loss and _is_absent(operation, params, saved))


def keep_old_values(account: Account, operation: str, params: Json, saved: Json) -> None:
    """For a call that changes more than its row reads."""
    with suppress(*_UNREADABLE):
        if reader := reader_for(account.place.service, operation, params):
            key = reader.key(params)
            saved |= {"before": reader.read(account, key), "reader": asdict(reader), "key": key}


def look_after(account: Account, saved: Json, response: Json | None) -> Seen:
    """`response` is None if the call failed or never reported back."""
    if "recipe" in saved:
        return _after_create(account, saved, response)
    seen = Seen(why=saved.get("why"))
    if "reader" in saved:
        seen = _after_update(account, saved, response)
    if "edits" in saved and (made := _made_thing(account, saved["edits"])):
        with suppress(*_UNREADABLE):
            derived.accept_edit(*made)
    if response is not None and "deletes" in saved:
        return replace(seen, change_id=saved["deletes"], effect="delete")
    if response and "began" in saved and (made_id := _note_new(account, saved, response)):
        return replace(seen, change_id=made_id, effect="create")
    return seen


def _destroys_only_own(account: Account, operation: str, params: Json, saved: Json) -> bool:
    service = account.place.service
    if tables := losses.erased_tables(service, params):
        if service != "dynamodb":
            return False
        [row] = (each for each in RESOURCES if each.kind == "aws:dynamodb-table")
        return all(account.context.made(row.id_of(account, {"TableName": n})) for n in tables)
    if not (loss := losses.loss_of(service, operation, params)):
        return False
    made = own_things.subjects(account, operation, loss.noun, params)
    if not losses.deletes(operation):
        return bool(made)
    if len(made) == 1 and not re.search("Purge|Version|Qualifier", " ".join([operation, *params])):
        saved["deletes"] = made[0]["id"]
    return bool(made or own_things.holder(account, operation, params))


def _is_absent(operation: str, params: Json, saved: Json) -> bool:
    """Only a read of that very type, by those very parameters, can say so."""
    reader, noun = saved.get("reader"), parts_of(operation)[2]
    if not reader or saved["before"] is not None or parts_of(reader["operation"])[2] != noun:
        return False
    return bool(params) and reader["takes"] == {name: name for name in params}


def _subject(account: Account, operation: str, params: Json) -> own_things.Made | None:
    made = own_things.subjects(account, operation, parts_of(operation)[2], params)
    return made[0] if made else own_things.holder(account, operation, params)


def _made_thing(account: Account, change_id: str) -> tuple[Recipe, Thing, Json] | None:
    """The thing that a derived create made, and its first state."""
    for change in reversed(account.context.recorded(change_id)):
        if change.effect == "create" and "recipe" in change.data:
            recipe = Recipe(**change.data["recipe"])
            thing = recipe.resource().thing(account, change.data["key"])
            return recipe, thing, change.data["after"]
    return None


def _update(service: str, operation: str, params: Json) -> tuple[Reader | None, Update | None]:
    if pair := tags_for(service, operation, params) or link_for(service, operation, params):
        return Reader(**pair.reader), pair
    if own_things.MAKES.fullmatch(parts_of(operation)[1]):
        return None, None
    reader = reader_for(service, operation, params)
    return reader, update_for(service, operation, params, reader) if reader else None


def _before_update(account: Account, operation: str, params: Json, saved: Json) -> None:
    reader, update = _update(account.place.service, operation, params)
    subject = None if losses.deletes(operation) else _subject(account, operation, params)
    if subject and (made := _made_thing(account, subject["id"])):
        recipe, thing, first = made
        if visible(recipe.resource().read(thing)) == visible(first):
            saved["edits"] = subject["id"]
    if reader is None:
        return
    key = reader.key(params)
    before = reader.read(account, key)
    saved |= {"reader": asdict(reader), "key": key, "before": before}
    if update and before is not None:
        saved |= {"update": asdict(update), "why": update.doubt(params, before)}


def _after_update(account: Account, saved: Json, response: Json | None) -> Seen:
    reader, params, before = Reader(**saved["reader"]), saved["params"], saved["before"]
    key, why = saved["key"], saved["why"]
    update = None if why else stored_update(saved["update"])

    def arrived(found: Json | None) -> bool:
        return update is None or (found is not None and update.has_arrived(params, before, found))

    wait = Wait(update.resource().lag if update and response is not None else 0, pauses=(0.2, 1))
    try:
        after = wait.until(lambda: reader.read(account, key), arrived)
    except _UNREADABLE:
        if update:
            raise
        after = before
    if update and after is not None and arrived(after):
        proven = update.proven(params, before, after)
        if not isinstance(proven, str):
            thing = proven.resource().thing(account, key)
            change = Transition(thing, proven.state(before), proven.state(after))
            return Seen([change] * change.changes_anything, asdict(proven))
        why = proven
    shown = _old_values(account, reader.operation, derived.title_of(key), before, after)
    return Seen(why=why or _NOT_SHOWN, old_values=shown)


def _old_values(account: Account, read: str, name: str, before: Any, after: Any) -> str:
    if before is None:
        return ""
    shapes = service_model(account.place.service).operation_model(read).output_shape.members
    if changed := masked_diff(name, before, after, shapes):
        return changed
    whole = masked_diff(name, before, None, shapes).splitlines(keepends=True)[3:]
    return "No change shows yet. Before the call it was:\n" + "".join(x[1:] for x in whole)


def _before_create(account: Account, recipe: Recipe, params: Json, saved: Json) -> None:
    key, why = derived.key_from(recipe, params), None
    if key is None or recipe.reader_params is None:
        saved["existing"] = recipe.everything(account)
    if key is not None:
        resource = recipe.resource()
        saved["before"] = resource.read(resource.thing(account, key))
        if not recipe.put and not absent(saved["before"]):
            why = _EXISTED
        elif recipe.put and saved["before"] is None and not recipe.deletable:
            why = NO_INVERSE
    recipe = replace(recipe, sources=_sources(account, recipe, params))
    saved |= {"recipe": asdict(recipe), "key": key, "why": why}


def _sources(account: Account, recipe: Recipe, params: Json) -> list[str] | None:
    """The ids that changes would have to the things of which this is a backup."""
    if recipe.put or not (backup := _BACKUP.search(recipe.noun)):
        return None
    service, ids = recipe.service, []
    operations = map(parts_of, service_model(service).operation_names)
    nouns = [noun for _, verb, noun in operations if verb == "Delete"]
    for name, value in params.items():
        if isinstance(value, str) and identifies(name) and not is_own(name, recipe.noun):
            rows = [
                *(row for row in RESOURCES if row.service == service and len(row.key) == 1),
                *(
                    Recipe(service, noun, [name], "", None).resource()
                    for noun in set(nouns)
                    if singular(noun) == stem(name)
                ),
            ]
            named = (row for row in rows if stem(row.key[0]) == stem(name))
            ids += [row.id_of(account, {row.key[0]: value}) for row in named]
    # Other services' images are builds.
    return None if backup[1] and service not in ("ec2", "workspaces") else sorted(ids)


def _after_create(account: Account, saved: Json, response: Json | None) -> Seen:
    recipe, key, before = Recipe(**saved["recipe"]), saved["key"], saved.get("before")
    params = saved["params"]
    wait = Wait(0 if response is None else recipe.resource().lag, pauses=(0.2, 1))
    if key is None and response is not None:
        key = derived.key_from(recipe, response, params)
        key = key or wait.until(lambda: _key_by_name(account, recipe, saved))
    if key is None:
        return Seen(why=NO_ID if response is None else NO_INVERSE)
    thing = recipe.resource().thing(account, key)
    if not recipe.put and (not absent(before) or _was_listed(recipe, key, saved)):
        made = _made_thing(account, thing.id) if account.context.made(thing.id) else None
        if made and not absent(before) and visible(before) == visible(made[2]):
            derived.accept_edit(*made)
        return Seen(why=_EXISTED, part_of=(thing.id,))
    sent = in_order({n: v for n, v in params.items() if n in recipe.watched}, policies=True)
    repeats = recipe.put and is_repeat(before, sent)
    found = wait.until(
        lambda: recipe.describe(thing),
        lambda each: repeats or recipe.state(each) not in (None, before),
    )
    recipe = recipe.knowing(found)
    change = Transition(recipe.resource().thing(account, key), before, recipe.state(found))
    if absent(change.after):
        unread = "Backout could not read back what the call made."
        return Seen(why=None if response is None else unread)
    # Leaving a parameter out of a put need not remove the value that it set.
    restorable = set(change.after or {}) <= set(before) if before else recipe.deletable
    unseen = response is not None and not (repeats or change.changes_anything)
    if recipe.put and (unseen or not restorable):
        shown = _old_values(account, recipe.reader, thing.name, before, change.after)
        return Seen(why=_NOT_SHOWN if unseen else NO_INVERSE, old_values=shown)
    if not recipe.put:
        derived.forget_edits(thing)
    return Seen([change] * change.changes_anything, asdict(recipe))


def _was_listed(recipe: Recipe, key: Key, saved: Json) -> bool:
    """A list may give a thing's name where its key is an ARN, or the other way round."""
    existing = saved.get("existing", ())
    ends = {word for each in existing for word in (each, re.split("[:/]", each)[-1])}
    own = [value for name, value in key.items() if is_own(name, recipe.noun)]
    own = own or [value for name, value in key.items() if name not in recipe.scope]
    return any({value, re.split("[:/]", value)[-1]} & ends for value in own)


def _key_by_name(account: Account, recipe: Recipe, saved: Json) -> Key | None:
    """Some creates answer only with the id of an operation. The new name then leads to the key."""
    names = set(own_things.names_in(recipe.noun, saved["params"]))
    named = (e for e in recipe.listed(account) if names <= set(own_things.names_in(recipe.noun, e)))
    keys = (derived.key_from(recipe, each, saved["params"]) for each in named if names)
    new = [key for key in keys if key and not _was_listed(recipe, key, saved)]
    return new[0] if len(new) == 1 else None


def _note_new(account: Account, saved: Json, response: Json) -> str | None:
    """Notes the thing that a call with no undo has made, if it is certainly a new one."""
    _, verb, noun = parts_of(saved["operation"])
    params, described = saved.get("params", {}), flattened(response)
    names = own_things.names_in(noun, response)
    # The id goes into history, and what a token is called may be the token.
    if not (own_things.MAKES.fullmatch(verb) and names) or is_secret(noun):
        return None
    # By a name or a token, a create may find an older thing and return that.
    if any(isinstance(value, str) for value in flattened(params).values()):
        try:
            born = datetime.fromisoformat(described[birth_entry(described) or ""])
            if born < datetime.fromisoformat(saved["began"]) - timedelta(seconds=1):
                return None
        except (KeyError, TypeError, ValueError):
            return None
    resource = Recipe(account.place.service, noun, ["id"], "", None).resource()
    change_id = resource.id_of(account, {"id": min(names, key=len)})
    own_things.note(account, change_id, noun, names, params)
    return change_id
