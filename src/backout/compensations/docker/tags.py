"""Image tags: added, moved and removed."""

import re
from collections.abc import Collection

from backout.compensations.base import Reversal
from backout.compensations.docker.compensation import (
    DockerCompensation,
    UndoCommands,
    listing,
    unselected,
)
from backout.compensations.docker.engine import DockerEngine
from backout.compensations.manual import manual
from backout.compensations.shared.drift import Override, fingerprint, judge_drift
from backout.model.change import Finding
from backout.model.errors import FirmConflict, LeftAlone


def normal(reference: str) -> str:
    """A reference as the engine lists it: `docker.io/library/redis` is `redis:latest`."""
    name = re.sub(r"^((index\.)?docker\.io/)?(library/(?=[^/]+$))?", "", reference)
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def read(engine: DockerEngine) -> dict[str, str]:
    """The image id of every tag. An image with no tag is listed under its own id."""
    columns = "--format={{.Repository}}:{{.Tag}} {{.ID}}"
    rows = map(str.split, engine.run("image", "ls", "--all", "--no-trunc", columns).splitlines())
    return {image if "<none>" in tag else tag: image for tag, image in rows}


def changed(
    engine: DockerEngine, tag: str, before: str | None, after: str | None, older: Collection[str]
) -> Finding:
    """`older` holds the ids of the images that existed before the step."""
    if before is None:
        label, reverse = f"tagged image {_short(after)} as {tag}", f"remove tag {tag}"
    else:
        label = f"moved tag {tag} to image {_short(after)}" if after else f"removed tag {tag}"
        reverse = f"point tag {tag} at image {_short(before)} again"
    stays = before and after and after not in older
    return engine.finding(
        _command(tag, before),
        kind=ImageTag.kind,
        id=engine.id_of("image-tag", tag),
        effect="create" if before is None else "update" if after else "delete",
        label=label,
        reverse=reverse,
        notes=(f"Image {_short(after)} stays on the engine until it is pruned.",) if stays else (),
        data={"tag": tag, "before": before, "after": after, "older_image": after in older},
    )


def lost(engine: DockerEngine, tag: str, image: str) -> Finding:
    """A tag whose earlier image no longer exists."""
    return manual(
        f"removed image {tag}" if tag == image else f"removed image {_short(image)} ({tag})",
        "The image is no longer on the engine. Pull or build it again.",
        change_id=engine.id_of("image-tag", tag),
        target=engine.target,
    )


def _short(image: str | None) -> str:
    return (image or "").removeprefix("sha256:")[:12]


def _command(tag: str, image: str | None) -> list[str]:
    return ["tag", image, tag] if image else ["rmi", "--no-prune", tag]


class ImageTag(DockerCompensation):
    kind = "docker:image-tag"

    def reversal(self, change: Finding, engine: DockerEngine, force: bool) -> Reversal:
        tag, wanted = change.data["tag"], change.data["before"]
        tags = read(engine)
        now = tags.get(tag)
        if now == wanted:
            return Reversal("already as it was", done=True)
        how = f"moved to image {_short(now)}" if now else "removed"
        problems = [] if now == change.data["after"] else [f"tag {tag} was {how} since the step"]
        override = judge_drift(problems, now, force=force)
        if wanted and wanted not in tags.values():
            raise FirmConflict(f"Image {_short(wanted)} has been removed. Pull or build it again.")
        if wanted is None and list(tags.values()).count(tags[tag]) == 1:
            return self._with_its_image(change, engine, tags[tag], override, force)
        return override.reversal(
            change.reverse,
            redo=[changed(engine, tag, now, wanted, tags.values())],
            data=UndoCommands([_command(tag, wanted)]),
        )

    def _with_its_image(
        self, change: Finding, engine: DockerEngine, image: str, override: Override, force: bool
    ) -> Reversal:
        """Removing an image's last tag removes the image."""
        tag = change.data["tag"]
        if change.data["older_image"] and not force:
            raise LeftAlone(
                f"{tag} is the only tag of an image that is older than the step, and removing "
                "it would remove the image. Force this item to do that."
            )
        candidates = engine.containers(f"ancestor={image}")
        found = engine.inspect("container", candidates)
        users = {each["Id"]: candidates[each["Id"]] for each in found if each["Image"] == image}
        if others := unselected(engine, users):
            raise LeftAlone(f"Image {tag} is used by {listing(others)}. Remove that first.")
        return Reversal(
            f"remove image {tag}",
            notes=("This is its last tag, so the image goes with it.", *override.notes),
            binds=fingerprint(image) if change.data["older_image"] else override.binds,
            redo=[lost(engine, tag, image)],
            data=UndoCommands([_command(tag, None)], users),
        )
