"""A sentence with only its common words, small numbers, paths and known names.

Backout's own messages come through whole. What they quote, a command or a tool's error, does not.
"""

import re
from functools import lru_cache

from backout.planning.safe.commands import is_program, safe_command
from backout.planning.safe.words import LEFT_OUT, NOUNS, is_name, is_path, is_plain, safe_url

_WORD = re.compile(r"""(["'`(\[{]*+)(\S*?)((?:'s)?["'`)\]}.,:;?]{0,6})(?=\s|\Z)""")
_FIGURE = re.compile(
    r"\d{1,3}(?:,\d{3})*%?|\d{1,9}\.\d{1,6}|\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d|sha256:[\da-f]{64}"
    r"|[A-Z][A-Za-z]{1,60}(?:Error|Exception)|[-→…<>&|]{1,2}|IPv[46]|ParameterName|force-pass"
    r"|arn:aws[\w-]*:[\w:/+=,.@*-]+|[a-z]{2}(?:-[a-z]+){1,2}-\d[a-z]?"
)
_OPTION = re.compile(r"--[a-z][a-z-]{0,40}|-[A-Za-z]")
_BEFORE_A_NAME = re.compile(
    r"(?:(?:approved|denied|confirmed|aborted|passed) by|came from|files on|--task|--by|--item"
    r"|backout [a-z]+|(?:Parameter|Attribute|Option)Name\":)$"
)
_QUOTED = re.compile(r"(?<= )(?:'[^']*+'?|\"'\")++")
_OWN_OPTIONS = (["--key", "auto"], ["--reason", "TEXT"])
"""In the commands that Backout suggests."""
_NO_VALUE = ("--force", "--keep-theirs", "-r")
_RUNS = re.compile(f"{LEFT_OUT}(?:\\s+{LEFT_OUT})+")
_STATEMENT = re.compile(r"(?<=\brun: )[A-Z]{3,} .*", re.S)
"""SQL that finishes an undo. It quotes the schema's literals, and nothing marks where it ends."""
_MAX_CHARACTERS = 6000


@lru_cache(maxsize=4096)
def safe_prose(text: str, known: frozenset[str] = frozenset()) -> str:
    """`safe_words`, and where a clause is a command, what that shows."""
    for clause in text.split(": ", 4)[:4]:
        if is_program((command := clause.removeprefix("ran ")).partition(" ")[0]):
            shown = safe_command(command)
            known |= names_in(shown)
            # Such an argument may be SQL, which is made of common words and nouns with names.
            for argument in _QUOTED.findall(command):
                if " " in argument and argument not in shown:
                    text = text.replace(argument, LEFT_OUT)
    return safe_words(text, known)


@lru_cache(maxsize=4096)
def safe_words(text: str, known: frozenset[str] = frozenset(), *, naming: bool = False) -> str:
    """With `naming`, the text was made of things' names, so any word that could be one stays."""
    if len(text) > _MAX_CHARACTERS:
        text = text[:_MAX_CHARACTERS] + LEFT_OUT
    text, before = _STATEMENT.sub(LEFT_OUT, text), ["", ""]

    def keep(match: re.Match[str]) -> str:
        opening, word, closing = match.groups()
        if not word:
            return match[0]
        named = NOUNS.fullmatch(before[1]) or _BEFORE_A_NAME.search(" ".join(before))
        is_value = bool(_OPTION.fullmatch(before[1])) and before[1] not in _NO_VALUE
        is_own = [before[1], word] in _OWN_OPTIONS
        before[:] = before[1], word + closing
        if is_own or word in known or _OPTION.fullmatch(word) or is_path(word):
            return match[0]
        if url := safe_url(word):
            return opening + url + closing
        common = _FIGURE.fullmatch(word) or is_plain(word) or (is_program(word) and "/" not in word)
        if (named and is_name(word)) or (not is_value and (common or (naming and is_name(word)))):
            return match[0]
        return opening + LEFT_OUT + closing

    safe = _WORD.sub(keep, text)
    return text if safe == text else _RUNS.sub(LEFT_OUT, safe)


def names_in(*texts: str) -> frozenset[str]:
    """The words of texts that history holds anyway, and the parts of the ids among them."""
    found: set[str] = set()
    for text in texts:
        words = [match[2] for match in _WORD.finditer(text)]
        found.update(words, *(word.split(":") for word in words), re.split(r"[\s:/]", text))
        found.update(re.split(r"[\s/@]", text))
        # A file's id has its whole path, and a message only the end of it.
        found.update(text[at.end() :] for at in re.finditer("/", text))
    return frozenset(found)
