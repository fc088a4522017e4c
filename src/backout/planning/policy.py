"""Judging paths, commands and approvers against a task's policy."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

from pathspec import GitIgnoreSpec

from backout.model.entries import Header, Layer, Note
from backout.model.errors import BadInput
from backout.model.spec import Limits, Policy
from backout.model.text import one_line, quote, summarize

PROJECT_FILE = ".backout.yaml"


class Verdict(NamedTuple):
    kind: Literal["block", "ask"]
    reason: str


def covers(patterns: Sequence[str], path: str) -> bool:
    """Whether gitignore patterns match a path relative to the workspace."""
    return (
        bool(patterns)
        and not path.startswith("../")
        and _compiled(tuple(patterns)).match_file(path)
    )


def judge_path(limits: Sequence[Layer], widened: Sequence[str], path: str) -> Verdict | None:
    """`path` is resolved and relative to the workspace. Widening never lifts a `block`."""
    shown = one_line(path)
    seen = _as_each_sees(limits, path)
    if is_blocked(limits, path):
        return Verdict("block", f"{shown} is blocked for this task")
    if covers(widened, path):
        return None
    for layer, place in seen:
        if layer.allow is not None and not covers([*layer.allow, *layer.ask], place):
            allowed = ", ".join(layer.allow) or "nothing"
            return Verdict("block", f"{shown} is outside the allowed paths ({allowed})")
    if any(covers(layer.ask, place) for layer, place in seen):
        return Verdict("ask", f"{shown} needs the owner's approval")
    return None


def is_blocked(limits: Sequence[Layer], path: str) -> bool:
    return any(covers(layer.block, place) for layer, place in _as_each_sees(limits, path))


def is_ignored(limits: Sequence[Layer], path: str) -> bool:
    """A folder's path ends with a slash."""
    layers, end = [each for each in limits if each.ignore], "/" * path.endswith("/")
    return any(covers(layer.ignore, place + end) for layer, place in _as_each_sees(layers, path))


def blocked_words(limits: Sequence[Layer]) -> set[str]:
    """Every blocked path holds one of these."""
    patterns = (each for layer in limits for each in layer.block if not each.startswith("!"))
    return {max(re.split(r"\[.*\]|[*?/\\\s]|^\.(?=/)", each), key=len) for each in patterns}


def _as_each_sees(limits: Sequence[Layer], path: str) -> list[tuple[Layer, str]]:
    return [(layer, posixpath.normpath(posixpath.join(layer.prefix, path))) for layer in limits]


def judge_command(limits: Sequence[Limits], commands: Sequence[Sequence[str]]) -> Verdict | None:
    """A pattern matches a whole simple command, or its first words."""
    lines = [" ".join([words[0].rpartition("/")[2], *words[1:]]) for words in commands if words]

    def first_match(patterns: Sequence[str]) -> str | None:
        for pattern in patterns:
            if any(
                fnmatchcase(line, pattern) or fnmatchcase(line, f"{pattern} *") for line in lines
            ):
                return pattern
        return None

    if found := first_match([each for layer in limits for each in layer.block_commands]):
        return Verdict("block", f'commands like "{found}" are blocked for this task')
    if found := first_match([each for layer in limits for each in layer.ask_commands]):
        return Verdict("ask", f'commands like "{found}" need the owner\'s approval')
    return None


def guards(limits: Sequence[Limits], label: str, *, whole: bool = True) -> bool:
    """Whether a call with no undo waits at this target. Where only the start of its label is
    known, any pattern counts that might match."""
    patterns = [each for layer in limits for each in layer.ask_without_undo]
    if whole:
        return any(fnmatchcase(label, pattern) for pattern in patterns)
    starts = (re.split(r"[*?\[]", pattern)[0] for pattern in patterns)
    return any(start.startswith(label) or label.startswith(start) for start in starts)


def combine(
    project: Policy | None, task: Policy, title: str, workspace: str, prefix: str
) -> tuple[Policy, Header]:
    """A task may add limits to its project's, but cannot lift them or replace its people."""
    layers = [_limits(task)]
    policy = Policy.model_validate(task.model_dump(include=set(Policy.model_fields)))
    if project:
        wide = _limits(project)
        layers.insert(
            0, wide.model_copy(update={"ask": [*wide.ask, PROJECT_FILE], "prefix": prefix})
        )
        fixed = project.model_dump(exclude_defaults=True, exclude=set(Limits.model_fields))
        for key, value in fixed.items():
            if key not in task.model_fields_set:
                policy = policy.model_copy(update={key: value})
            elif key in ("owner", "reviewer", "review") and getattr(task, key) != value:
                raise BadInput(f"{PROJECT_FILE} sets {key} to {value}. Remove {key} from the task.")
    if policy.reviewer and policy.reviewer == policy.owner:
        raise BadInput(f"{policy.owner} cannot be both owner and reviewer. See {PROJECT_FILE}.")
    for layer in layers:
        check_patterns([*(layer.allow or ()), *layer.block, *layer.ask, *layer.ignore])
    return policy, Header(
        title=summarize(title),
        workspace=workspace,
        owner=policy.owner,
        reviewer=policy.reviewer,
        must_agree=policy.review == "must-agree",
        limits=tuple(layer for layer in layers if layer.model_dump(exclude_defaults=True)),
        evidence=policy.evidence and summarize(policy.evidence),
        check_after_rollback=policy.check_after_rollback and summarize(policy.check_after_rollback),
    )


def check_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        if pattern.startswith(("#", "~/")) or ".." in pattern.split("/") or not pattern.strip():
            raise BadInput(
                f'"{one_line(pattern)}" would match nothing. '
                "Write a gitignore pattern for paths inside the workspace."
            )
        try:
            _compiled((pattern,))
        except ValueError:
            raise BadInput(f'"{one_line(pattern)}" is not a valid gitignore pattern.') from None


def not_the_owner(header: Header, by: str | None, act: str) -> str | None:
    """Why this person may not do it, if they may not."""
    if header.owner and by != header.owner:
        return f"only the task's owner, {header.owner}, may {act}; this came from {by}"
    return None


def quality_refusal(block: Note, header: Header | None = None, task: str = "") -> str:
    key = " --key auto" if header and header.approvers else ""
    where = f" --task {quote(task)}" if task else ""
    owner = quote(header.owner) if header and header.owner else "NAME"
    by = f" (from {block.by})" if block.by else ""
    return (
        f"the quality gate blocks this task{by}: {block.text or 'no reason was given'}. "
        f'To go on anyway: "backout force-pass{where} --by {owner} --reason TEXT{key}".'
    )


def _limits(policy: Policy) -> Layer:
    return Layer.model_validate(policy.model_dump(include=set(Limits.model_fields)))


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    # gitignore has no "./", and a pattern that silently matched nothing would be no limit.
    return GitIgnoreSpec.from_lines(re.sub(r"^(!?)\./", r"\1/", each) for each in patterns)
