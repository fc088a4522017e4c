"""Lists what other people's programs can name, one name a line, and compares two such lists.

A line is a name, with its parameters if it has any. They are written as in Python, and `=` marks
one that may be left out.
"""

import ast
import asyncio
import dataclasses
import dis
import inspect
import pkgutil
import re
import sys
import tempfile
import typing
from importlib import import_module

import click
from mcp import Client, StdioServerParameters
from pydantic import BaseModel
from temporalio import activity, workflow

import backout
import backout.temporal
from backout.cli.group import backout as cli
from backout.compensations.registry import kinds
from backout.model.settings import Settings
from backout.model.spec import TaskSpec

MODULES = (
    "backout",
    "backout.temporal",
    "backout.testing",
    "backout.compensations.base",
    "backout.compensations.context",
    "backout.compensations.recorder",
    "backout.model.change",
    "backout.model.errors",
)
LAUNCHED = ("backout.cli.entry", "backout.local.hook", "backout.local.shim")
MADE_BY_BACKOUT = ("Client", "Task", "Rollback", "SyncClient", "SyncTask", "SyncRollback")
PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__init_subclass__")


def current():
    return sorted({*python(), *commands(cli, "backout"), *temporal(), *stored(), *mcp_tools()})


def broken(released, now):
    """A sentence for each released line that a caller can no longer rely on."""
    present = dict(map(split, now))
    for line in released:
        name, before = split(line)
        if name not in present:
            yield f"{name} is gone"
        elif before is not None and not accepts(present[name] or [], before):
            yield f"{line} is now ({', '.join(present[name] or [])})"


def split(line):
    found = re.fullmatch(r"(.*?)\((.*)\)", line)
    return (found[1], found[2].replace(",", " ").split()) if found else (line, None)


def accepts(now, before):
    """Whether every call that fitted the earlier parameters still fits."""
    (old_order, old_names, old_rest), (order, names, rest) = map(ways_to_pass, (before, now))
    if len(order) < len(old_order) or not (old_names <= names and old_rest <= rest):
        return False
    if "*" in old_rest and len(order) > len(old_order):
        return False
    # A parameter that could never be passed by name may be renamed.
    renamed = {new: old for old, new in zip(old_order, order, strict=False) if old != new}
    required = {renamed.get(word, word) for word in now if word[-1] not in "=/" and word[0] != "*"}
    return not old_names & set(renamed.values()) and required <= set(before)


def ways_to_pass(words):
    order, names, rest, positional = [], set(), set(), True
    for word in words:
        if word == "/":
            names.clear()
        elif word.startswith("*"):
            positional = False
            rest |= {"**"} if word.startswith("**") else {"*"} if word != "*" else set()
        else:
            names.add(word.rstrip("="))
            order += [word.rstrip("=")] * positional
    return order, names, rest


def python():
    for module in map(import_module, MODULES):
        for name in getattr(module, "__all__", None) or defined_in(module):
            yield from described(f"python {module.__name__}.{name}", getattr(module, name))
    for name in LAUNCHED:
        yield from described(f"python {name}.main", import_module(name).main)


def defined_in(module):
    for node in ast.parse(inspect.getsource(module)).body:
        targets = getattr(node, "targets", [getattr(node, "target", node)])
        names = (getattr(each, "id", None) or getattr(each, "name", "_") for each in targets)
        yield from (name for name in names if not name.startswith("_"))


def described(path, thing):
    if inspect.isclass(thing):
        yield from class_members(path, thing)
    elif inspect.isroutine(thing):
        awaited = " async" * inspect.iscoroutinefunction(thing)
        yield f"{path}{awaited}({parameters(thing)})"
    else:
        yield path
        yield from fields(path, thing)


def class_members(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("backout")]
    is_built = cls.__name__ not in MADE_BY_BACKOUT
    if issubclass(cls, BaseModel):
        yield from fields(path, cls)
    elif is_built and inspect.isfunction(cls.__init__):
        yield f"{path}({parameters(cls)})"
    else:
        yield path
    if issubclass(cls, Exception):
        yield from (f"{path} is a {base.__name__}" for base in ours[1:])
        yield f"{path} exits with {getattr(cls, 'exit_code', None)}"
    if inspect.isabstract(cls):
        yield f"{path} subclass defines({keywords(dict.fromkeys(cls.__abstractmethods__, True))})"
    for base in ours:
        held = set(attributes(base))
        yield from (f"{path}.{name}" for name in held if not name.startswith("_"))
        for name in vars(base).keys() - held:
            if name in PROTOCOLS or not name.startswith(("_", "model_")):
                yield from described(f"{path}.{name}", getattr(cls, name))


def attributes(cls):
    if not issubclass(cls, BaseModel):
        yield from vars(cls).get("__annotations__", ())
    if inspect.isfunction(made := vars(cls).get("__init__")) and not dataclasses.is_dataclass(cls):
        stores = (each for each in dis.get_instructions(made) if each.opname == "STORE_ATTR")
        yield from (each.argval for each in stores)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in found
    ]
    return str(inspect.Signature(bare))[1:-1].replace("=0", "=")


def keywords(required):
    return ", ".join(["*", *(name + "=" * (not required[name]) for name in sorted(required))])


def fields(path, kind, above=()):
    """Nested models go by the path to them, since no class name is stored."""
    if typing.get_origin(kind) is typing.Literal:
        yield from (f"{path} may be {value}" for value in typing.get_args(kind))
    elif inspect.isclass(kind) and issubclass(kind, BaseModel) and kind not in above:
        named = {each.alias or name: each for name, each in kind.model_fields.items()}
        yield f"{path}({keywords({name: each.is_required() for name, each in named.items()})})"
        for name, each in named.items():
            yield from fields(f"{path}.{name}", each.annotation, (*above, kind))
    else:
        for inner in typing.get_args(kind):
            yield from fields(path, inner, above)


def commands(command, path):
    arguments, options = [], {}
    for each in command.params:
        if isinstance(each, click.Argument):
            many = each.nargs == -1
            arguments.append(f"*{each.name}" if many else each.name + "=" * (not each.required))
            name = each.name.upper()
        else:
            value = "" if each.is_flag else ":VALUES" if each.multiple else ":VALUE"
            options |= {flag + value: each.required for flag in each.opts + each.secondary_opts}
            name = max(each.opts, key=len)
        for choice in getattr(each.type, "choices", ()):
            yield f"command {path} {name} may be {choice}"
    single = [word for word in arguments if word[0] != "*"]
    many = [word for word in arguments if word[0] == "*"]
    named = keywords(options).split(", ")[len(many) :] if options else []
    yield f"command {path}({', '.join([*single, *['/'] * bool(single), *many, *named])})"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def temporal():
    functions = backout.temporal.activities(None)
    for module in modules_of("backout.activities"):
        for _, group in inspect.getmembers(module, inspect.isclass):
            functions += vars(group).values()
    for defined in filter(None, map(activity._Definition.from_callable, functions)):
        yield f"activity {defined.name}"
    for module in modules_of("backout.workflows"):
        for _, cls in inspect.getmembers(module, inspect.isclass):
            if cls.__module__ == module.__name__ and (
                found := workflow._Definition.from_class(cls)
            ):
                yield f"workflow {found.name}"
                yield from (f"workflow {found.name} update {name}" for name in found.updates)
                yield from (f"workflow {found.name} query {name}" for name in found.queries)
                for name, given in module.INPUTS.items():
                    line = f"workflow {found.name} signal {name}"
                    yield from [line] if name.startswith("_") else fields(line, given)
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "upsert_memo":
                yield from (f"memo {key.value}" for key in node.args[0].keys)


def modules_of(package):
    found = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    return [import_module(each.name) for each in found]


def stored():
    yield from (f"kind {kind}" for kind in kinds())
    yield from fields("settings", Settings)
    yield from fields("task-file", TaskSpec)


def mcp_tools():
    async def listed(folder):
        env = {"BACKOUT_HOME": f"{folder}/home", "PYTHONPATH": ":".join(sys.path)}
        server = StdioServerParameters(
            command=sys.executable, args=["-m", "backout", "mcp"], cwd=folder, env=env
        )
        async with Client(server) as client:
            return (await client.list_tools()).tools

    with tempfile.TemporaryDirectory() as folder:
        for tool in asyncio.run(listed(folder)):
            schema = tool.input_schema
            required = {name: name in schema.get("required", ()) for name in schema["properties"]}
            yield f"mcp {tool.name}({keywords(required)})"
