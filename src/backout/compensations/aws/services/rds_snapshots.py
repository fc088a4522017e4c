"""Snapshots of RDS instances and clusters."""

from collections.abc import Iterator

from backout.compensations.aws.extras import extra
from backout.compensations.aws.resource import ApiCall, Resource, Thing, on
from backout.compensations.aws.services.rds import CLUSTER, INSTANCE, named, rds_row
from backout.compensations.aws.states import DELETING, State, present


def _snapshot(api: str, kind: str, source: Resource) -> Resource:
    key, of = f"{api}Identifier", source.key[0]

    def read(thing: Thing) -> State | None:
        # Its times are missing or change while it is being made, so none can be its `_born`.
        path = f"{api}s[0].{{BackupOf: {of}, _status: Status, _key: KmsKeyId}}"
        found = thing.get(f"Describe{api}s", path)
        return found and (DELETING if found["_status"] == "deleting" else present(found))

    def delete(thing: Thing, state: State) -> Iterator[ApiCall]:
        if state.get("_status") not in ("available", "failed"):
            yield thing.wait(f"{api}Available")
        yield thing.api(f"Delete{api}")

    shared = f"{api}AttributesResult.{api}Attributes[].AttributeValues[]"
    return rds_row(
        kind,
        key,
        name=f"rds-{kind}",
        noun=f"{source.noun} snapshot",
        read=read,
        creates={f"Create{api}": named(key), f"Copy{api}": named(key, f"Target{key}")},
        deletes=on(f"Delete{api}", locate=named(key)),
        delete=delete,
        backup_of=lambda t, s: [source.id_of(t.account, {of: s.get("BackupOf")})],
        extras=(extra("sharing", f"Describe{api}Attributes", shared),),
        lost="The data in a deleted snapshot cannot be brought back.",
        patience=600,
    )


RESOURCES = [
    _snapshot("DBSnapshot", "snapshot", INSTANCE),
    _snapshot("DBClusterSnapshot", "cluster-snapshot", CLUSTER),
]
