"""From the state before and after an apply, one finding for each address."""

from typing import Any, Literal

from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.shared.diffs import state_diff
from backout.compensations.terraform import moves, outputs
from backout.compensations.terraform.applied import ApplyRecord, last_applied, remember
from backout.compensations.terraform.configuration import Configuration
from backout.compensations.terraform.location import StateLocation, change_id
from backout.compensations.terraform.masking import HIDDEN, Mask
from backout.compensations.terraform.plan import PlannedResource
from backout.compensations.terraform.state import Instance, Values, differing, type_of
from backout.model.change import Finding
from backout.model.text import count, listed, shorten

CREATED = "terraform:create"
UPDATED = "terraform:update"
LOST = "Backout keeps no copy of what it held. A new one would be empty, so there is no undo."


class ApplyFindings:
    def __init__(
        self, location: StateLocation, applied: ApplyRecord, exit_code: int | None, context: Context
    ):
        self.location, self.applied = location, applied
        self.exit_code, self.context = exit_code, context
        self.lineage = applied.after.lineage or applied.before.lineage
        self.target = location.target(self.lineage, context, configuration=applied.configuration)
        self.ref = context.blobs.put_json(applied.model_dump())
        self.configuration = Configuration.load(applied.configuration, context)
        self.known = last_applied(self.lineage, context)["resources"]
        self.mask = applied.mask()
        self.ids: dict[str, list[str]] = {}
        for address, instance in applied.after.instances.items():
            self.ids.setdefault(instance.resource, []).append(change_id(address, self.lineage))

    def all(self) -> list[Finding]:
        plan = self.applied.plan
        by_address = {
            address: self._with_bucket(address, self._at(address, plan.resources[address]))
            for address in sorted(plan.touched, key=self._order)
        }
        found = [each for each in by_address.values() if each and "moved_to" not in each.data]
        found = [
            # These are undone at their old addresses, so after the move.
            *(each for each in by_address.values() if each and "moved_to" in each.data),
            *self._moves(),
            *found,
        ]
        if self.exit_code != 0:
            found += self._unfinished([a for a, each in by_address.items() if each is None])
        else:
            found += [
                manual(f"destroyed a deposed object of {a}", LOST, reversibility="irreversible")
                for a in plan.deposed
            ]
        found += [manual(f"invoked {a}", "An action has no inverse.") for a in plan.invokes]
        self._remember()
        return outputs.findings(self.applied, self.target, found) + found

    def _with_bucket(self, address: str, finding: Finding | None) -> Finding | None:
        """So that a search for a bucket also finds what Terraform did to it."""
        if not (finding and type_of(address).startswith("aws_s3_")):
            return finding
        new = self.applied.after.instances.get(address)
        sides = (self.applied.plan.resources[address].before, new.values if new else {})
        names = {self.mask.values(address, side or {}).get("bucket") for side in sides}
        touches = sorted(f"s3://{name}" for name in names if name and name != HIDDEN)
        return finding.model_copy(update={"touches": tuple(touches)})

    def _order(self, address: str) -> tuple[int, int, str]:
        """Undo goes from the end: updates, upstream ones first, since a plan for one includes
        those that it depends on; then creates, dependents first."""
        action, now = self.applied.plan.resources[address].action, self.applied.after.instances
        depth = len(now[address].dependencies) if address in now else 0
        if action == "update":
            return 2, -depth, address
        return int(action == "create"), depth, address

    def _moves(self) -> list[Finding]:
        origins = {
            address: planned.moved_from
            for address, planned in self.applied.plan.resources.items()
            if (planned.moved_from or planned.imported) and address in self.applied.after.instances
        }
        folders = [module["Dir"] for module in self.configuration.modules]
        return moves.findings(self.location, self.target, origins, self.applied.after, folders)

    def _at(self, address: str, planned: PlannedResource) -> Finding | None:
        old = self.applied.before.instances.get(planned.moved_from or address)
        new = self.applied.after.instances.get(address)
        # A failed apply still saves what its refresh read.
        acted = new and (self.exit_code == 0 or not old or differing(old.values, new.values))
        if planned.action == "create" and new and acted:
            return self._created(address, planned, new)
        if planned.action == "update" and new and acted:
            return self._updated(address, planned, new)
        if planned.action == "replace" and new and acted and self._is_new(planned, new):
            data = {"replacement": new.values, "watched": planned.watched}
            return self._manual(address, "replaced", LOST, how="irreversible", data=data)
        if planned.action in ("delete", "replace") and old and not new:
            return self._manual(address, "destroyed", LOST, how="irreversible")
        if planned.action == "forget" and old and not new:
            why = "It still exists, but Terraform no longer manages it. Import it again."
            return self._manual(address, "forgot", why, data={"forgotten": True})
        return None

    def _is_new(self, planned: PlannedResource, new: Instance) -> bool:
        return self.exit_code == 0 or bool(differing(planned.before, new.values))

    def _created(self, address: str, planned: PlannedResource, new: Instance) -> Finding:
        needs = [each for resource in new.dependencies for each in self.ids.get(resource, [])]
        return Finding(
            kind=CREATED,
            id=change_id(address, self.lineage),
            effect="create",
            label=f"created {address}{' in part' if new.tainted else ''}",
            reverse=f"destroy {address}",
            reversibility="exact",
            target=self.target,
            manual_command=by_hand(self.location, "destroy", address, self.configuration),
            depends_on=tuple(needs[:20]),
            data={
                "applied": self.ref,
                "address": address,
                "watched": [] if new.tainted else planned.watched,
            },
        )

    def _updated(self, address: str, planned: PlannedResource, new: Instance) -> Finding | None:
        names = differing(planned.before, new.values, planned.watched)
        if not names and (self.exit_code != 0 or not planned.unknown):
            return None
        lines = tuple(self.mask.lines(address, planned.before, new.values, names))
        was = planned.moved_from or address
        known = self.known.get(was)
        if not names or planned.imported or type_of(was) != type_of(address):
            why = "No earlier configuration describes it as it was."
        elif known is None:
            why = "Backout never saw the configuration that gave it its old values."
        elif differing(known["values"], planned.before, names):
            why = "Its old values were set outside any configuration that Backout saw applied."
        else:
            earlier = Configuration.load(known["configuration"], self.context)
            return Finding(
                kind=UPDATED,
                id=change_id(was, self.lineage),
                effect="update",
                label=shorten(f"updated {address} ({', '.join(names)})", 300),
                reverse=f"apply the earlier configuration to {was}",
                reversibility="lossy",
                notes=("Its settings come back, but not data that the update removed.",),
                target=self.target,
                manual_command=by_hand(self.location, "apply", was, earlier),
                data={
                    "applied": self.ref,
                    "address": was,
                    **({"moved_to": address} if planned.moved_from else {}),
                    "old": {name: planned.before.get(name) for name in names},
                    "new": {name: new.values.get(name) for name in names},
                    "restore": known["configuration"],
                    "made_by": self.applied.configuration,
                },
            )
        why += " Put them back in the configuration and apply it."
        # A rollback may take this address out of the state, or move it.
        stays = not (planned.imported or planned.moved_from)
        back = by_hand(self.location, "apply", address, self.configuration) if stays else None
        if planned.imported:
            why = "It was updated as it was imported. Put its old values back by hand."
        return self._manual(address, "updated", why, *lines, command=back)

    def _manual(
        self,
        address: str,
        verb: str,
        *notes: str,
        command: str | None = None,
        how: Literal["manual", "irreversible"] = "manual",
        data: dict[str, Any] | None = None,
    ) -> Finding:
        return manual(
            f"{verb} {address}",
            *notes,
            command=command,
            change_id=change_id(address, self.lineage),
            reversibility=how,
            target=self.target,
            details=diff_of(self.applied, address, self.mask),
            data={"applied": self.ref, **(data or {})},
        )

    def _unfinished(self, unseen: list[str]) -> list[Finding]:
        """What may have happened with no trace in the state: after a kill, or a failed delete."""
        plan = self.applied.plan
        risky = plan.touched if self.exit_code not in (0, 1) else plan.doing("delete", "replace")
        missing = [address for address in risky if address in unseen]
        if not missing:
            return []
        return [
            manual(
                f"{self.location.tool} did not finish with {count(len(missing), 'resource')}",
                f"The state does not show whether these changed: {listed(missing, 10)}.",
                command=self.location.by_hand("plan", self.configuration.options),
                target=self.target,
            )
        ]

    def _remember(self) -> None:
        plan, after = self.applied.plan, self.applied.after
        if not self.configuration.files or not after.lineage:
            return
        values = {
            address: after.instances[address].values
            for address, planned in plan.resources.items()
            if address in after.instances
            and planned.action in ("create", "update", "replace", "no-op")
            and (
                self.exit_code == 0
                or planned.action in ("no-op", "create")
                or not differing(planned.after, after.instances[address].values, planned.watched)
            )
        }
        remember(after, self.applied.configuration, values, self.context, whole=bool(values))


def diff_of(applied: ApplyRecord, address: str, mask: Mask) -> str:
    old: Values = applied.plan.resources[address].before
    new = applied.after.instances.get(address)
    return state_diff(
        address,
        mask.values(address, old) or None,
        mask.values(address, new.values) if new else None,
    )


def by_hand(
    location: StateLocation, command: str, address: str, configuration: Configuration
) -> str:
    return location.by_hand(command, [f"-target={address}", *configuration.options[:30]])
