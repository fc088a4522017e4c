"""Single words that are known to be no secret, by their shape or by being on a list."""

import re
from functools import cache
from importlib.resources import files

LEFT_OUT = "…"
NOUNS = re.compile(
    r"(?:account|branch|bucket|cluster|container|database|folder|function|group|host|image"
    r"|instance|line|namespace|network|port|process|profile|project|queue|release|repository"
    r"|revision|role|rollback|runbook|schema|service|snapshot|stack|table|task|topic|volume"
    r"|workspace|configmap|deployment|pod|pid|policy|subnet|vpc)s?",
    re.I,
)
"""The word after one of these is the thing's name."""

_NAME = re.compile(r"[\w./~*@+%,:\[\]-]{1,300}")
_LOGIN = re.compile(r"[:/][^@]*@(?!sha256:|v?\d+(?:\.\d+)*$|latest$)")
_VARIABLE = re.compile(r"\$(?:[A-Z_]{1,60}|\{[A-Za-z_]{1,60}\}|[\d?@*])(?=/|$)")
_PLACE = re.compile(
    r"(?:\.\.?|~|/(?:Users|app|bin|data|dev|etc|home|mnt|opt|private|root|run|srv|tmp|usr|var))"
    r"(?:/.*)?|/[a-z][a-z\d_.-]*(?:/[a-z\d_.*-]*)+|[a-z_][a-z\d_.-]*/"
)
_FILE = re.compile(
    r"(?:.*/)?(?:Dockerfile|Makefile|[^/:@]*\.(?:bak|c|cc|cfg|conf|cpp|crt|cs|css|csv|db|dump|env"
    r"|go|gz|h|hcl|html|ini|jar|java|js|json|jsonl|jsx|kt|lock|log|md|mjs|pdf|pem|php|png|py|rb|rs"
    r"|sh|sql|sqlite3?|svg|swift|tar|tf|tfplan|tfstate|tfvars|tgz|toml|ts|tsx|txt|vue|whl|xml|ya?ml"
    r"|zip))(?:::[\w:]+|:\d+)?"
)
_URL = re.compile(r"([a-z][a-z\d+.-]{0,30}://)([^/?#]*@)?([^/?#]*)(.*)", re.S)
_HOST = re.compile(r"(?:[A-Za-z\d_.-]*|\[[\da-f:]+\])(?::\d{1,5})?")
_PLAINLY_A_HOST = re.compile(
    r"(?:localhost|\d{1,3}(?:\.\d{1,3}){3}"
    r"|(?:[a-z\d-]+\.)+(?:com|net|org|io|dev|app|cloud|internal|local|test))(?::\d{1,5})?"
)
_NAMES_ITS_PATH = re.compile(
    r"(?:s3|gs|file|fileb|oci|ssh|unix|sqlite|postgres(?:ql)?|mysql|rediss?|mongodb(?:\+srv)?)://"
)
_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^-_./']")


def is_plain(word: str) -> bool:
    """Whether it is made of common words alone: `cannot`, `before-state`, `AccessDenied`."""
    parts = _PARTS.findall(word) if len(word) < 60 else ()
    return bool(parts) and all(part.lower() in _vocabulary() for part in parts)


def is_name(word: str) -> bool:
    """Whether a word that stands where a name belongs could be one, and holds nothing else."""
    word = _VARIABLE.sub("x", word, 1)
    return bool(_NAME.fullmatch(word)) and not ("redacted" in word or _LOGIN.search(word))


def is_path(word: str) -> bool:
    """Whether it is a path wherever it stands. `scott/tiger` and base64 are not."""
    word = _VARIABLE.sub(".", word, 1)
    return is_name(word) and bool(_PLACE.fullmatch(word) or _FILE.fullmatch(word))


def safe_url(word: str) -> str | None:
    """Without its login and query. A web address also loses its path, as a webhook's is its key."""
    url = _URL.fullmatch(word)
    if url is None:
        return word if _PLAINLY_A_HOST.fullmatch(word) else None
    scheme, login, host, rest = url.groups()
    # A later "@" may end a password that has a slash in it, and may have been cut off.
    if "@" in rest or (LEFT_OUT in rest and "." not in host) or not _HOST.fullmatch(host):
        return scheme + LEFT_OUT
    path = re.split(r"[?#;]", rest)[0]
    if not (is_name(path) and (_NAMES_ITS_PATH.match(scheme) or path.endswith(".git"))):
        path = "/" if path else ""
    return f"{scheme}{LEFT_OUT + '@' if login else ''}{host}{path}{LEFT_OUT * (path != rest)}"


@cache
def _vocabulary() -> frozenset[str]:
    lines = files(__package__).joinpath("words.txt").read_text().splitlines()
    return frozenset(word for line in lines if line[:1] != "#" for word in line.split())
