"""Whether edits to a test file took tests or assertions out, or switched tests off.

Python is parsed. Other languages are read line by line, for the usual frameworks' words.
"""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from backout.model.text import count, summarize

Mark = tuple[Literal["test", "assertion", "skip"], str]

_BLOCK_COMMENT = re.compile(r"^[ \t]*/\*.*?(?:\*/|\Z)", re.S | re.M)
_COMMENT = re.compile(r"//|#(?!\[)|--")
_TEST = re.compile(
    r"""\b[xf]?(?:it|test|specify)(?:\.\w+)?[ (]\s*(?P<quote>["'`])(?P<title>.+?)(?P=quote)"""
    r"|\b(?:def|func|fn|fun|void|function)\s+(?P<name>[Tt]est\w*)"
    r"|(?P<marker>@Test\b|#\[(?:\w+::)?test\]|\[(?:Fact|Theory|Test)\])"
)
_ASSERTION = re.compile(
    r"(?:\b|_)[Aa]ssert|\b(?:expect|verify)\s*[({]|\brequire\.\w+\(|[. ]should\b(?! [a-z]{3})"
    r"|\bt\.(?:Error|Fatal|Fail)|\b(?:EXPECT|ASSERT)_\w+\(|\braises\("
)
_SKIP = re.compile(
    r"\.(?:skip|skipif|skipIf|skipUnless|skipTest|xfail|expectedFailure|only|todo)\b|\bt\.Skip"
    r"|^x(?:it|test|describe)\b|@(?:Disabled|Ignore|skip)|#\[ignore"
)
_PYTHON_ASSERTION = re.compile(r"_?assert\w*|raises|warns|fail")
_PYTHON_SKIP = re.compile(r"skip(?:if|If|Unless|Test)?|xfail|expectedFailure|importorskip")


def weakening(name: str, edits: Iterable[tuple[str, str]]) -> list[str]:
    """What a file lost over its edits, each a text before and after. A later edit may mend it."""
    before: Counter[Mark] = Counter()
    after: Counter[Mark] = Counter()
    for old, new in edits:
        before.update(_marks(name, old))
        after.update(_marks(name, new))
    found = []
    for verb, kind, marks in (
        ("removed", "test", before - after),
        ("removed or rewrote", "assertion", before - after),
        ("added", "skip", after - before),
    ):
        if texts := [text for each, text in marks.elements() if each == kind]:
            shown = "; ".join(summarize(text, limit=100) for text in texts[:3])
            found.append(f"{verb} {count(len(texts), kind)} ({shown})")
    return found


def _marks(name: str, text: str) -> list[Mark]:
    if not name.endswith(".py"):
        return list(_by_line(text))
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_parsed(ast.parse(text.removeprefix("\ufeff"))))
    except (SyntaxError, ValueError, RecursionError):
        return []  # None of its tests would run.


def _parsed(tree: ast.AST) -> Iterator[Mark]:
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                if name.startswith("test"):
                    yield "test", name
            case ast.ClassDef(name=name) if name.startswith("Test"):
                yield "test", name
            case ast.Assert():
                yield "assertion", f"assert {ast.unparse(node.test)}"
            case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
                if _PYTHON_ASSERTION.fullmatch(name):
                    yield "assertion", ast.unparse(node)
                elif isinstance(node.func, ast.Name) and _PYTHON_SKIP.fullmatch(name):
                    yield "skip", name
            case ast.Attribute(attr=name) if _PYTHON_SKIP.fullmatch(name):
                yield "skip", ast.unparse(node)


def _by_line(text: str) -> Iterator[Mark]:
    for raw in _BLOCK_COMMENT.sub("", text).splitlines():
        line = " ".join(raw[:2000].split())
        if _COMMENT.match(line):
            continue
        if test := _TEST.search(line):
            yield "test", test["title"] or test["name"] or test["marker"]
        if assertion := _ASSERTION.search(line, test.end() if test else 0):
            yield "assertion", line[assertion.start() :] if test else line
        if _SKIP.search(line):
            yield "skip", line
