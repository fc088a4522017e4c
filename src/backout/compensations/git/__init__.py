"""Git's own records: branches, tags, stashes, worktrees and the index."""

from backout.compensations.git.index import Staging
from backout.compensations.git.refs import Branch, Tag
from backout.compensations.git.stashes import Stash
from backout.compensations.git.worktrees import LinkedWorktree

COMPENSATIONS = [Branch(), Tag(), Stash(), LinkedWorktree(), Staging()]
