"""Making users' text safe to keep in history and to show."""

import re
import shlex
from collections.abc import Iterable, Mapping

REDACTED = "[redacted]"
CUT_TEXT = '"…" is text that history lacks; "backout log --all --json" on the worker has it'
_WITHHELD = re.compile(r"⟦([^⟦⟧]*) #([0-9a-f]{16})⟧")

_SECRET_WORD = (
    r"(?:passw(?:or)?d|passphrase|secret|token|credentials?|(?:api|access|private|account)[-_]?key)"
)
_PART = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^\s"';&|]+)"""
_VALUE = rf"""{_PART}(?:(?!(?<!["'])["'][;|&),]*\s){_PART})*"""
"""A quote between the value and a space closes the word that they stand in, and opens nothing."""
_SQL_PASSWORD = (
    r"\b(?:(?:create|alter)\s+(?:role|user|group|login)\b[^;]{0,400}?\b(?:password|replace)"
    r"|set\s+password(?:\s+for\s+\S{1,200})?|pragma\s+(?:hex)?(?:re)?key"
    r"|identified\s+(?:(?:with|via)\s+\S{1,60}\s+)?(?:by|as|using))"
    r"\s*(?:=\s*)?(?:password\s*)?(?:\(\s*)?(?:[EN]|U&)?"
)
_SQL_QUOTES = ("'\"'\"'", r"'\\''", r"\\047", r"\\'", r'\\"', r"\\?\$\w{0,20}\\?\$", "'", '"')
"""As SQL has them, and as a shell's word spells them."""
_ANY_SQL_QUOTE = "|".join(_SQL_QUOTES)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}|(?:^|_)(?:key|pass|pwd|auth|dsn)(?:_|$)", re.I)
_PUBLIC_NAME = re.compile(r"^(?:PWD|SSH_AUTH_SOCK)$|_(?:FILE|PATH|DIR|URI|CREDENTIALS)$")
_URL_PASSWORD = re.compile(r"""(://[^\s/:]{0,200}:)[^\s/@]+(?:@[^\s/@"',;]*)*(?=@)""")
_UNESCAPED_PASSWORD = re.compile(r"(\bpostg[\w+]{1,30}://[^\s/:]{0,200}:)(?!\d+/)\S{1,200}(?=@)")
_PASSWORD_OPTION = re.compile(r"(?:^|[?&;\s])(?:ssl)?password\s*=", re.I)
"""In a URL's query, or in a connection string."""
_SECRETS = [
    _UNESCAPED_PASSWORD,
    _URL_PASSWORD,
    re.compile(
        rf"({_SQL_PASSWORD}((?>{_ANY_SQL_QUOTE})))(?>\2\2|\\\2\w|(?!\2).){{1,400}}(?=\2|\Z)", re.I
    ),
    re.compile(
        rf"((?<![\w-])--?[\w-]{{0,40}}{_SECRET_WORD}(?:-string|-binary|-value)?[= ]+)(?!-){_VALUE}",
        re.I,
    ),
    re.compile(rf"({_SECRET_WORD}[\w.-]{{0,40}}=){_VALUE}", re.I),
    re.compile(rf"(\b[A-Z0-9_]{{0,40}}_(?:KEY|PASS|PWD)=){_VALUE}"),
    re.compile(rf"""({_SECRET_WORD}\w{{0,40}}\\?["']\s*:\s*\\?["'])[^"']+""", re.I),
    # The text does not say which Terraform variables are sensitive.
    re.compile(r"""((?<![\w-])--?var[= ]+["'][\w-]+=)[^"'\n]*"""),
    re.compile(rf"((?<![\w-])--?var[= ]+[\w-]+=|\bTF_VAR_\w+=){_VALUE}"),
    re.compile(rf"(--from-literal[= ]+[\"']?[\w.-]+=){_VALUE}"),
    re.compile(rf"(\b(?:put-parameter|secret set)\b[^\n]{{0,400}}?--value[= ]+){_VALUE}"),
    re.compile(rf"(\bpatch\s+secrets?\b[^\n]{{0,400}}?\s(?:-p|--patch)[= ]+){_VALUE}"),
    re.compile(rf"(\b(?:mysql\w*|mariadb|sshpass|login)\b[^\n;|&]{{0,400}}?\s-p ?){_VALUE}"),
    re.compile(r"""(\bcurl\b[^\n;|&]{0,400}?\s(?:-u|--user)[= ]*["']?[^\s:]+:)[^\s"']+"""),
    re.compile(r"""((?:authorization|x-api-key|cookie):\s*)[^"'\n]+""", re.I),
    re.compile(r"(\bbearer\s+)[\w.~+/=-]{8,}", re.I),
    re.compile(r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]+"),
    re.compile(
        r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|gh[pousr]_\w{20,}|github_pat_\w{20,}|sk-[\w-]{20,}"
        r"|xox[abprs]-[\w-]{10,}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"
    ),
    re.compile(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+"),
]
_MAX_COMMAND = 20_000
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\\": r"\\", "'": r"\047", "!": r"\041"}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def is_secret_variable(name: str, value: str) -> bool:
    """Whether an environment variable looks like it holds a secret."""
    named = _SECRET_NAME.search(name) and not _PUBLIC_NAME.search(name)
    forms = _URL_PASSWORD, _UNESCAPED_PASSWORD, _PASSWORD_OPTION
    return bool(named) or any(form.search(value) for form in forms)


def hide_values(text: str, env: Mapping[str, str] | None) -> str:
    """Hide the values of the secret variables in `env`. A command stays fit to paste otherwise."""
    for name, value in (env or {}).items():
        for spelling in (value,) if value.isprintable() else (value, quote(value)[2:-1]):
            if len(value) >= 8 and spelling in text and is_secret_variable(name, value):
                text = text.replace(spelling, REDACTED)
    return text


def redact(text: str, env: Mapping[str, str] | None = None) -> str:
    """`hide_values`, and also whatever looks like a secret."""
    text = hide_values(text, env)
    for pattern in _SECRETS:
        text = pattern.sub(rf"\1{REDACTED}", text)
    return text


def withheld(safe: str, ref: str) -> str:
    """How history holds a text of which only a part is safe. `ref` finds the whole in its home."""
    return f"⟦{safe} #{ref}⟧"


def safe_part(text: str) -> str:
    """A text from history, without the references that only its home can follow."""
    return _WITHHELD.sub(r"\1", text)


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes. Line ends and tabs stay."""
    if text.isprintable():
        return text
    text = text.encode("utf-8", "backslashreplace").decode()
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """`printable`, with line ends and tabs spelled out too."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def shorten(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8."""
    raw = text.encode("utf-8", "backslashreplace")
    return text if len(raw) <= limit else raw[: limit - 3].decode(errors="ignore") + "…"


def summarize(command: str, env: Mapping[str, str] | None = None, limit: int = 200) -> str:
    """A command's first line, redacted. Later lines are often a file's contents."""
    first, _, rest = redact(command.strip()[:_MAX_COMMAND], env).partition("\n")
    return shorten(one_line(first.rstrip() + (" …" if rest else "")), limit)


def whole_command(command: str | None, env: Mapping[str, str] | None) -> str | None:
    """All of a command's lines, redacted. None if its summary leaves nothing out."""
    text = (command or "").strip()
    if "\n" not in text and len(text.encode("utf-8", "backslashreplace")) <= 100:
        return None
    text = shorten(printable(redact(text[:_MAX_COMMAND], env)), _MAX_COMMAND - 1000)
    return None if text == summarize(command or "", env) else text


def markdown(text: str) -> str:
    """Text that stays text in a Markdown paragraph or table cell."""
    return re.sub(r"([\\`*_\[\]<>|#!~&@$}])", r"\\\1", one_line(text))


def markdown_label(text: str) -> str:
    """For a label that is shown raw in one place and as Markdown in another: no link, no HTML."""
    active = r"(\](?=[(\[:])|<(?=[a-zA-Z/!?])|\\(?=[\]<\\])|\$(?=.*\$))"
    return re.sub(active, r"\\\1", one_line(text))


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that the text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def quote(word: str) -> str:
    """One shell word. Control characters and undecodable bytes use `$'…'`."""
    if one_line(word) == word:
        return shlex.quote(word)
    return f"$'{''.join(map(_escaped, word))}'"


def _escaped(character: str) -> str:
    """The rest stays readable, so that a secret in it can be found and hidden."""
    if character in _ESCAPES:
        return _ESCAPES[character]
    if one_line(character) == character:
        return character
    return "".join(f"\\{byte:03o}" for byte in character.encode("utf-8", "surrogateescape"))


def command_line(words: Iterable[str]) -> str:
    """A command that is safe to paste."""
    return " ".join(map(quote, words))


def count(number: int, noun: str) -> str:
    """`1 file`, `2,000 files`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_in_words(size: int) -> str:
    for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if size >= unit:
            return f"{size / unit:,.1f} {name}"
    return count(size, "byte")


def listed(names: Iterable[object], most: int = 4, between: str = ", ") -> str:
    """`a, b, c, d and 3 more`. After anything but commas, the count is one more entry."""
    every = list(names)
    shown = between.join(map(str, every[:most]))
    if len(every) <= most:
        return shown
    return f"{shown}{' ' if between == ', ' else between}and {len(every) - most:,} more"
