"""Which databases a migration tool would reach, by its project's settings. None of them is run."""

import ast
import configparser
import glob
import os
import re
from collections.abc import Callable
from typing import Any

import yaml

from backout.compensations.manual.aims import Aim, of_options, of_url
from backout.compensations.manual.python_settings import Module
from backout.compensations.manual.rules import ProgramUse
from backout.compensations.manual.variables import Unsure, Variables
from backout.model.text import listed

_ELSEWHERE = (
    "--schema --config -c --url --settings --pythonpath --database --router -n --name -x "
    "--environment -e --host --port --dialect -C"
)
"""The options with which a tool reads other settings."""
_STEERS = re.compile(r"(?:^|_)(?:DB|ENV|URL|URI|DSN)(?:_|$)|DATABASE|POSTGRES|SQL|SETTINGS|CONFIG")
_MODES = ("NODE_ENV", "RAILS_ENV", "RACK_ENV", "APP_ENV")
_LOADS_ENV = re.compile(r"dotenv|read_env|decouple")
_ENV_FILE = re.compile(r"""["']([\w./-]*\.env[\w.-]*)["']""")
_LOADS_ONE = re.compile(
    r"(?:load_dotenv|read_env)\(\s*+(?!\)|override)|\bconfig\(\s*\{[^}]*\bpath\b"
)
_COMPUTED_NAME = re.compile(r"""\.env[._-]?(?:[{$%#]|["'`]\s*\+)|\}\.env\b""")
_COMMENT = re.compile(r"^[ \t]*(?://|#).*|\s//\s.*|^[ \t]*/\*(?s:.*?)\*/", re.M)
_URL_KEY = re.compile(r"\b(url|directUrl|connectionString)\b\s*([:=]?)\s*([^\n,}]*)")
_JS_VALUE = re.compile(
    r"""(?:(?:process\.)?env(?:\.(\w+)|[\[(]["'](\w+)["'][\])])|["']([^"']+)["'])"""
    r"!?(?: as string)?"
)
_ERB = re.compile(r"<%=(.*?)%>")
_RUBY_VARIABLE = re.compile(
    r"""\s*ENV(?:\[|\.fetch\()["'](\w+)["'](?:,\s*["']?([^"')]*)["']?)?[\])]"""
    r"""(?:\s*(?:\{|\|\|)\s*(?:["']([^"']*)["']|(\d+))\s*\}?)?\s*"""
)
_UNKNOWN = "backout-unknown"


class _Project:
    """The folder that a tool runs in, and the variables that it would read."""

    def __init__(self, use: ProgramUse, variables: Variables) -> None:
        self.use, self.variables = use, variables
        self.folder = use.place.path(use.command, ".")
        self.asked: set[str] = set()
        self._env_files: list[str] = []
        self._files_win = False

    def read(self, *patterns: str) -> tuple[str, str]:
        """The path and text of the file that the patterns match, which may be none."""
        names = [name for each in patterns for name in glob.glob(each, root_dir=self.folder)]
        if len(names) > 1:
            raise Unsure(f"several files may hold its settings: {listed(names)}")
        path = os.path.join(self.folder, *names)
        text = _COMMENT.sub("", self.variables.read(path))
        if _LOADS_ENV.search(text):
            if _COMPUTED_NAME.search(text) or (
                _LOADS_ONE.search(text) and not _ENV_FILE.search(text)
            ):
                raise Unsure(f"{os.path.basename(path)} chooses a .env file as it runs")
            self.load_env(self.folder, os.path.dirname(self.folder), os.path.dirname(path))
            self._env_files += (os.path.join(self.folder, name) for name in _ENV_FILE.findall(text))
            self._files_win |= bool(re.search("over(?:ride|write|load)", text))
        return path, text

    def load_env(self, *folders: str) -> None:
        modes = {"development", *filter(None, map(self.variables.get, _MODES))}
        ends = ["", ".local", *(f".{mode}{end}" for mode in modes for end in ("", ".local"))]
        self._env_files += (f"{folder}/.env{end}" for folder in folders for end in ends)

    def variable(self, name: str) -> str:
        self.asked.add(name)
        value = self.variables.get(name, self._env_files)
        if self._files_win and self.variables.filed(name, self._env_files) not in ("", value):
            raise Unsure(f"a .env file may override {name}")
        return value

    def module(self, *patterns: str) -> Module:
        path, _ = self.read(*patterns)
        return Module(path, self.variables.read(path), self.variable)

    def urls(self, text: str) -> list[str]:
        """Those in a Prisma schema or a JavaScript file. Migrations take the direct one."""
        found = [each for each in _URL_KEY.findall(text) if each[1] or not each[2].strip()]
        direct = [each for each in found if each[0] == "directUrl"]
        return [self._js_value(value) for _, _, value in direct or found]

    def _js_value(self, expression: str) -> str:
        choices = [_JS_VALUE.fullmatch(each.strip()) for each in re.split(r"\?\?|\|\|", expression)]
        for each in choices:
            if each is None:
                break
            if value := each[3] or self.variable(each[1] or each[2]):
                return value
        raise Unsure("its settings compute the URL")


def of_tool(use: ProgramUse, variables: Variables) -> list[Aim]:
    """`variables` are those of its own process."""
    if use.values(*_ELSEWHERE.split()):
        raise Unsure("an option makes it read other settings")
    project = _Project(use, variables)
    found = TOOLS[use.name](project)
    others = variables.overridden - project.asked
    if not found:
        raise Unsure("Backout found no database in its settings")
    if any(_STEERS.search(n) and variables.get(n) != "development" for n in others):
        raise Unsure("the step sets a variable that may choose other settings")
    return found


def _prisma(project: _Project) -> list[Aim]:
    _, config = project.read("prisma.config.*", ".config/prisma.*")
    named = re.findall(r"""\bschema\s*:\s*["']([^"']+\.prisma)["']""", config)
    if re.search(r'"prisma"\s*:\s*\{[^}]*"schema"', project.read("package.json")[1]):
        raise Unsure("package.json names its schema")
    if re.search(r"\bschema\s*:", config) and not (named or project.urls(config)):
        raise Unsure("its configuration computes where the schema is")
    usual = ("prisma/schema.prisma", "schema.prisma", "prisma/schema/schema.prisma")
    path, schema = project.read(*named or usual)
    folders = project.folder, os.path.dirname(path) if schema else project.folder
    if not config:
        project.load_env(*folders)
    source = "".join(re.findall(r"^\s*datasource\s+\w+\s*\{[^}]*", schema, re.M))
    # Its releases differ in which folder a file's name starts from.
    urls = project.urls(config) + project.urls(source)
    return [aim for url in urls for aim in of_url(url, project.variables, *folders)]


def _drizzle(project: _Project) -> list[Aim]:
    project.load_env(project.folder)
    _, config = project.read("drizzle.config.*")
    urls = [url if ":" in url else f"file:{url}" for url in project.urls(config)]
    return [aim for url in urls for aim in of_url(url, project.variables, project.folder)]


def _django(project: _Project) -> list[Aim]:
    script = next((word for word in project.use.command.words if word.endswith("manage.py")), "")
    _, manage = project.read(glob.escape(script)) if script else ("", "")
    usual = set(re.findall(r"""DJANGO_SETTINGS_MODULE["']\s*,\s*["']([\w.]+)["']""", manage))
    name = project.variable("DJANGO_SETTINGS_MODULE") or (usual.pop() if len(usual) == 1 else "")
    if not name or "DJANGO_SETTINGS_MODULE" in project.variables.overridden:
        raise Unsure("Backout cannot tell which settings module it loads")
    settings = _with_databases(project, os.path.join(os.path.dirname(script), *name.split(".")))
    default = settings.entries(settings.assigned("DATABASES"))["default"]
    if not isinstance(default, ast.Dict):
        return of_url(settings.text(default), project.variables, project.folder)
    entries = settings.entries(default)
    engine, name = settings.text(entries["ENGINE"]), settings.text(entries["NAME"])
    if engine.endswith("sqlite3"):
        return [os.path.realpath(os.path.join(project.folder, name))]
    if not re.search("postg(?:res|is)", engine) or re.search(
        "'(?:service|host|port|dbname)", ast.unparse(default)
    ):
        raise Unsure("its engine or its options are not ones that Backout follows")
    given = {key.lower(): settings.text(entries[key]) for key in entries.keys() & {"HOST", "PORT"}}
    return [of_options(given | {"dbname": name}, project.variables)]


def _with_databases(project: _Project, stem: str) -> Module:
    """The module that sets DATABASES, if nothing can change that afterwards."""
    module = project.module(f"{stem}.py", f"{stem}/__init__.py")
    nodes = module.nodes()
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == "DATABASES"]
    stars = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.names[0].name == "*"]
    folder = os.path.dirname(module.path)
    stars = [each for each in stars if not _is_idle(project, module, each)]
    if len(uses) == 1 and all(star.lineno < uses[0].lineno for star in stars):
        return module
    if uses or len(stars) != 1 or stars[0].level != 1 or stars[0] not in module.tree.body:
        raise Unsure(f"{module.name} changes DATABASES, or imports settings that may")
    return _with_databases(project, f"{folder}/{stars[0].module}")


def _is_idle(project: _Project, module: Module, star: ast.ImportFrom) -> bool:
    """An optional `from .local import *`, whose file is absent or leaves the database alone."""
    if star.level != 1 or not star.module or star in module.tree.body:
        return False
    stem = os.path.join(os.path.dirname(module.path), *star.module.split("."))
    text = project.variables.read(f"{stem}.py")
    return not (os.path.isdir(stem) or re.search(r"DATABASE|import|exec|globals|environ", text))


def _alembic(project: _Project) -> list[Aim]:
    ini = configparser.ConfigParser({"here": project.folder})
    ini.read_string(project.read("alembic.ini")[1])
    if project.variables.get("ALEMBIC_CONFIG"):
        raise Unsure("ALEMBIC_CONFIG is set")
    script = project.module(f"{glob.escape(ini['alembic']['script_location'])}/env.py")
    urls, configured = [], False
    for node in script.nodes():
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            raise Unsure("env.py computes its settings")
        if not isinstance(node, ast.Call):
            continue
        name = ast.unparse(node.func).rpartition(".")[2]
        if name in ("set_main_option", "set_section_option"):
            if script.text(node.args[-2]) == "sqlalchemy.url":
                urls.append(script.text(node.args[-1]))
                configured |= any(getattr(each, "value", None) is node for each in script.tree.body)
        elif name in ("create_engine", "create_async_engine"):
            urls.append(script.text(node.args[0]))
        elif name == "update" or (
            name.endswith("engine_from_config") and any(k.arg == "url" for k in node.keywords)
        ):
            raise Unsure("env.py computes its settings")
    if "engine_from_config(" in ast.unparse(script.tree) and not configured:
        urls.append(ini["alembic"]["sqlalchemy.url"])
    return [aim for url in urls for aim in of_url(url, project.variables, project.folder)]


def _rails(project: _Project) -> list[Aim]:
    if any("=" in arg or arg.endswith(":all") for arg in project.use.args):
        raise Unsure("an argument may choose other databases")
    project.read("Gemfile")

    def filled(code: re.Match[str]) -> str:
        found = _RUBY_VARIABLE.fullmatch(code[1])
        if found is None:
            return _UNKNOWN
        return project.variable(found[1]) or found[2] or found[3] or found[4] or ""

    text = _ERB.sub(filled, project.read("config/database.yml")[1])
    if "<%" in text:
        raise Unsure("database.yml has code in it")
    mode = project.variables.get("RAILS_ENV") or project.variables.get("RACK_ENV") or "development"
    sections, url = yaml.safe_load(text), project.variable("DATABASE_URL")
    # In development its tasks also reach the test database, unless DATABASE_URL is set.
    modes = [mode, "test"] if mode == "development" and not url and "test" in sections else [mode]
    return [aim for each in modes for aim in _rails_database(project, sections[each], url)]


def _rails_database(project: _Project, given: dict[str, Any], url: str) -> list[Aim]:
    if all(isinstance(each, dict) for each in given.values()):
        urls = {name: project.variable(f"{name.upper()}_DATABASE_URL") for name in given}
        urls["primary"] = urls.get("primary") or url
        return [aim for name in given for aim in _rails_database(project, given[name], urls[name])]
    keys = {"host": "host", "port": "port", "database": "dbname", "service": "service"}
    options = {key: str(given[name]) for name, key in keys.items() if given.get(name)}
    if _UNKNOWN in f"{options}{(url := given.get('url') or url)}":
        raise Unsure("database.yml computes the database")
    if url:
        # What the URL leaves out comes from the file.
        if "host" in options and ":///" in url:
            raise Unsure("database.yml and the URL each give a part")
        if "port" in options and not re.search(r":\d+/", url) and options["port"] != "5432":
            raise Unsure("database.yml and the URL each give a part")
        return of_url(url, project.variables, project.folder)
    if given["adapter"] == "sqlite3":
        return [os.path.realpath(os.path.join(project.folder, options["dbname"]))]
    if given["adapter"] not in ("postgresql", "postgis"):
        raise Unsure("Backout does not copy databases of that adapter")
    return [of_options(options, project.variables)]


TOOLS: dict[str, Callable[[_Project], list[Aim]]] = {
    "prisma": _prisma,
    "drizzle-kit": _drizzle,
    "manage.py": _django,
    "django-admin": _django,
    "alembic": _alembic,
    "rails": _rails,
    "rake": _rails,
}
