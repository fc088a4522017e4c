"""The value of an expression in a Python settings file, found without running it."""

import ast
import os
import re
from collections.abc import Callable

from backout.compensations.manual.variables import Unsure

_GETTERS = {"environ.get", "getenv", "env", "env.str", "env.int", "config"}
_URL_GETTERS = {"env.db", "env.db_url", "dj_database_url.config"}
_PASS_ON = {"str", "int", "Path", "pathlib.Path", "dj_database_url.parse", "path.abspath"}
_SETS_VARIABLES = re.compile(r"environ(?:\[[^]]*\]\s*=[^=]|\.setdefault|\.update)|putenv")


class Module:
    def __init__(self, path: str, text: str, variable: Callable[[str], str]) -> None:
        if _SETS_VARIABLES.search(text):
            raise Unsure(f"{os.path.basename(path)} sets variables")
        self.path, self.tree, self._variable = path, ast.parse(text), variable
        self.name = os.path.basename(path)

    def _computed(self) -> str:
        return f"{self.name} computes the database's settings"

    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    def assigned(self, name: str) -> ast.expr:
        """What it is set to, if that happens once and under no condition."""
        stores = [
            node
            for node in self.nodes()
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
        ]
        for each in self.tree.body if len(stores) == 1 else ():
            if isinstance(each, ast.Assign) and each.targets == stores:
                return each.value
            if isinstance(each, ast.AnnAssign) and [each.target] == stores and each.value:
                return each.value
        raise Unsure(f"{self.name} does not set {name} just once, under no condition")

    def entries(self, node: ast.expr) -> dict[str, ast.expr]:
        if not isinstance(node, ast.Dict):
            raise Unsure(self._computed())
        return dict(zip(map(self.text, node.keys), node.values, strict=True))

    def text(self, node: ast.expr | None) -> str:
        """A string, a number, a path, or a database's URL."""
        match node:
            case ast.Constant(value=str() | int() | None as value):
                return "" if value is None else str(value)
            case ast.Name(id="__file__"):
                return self.path
            case ast.Name(id=name):
                return self.text(self.assigned(name))
            case ast.JoinedStr(values=parts):
                return "".join(map(self.text, parts))
            case ast.FormattedValue(value=inner, format_spec=None):
                return self.text(inner)
            case ast.BoolOp(op=ast.Or(), values=choices):
                return next(filter(None, map(self.text, choices)), "")
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return os.path.join(self.text(left), self.text(right))
            case ast.Attribute(value=inner, attr="parent"):
                return os.path.dirname(self.text(inner))
            case ast.Subscript(value=inner, slice=key) if _name(inner) == "environ":
                return self._variable(self.text(key))
            case ast.Call(func=ast.Attribute(value=inner, attr="resolve"), args=[]):
                return self.text(inner)
            case ast.Call():
                return self._result(node)
        raise Unsure(self._computed())

    def _result(self, call: ast.Call) -> str:
        name, named = _name(call.func), {each.arg: each.value for each in call.keywords}
        if name in _PASS_ON and len(call.args) == 1:
            return self.text(call.args[0])
        if name == "path.dirname":
            return os.path.dirname(self.text(call.args[0]))
        if name == "path.join":
            return os.path.join(*map(self.text, call.args))
        if name not in _GETTERS | _URL_GETTERS or None in named:
            raise Unsure(self._computed())
        key = next(iter(call.args), named.get("env") or named.get("var"))
        default = next(iter(call.args[1:]), named.get("default"))
        value = self._variable(self.text(key) if key else "DATABASE_URL")
        # Its library may have been given a default elsewhere.
        if not (value or default or name in ("environ.get", "getenv")):
            raise Unsure(f"a variable that {self.name} reads is not set")
        return value or (self.text(default) if default else "")


def _name(node: ast.expr) -> str:
    return ast.unparse(node).removeprefix("os.")
