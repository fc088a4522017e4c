"""Whether SQL discards data: DROP, TRUNCATE, or DELETE of every row. Hooks import this."""

import re

_HINTS = ("drop", "truncate", "delete", "temp", "tmp")
_COPY = re.compile(r"from stdin\b[^;\n]{0,200};[ \t]*\n")
_NOISE = (
    r"(?P<runs>\b(?:do(?: language \w+)?|execute(?: immediate|\s+format\s*\()?|exec\s*\(?)\s*)?"
    r"(?:'(?P<text>{text})'|(?<!\w)\$(?P<tag>\w{{0,40}})\$(?P<body>.*?)(?:\$(?P=tag)\$|\Z))"
    r"|\"(?P<name>{name})\"|--[^\n]*|/\*(?!!).*?(?:\*/|\Z)|^[ \t]*(?:\\echo|# )[^\n]*"
)
_DIALECTS = {
    False: _NOISE.format(text=r"(?<=\We')(?:[^'\\]++|\\.)*+|[^']*+", name=r'[^"]*+'),
    True: _NOISE.format(text=r"(?:[^'\\]++|\\.)*+", name=r'(?:[^"\\]++|\\.)*+') + r"|\\['\"]",
}
_NAME = r"[\w.#${}%-]+"
_NAMES = rf"(?:if\s+exists\s+)?(?:only\s+)?(?P<names>{_NAME}(?:\s*,\s*{_NAME})*+)?"
_STATEMENT = re.compile(
    r"\b(?:(?P<makes>create\s+(?:(?:global|local)\s+)?temp(?:orary)?\s+table\s+"
    r"(?:if\s+not\s+exists\s+)?|create\s+table\s+(?=te?mp_|\w+_te?mp\b)|into\s+temp\s+(?:table\s+)?)"
    r"|(?P<database>drop\s+database\b\s*)|(?P<table>drop\s+tables?\b\s*"
    r"|truncate\s+(?!(?:on|or)\b|[(,])(?:table\s+)?|delete\s+from\s+)"
    r"|drop\s+(?:schema|column|keyspace|owned|partition)\b"
    rf"|alter\s+table\s+(?:if\s+exists\s+)?{_NAME}\s+drop\s+"
    r"(?!(?:constraint|index|key|primary|foreign|check)\b))" + _NAMES
)
_SOME_ROWS = re.compile(
    r"[^;]{0,2000}?\b(?:where\b(?!\s+(?:1\s*=\s*1|true|1)\s*(?:;|\Z))|using\b|join\b|limit\b)"
)
TEST_DATABASE = re.compile(r"test(?:_\w+)?|\w+[_-]test(?:ing|_?\d+)?")


class SqlReader:
    """Reads one session's SQL, in pieces that each end with a line."""

    def __init__(self, *, backslashes: bool = False, spares_tests: bool = False) -> None:
        """With `backslashes`, one escapes a quote in any string, as in MySQL."""
        self._noise = re.compile(_DIALECTS[backslashes], re.S | re.M)
        self._spares_tests = spares_tests
        self._temporary: set[str] = set()
        self._in_rows = False

    def destroys(self, piece: str) -> bool:
        sql = self._without_rows(piece.lower())
        if not any(hint in sql for hint in _HINTS):
            return False
        code = self.code(sql, strings_run="\\gexec" in sql)
        for found in _STATEMENT.finditer(code):
            names = re.findall(_NAME, found["names"] or "?") or ["?"]
            if found["makes"]:
                self._temporary.add(names[0])
            elif found["database"] and self._spares_tests and TEST_DATABASE.fullmatch(names[0]):
                continue
            elif not found["table"]:
                return True
            elif found["table"].startswith("delete") and _SOME_ROWS.match(code, found.end()):
                continue
            elif not all(name in self._temporary or name[0] == "#" for name in names):
                return True
        return False

    def code(self, sql: str, *, strings_run: bool = False, depth: int = 0) -> str:
        """Lower-case SQL without its comments, and without the strings that are only data."""

        def kept(found: re.Match[str]) -> str:
            if found["name"] is not None:
                return re.sub(r"[^\w$]", "_", found["name"][:200])
            inside = found["text"] or found["body"]
            if inside and (found["runs"] or strings_run) and depth < 3:
                # The WHERE of the query that makes a statement is not that statement's.
                return f" {self.code(inside, depth=depth + 1)} {';' * strings_run}"
            return " "

        return re.sub(r"[`\[\]]", "", self._noise.sub(kept, sql))

    def _without_rows(self, sql: str) -> str:
        """The rows that follow `COPY … FROM stdin` are not SQL, and their quotes do not pair."""
        kept, at = [], 0
        while True:
            if self._in_rows:
                at = 0 if not at and sql.startswith("\\.") else sql.find("\n\\.", max(at - 1, 0))
                if at < 0:
                    break
            copy = _COPY.search(sql, at)
            kept.append(sql[at : copy.end() if copy else None])
            self._in_rows = bool(copy)
            if copy is None:
                break
            at = copy.end()
        return "".join(kept)
