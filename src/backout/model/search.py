"""The search attributes, by which the web UI and `temporal workflow list` find tasks."""

from backout.model.rollback import PHASE_ATTRIBUTE

PHASE = PHASE_ATTRIBUTE
STATE = "BackoutState"
OWNER = "BackoutOwner"
SUBMITTER = "BackoutSubmitter"
RESOURCES = "BackoutResources"
ATTRIBUTES = {
    **dict.fromkeys((PHASE, STATE, OWNER, SUBMITTER), "Keyword"),
    RESOURCES: "KeywordList",
}
"""With their types. A SQL cluster gives a namespace ten of the first and three of the second."""

KEYWORD_BYTES = 255
"""What a SQL cluster's column holds."""
LIST_BYTES = 1_900
"""The server terminates a workflow that writes a value of over 2 KiB."""
