"""A shell command with only its programs, subcommands, option names, paths and names."""

import re
import shlex
from functools import lru_cache

from backout.planning.safe.programs import FLAGS, NAMED, ONE_DASH, PROGRAMS, Program
from backout.planning.safe.words import LEFT_OUT, NOUNS, is_name, is_path, is_plain, safe_url

_MAX_DEPTH = 6
_MAX_CHARACTERS = 4000
_SIMPLE = r"""\$\([^()'"`\\\n#]*\)"""
# Whatever this cannot read, such as a comment, nested quoting or a second line, ends the reading.
_TOKEN = re.compile(
    r"(?P<space>[ \t]*+)(?:(?P<redirect>&>>?|\d?(?:<<<|<<-?|[<>]&|>>|[<>])(?!\())"
    r"|(?P<operator>&&|\|\||;(?![;&])|[|&)]|(?<![^\s;&|])\((?!\())"
    rf"""|(?P<word>(?!#)(?:{_SIMPLE}|\$'(?:[^'\\]|\\.)*+'|'[^']*+'|\\.|\$(?![('])"""
    rf"""|"(?:{_SIMPLE}|\\.|\$(?![({{])|\$\{{\w+\}}|[^"\\`$])*+"|[^\s;&|()<>'"\\`$])++"""
    r"(?=[ \t\n;&|)<>]|\Z)))"
)
_ASSIGNMENT = re.compile(r"([A-Za-z_][\w.-]{0,80}\+?=)(.*)", re.S)
_VERB = re.compile(r"[A-Za-z][A-Za-z\d_-]{0,60}")
_LONG_OPTION = re.compile(r"--[a-z][a-z\d_.-]{0,60}")
_SECRET_OPTION = re.compile(r"pass|secret|token|pwd?|pin$|otp|code|auth|key$|^-[pa]$")
_NAMES_A_FIELD = re.compile(r"(?!.*(?i:secret|token|session))\w*(?:Name|Id|Arn|Type)=")
_NAMES_A_PLACE = re.compile(
    r"(?:KUBECONFIG|HELM_DRIVER|TF_WORKSPACE|[A-Z_]+_(?:PROFILE|REGION|CONTEXT|FILE|DIR))="
)
_TAKES_A_PAIR = re.compile(r"--(?:set(?:-string)?|from-literal|env|build-arg)|-var|-e")
_SETTING = re.compile(r"\d{1,3}|true|false")
_SQL = re.compile(
    r"\s*(?:(?:drop|create|alter|truncate) (?:table|database|schema|index|view|user|role)"
    r"(?: if(?: not)? exists)?|delete from|insert into|update|truncate) [\w.]{1,100}"
    r"|\s*(?:select|grant|revoke|drop|create|alter|begin|vacuum)\b",
    re.I,
)


@lru_cache(maxsize=1024)
def safe_command(text: str, known: frozenset[str] = frozenset(), depth: int = 0) -> str:
    """`known` words may stay wherever they are operands. A harmless command comes back as it is."""
    if len(text) > _MAX_CHARACTERS:
        text = text[:_MAX_CHARACTERS] + LEFT_OUT
    reader, redirect, at = _Reader(known, depth), "", 0
    shown: list[str] = []
    while depth < _MAX_DEPTH and (token := _TOKEN.match(text, at)):
        at, raw = token.end(), token[0].lstrip(" \t")
        if token["operator"]:
            reader, redirect = _Reader(known, depth), ""
            # With no space after it, the operator may be part of a password that lacks quotes.
            reader.sure = raw == "(" or text[at : at + 1] == " "
        elif token["redirect"]:
            redirect = raw
        elif redirect:
            fits = not redirect.endswith("<<<") and _is_file(_unquoted(raw))
            raw, redirect = raw if fits else LEFT_OUT, ""
        else:
            word = _unquoted(raw)
            if (safe := reader.take(word)) != word:
                mark = "" if " " not in safe else '"' if "'" in safe else "'"
                raw = mark + safe + mark
        if not (raw == LEFT_OUT and shown and shown[-1].lstrip() == LEFT_OUT):
            shown.append(token["space"] + raw)
    if text[at:].strip() and not (shown and shown[-1].lstrip() == LEFT_OUT):
        shown.append(f" {LEFT_OUT}" if shown else LEFT_OUT)
    return "".join(shown)


def is_program(word: str) -> bool:
    return word.rpartition("/")[2] in PROGRAMS


class _Reader:
    """Takes the words of one simple command in turn, and gives back what may stay of each."""

    def __init__(self, known: frozenset[str], depth: int) -> None:
        self.known, self.depth = known, depth
        self.sure = True
        """The next program's place is certain, so that even an unknown one may be shown."""
        self.command = self.option = self.previous = ""
        self.row = Program()
        self.verbs = self.names = 0
        self.plain = True
        """Every operand so far was a common word, as the subcommands of any program are."""

    def take(self, word: str) -> str:
        option, self.option = self.option, ""
        if not self.command:
            safe = self._program(word)
        elif word[:1] == "-" and not (option and option in self.row.valued.split()):
            safe = self._option(word)
        else:
            safe = self._value(option, word) if option else self._operand(word)
        self.previous = safe
        return safe

    def _program(self, word: str) -> str:
        if assigned := _ASSIGNMENT.fullmatch(word):
            places = _NAMES_A_PLACE.fullmatch(assigned[1]) and is_name(assigned[2])
            return word if places else assigned[1] + (assigned[2] and LEFT_OUT)
        shown = is_name(word) and (self.sure or is_program(word) or is_path(word))
        self.command = (word.rpartition("/")[2] if shown else "") or LEFT_OUT
        self.row, self.plain = PROGRAMS.get(self.command, Program()), shown
        self.verbs, self.names = self.row.verbs, self.row.names
        return word if shown else LEFT_OUT

    def _option(self, word: str) -> str:
        name, equals, value = word.partition("=")
        row = self.row
        listed = f"{row.named} {row.flags} {row.valued} {row.script} {row.sql}".split()
        any_letters = "-*" in listed and bool(re.fullmatch(r"-[a-zA-Z]{1,5}|-\d+", name))
        if word in ("-", "--"):
            return word
        if not (
            name in listed
            or any_letters
            or _LONG_OPTION.fullmatch(name)
            or ONE_DASH.fullmatch(name)
        ):
            self.names, self.plain = 0, False
            return word[:2] + LEFT_OUT if word[1].isalpha() else LEFT_OUT
        if equals:
            return f"{name}={value and self._attached(name, value)}"
        secret = name.startswith("--") and _SECRET_OPTION.search(name) and "--no-" not in name
        if secret or not ("-*" in listed or name in row.flags.split() or FLAGS.fullmatch(name)):
            self.option = name
        return word

    def _value(self, option: str, word: str) -> str:
        row = self.row
        listed = f"{row.named} {row.valued} {row.script} {row.sql}".split()
        if option not in listed and not NAMED.fullmatch(option):
            if f"{self.command} {word}" in PROGRAMS and not _SECRET_OPTION.search(option):
                return self._operand(word)
            # The option may take no value or several, so the operands can no longer be counted.
            self.verbs, self.names, self.plain, self.sure = max(self.verbs - 1, 0), 0, False, False
        elif row.listing and option.endswith("s"):
            self.names = 3
        return self._attached(option, word)

    def _attached(self, option: str, value: str) -> str:
        row = self.row
        if option in row.valued.split() and _TAKES_A_PAIR.fullmatch(option):
            # A space in a value, or in place of "=", leaves the secret where a name could stand.
            self.plain = False
            if not value.partition("=")[2]:
                self.names, self.sure = 0, False
        if option in row.script.split():
            return safe_command(value, self.known, self.depth + 1)
        if option in row.sql.split() and (statement := _SQL.match(value)):
            return value if not value[statement.end() :].strip("; ") else f"{statement[0]} …"
        if option in row.named.split() or NAMED.fullmatch(option):
            return safe_url(value) or (value if is_name(value) else self._anywhere(value))
        if _SECRET_OPTION.search(option):
            return LEFT_OUT
        return value if _SETTING.fullmatch(value) else self._anywhere(value)

    def _operand(self, word: str) -> str:
        if row := PROGRAMS.get(f"{self.command} {word}"):
            own = {
                field: f"{getattr(self.row, field)} {getattr(row, field)}"
                for field in ("named", "flags", "valued")
            }
            self.command, self.row = f"{self.command} {word}", row._replace(**own)  # type: ignore[arg-type]
            self.verbs, self.names = row.verbs, row.names
            return word
        if self.verbs:
            self.verbs -= 1
            if _VERB.fullmatch(word):
                return word
        elif self.names:
            self.names -= 1
            if "://" not in word and (_is_file if "-*" in self.row.flags else is_name)(word):
                return word
        elif self.row.runs:
            if " " in word and not _ASSIGNMENT.match(word):
                self.row = Program(opaque=True)
                return safe_command(word, self.known, self.depth + 1)
            self.command, self.sure = "", self.sure and " " not in self.command
            return self._program(word)
        elif self.plain and not self.row.opaque and self._is_common(word):
            return word
        self.plain = self.plain and is_path(word)
        return self._anywhere(word)

    def _is_common(self, word: str) -> bool:
        return is_plain(word) or bool(NOUNS.fullmatch(self.previous) and is_name(word))

    def _anywhere(self, word: str) -> str:
        if word in self.known or is_path(word):
            return word
        if url := safe_url(word):
            return url
        # A secret in base64 also ends with "=".
        if _ASSIGNMENT.fullmatch(word) and "=" in word.rstrip("=") and " " not in word:
            first, *more = word.split(",")
            key, _, value = first.partition("=")
            if _NAMES_A_FIELD.fullmatch(f"{key}=") and is_name(value):
                return first + (f",{LEFT_OUT}" if more else "")
            if re.fullmatch(r"[A-Z_]+|[a-z_.-]+", key) or is_plain(key):
                return f"{key}={LEFT_OUT}"
        return LEFT_OUT


def _is_file(word: str) -> bool:
    """Where only a file can stand, its name may have spaces too."""
    return "://" not in word and is_name(word.replace(" ", "_"))


def _unquoted(raw: str) -> str:
    if "$'" in raw or ("'" in raw and "$" in raw and " " not in raw):
        return LEFT_OUT * 2  # It is no variable, whatever it looks like.
    try:
        return "".join(shlex.split(raw)) if re.search(r"""['"\\]""", raw) else raw
    except ValueError:
        return LEFT_OUT * 2
