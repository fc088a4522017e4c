"""Installing, removing and publishing packages."""

import re

from backout.compensations.manual.rules import ProgramUse, Rule, SideEffect
from backout.model.text import shorten

_MANAGERS = {
    "apt apt-get aptitude dnf yum microdnf zypper snap": ("install", "remove"),
    "conda mamba micromamba": ("install", "remove"),
    "apk": ("add", "del"),
    "brew port pip pipx gem cargo flatpak": ("install", "uninstall"),
    "npm": ("install", "uninstall"),
    "yarn pnpm bun uv poetry pdm bundle": ("add", "remove"),
    "composer": ("require", "remove"),
    "go": ("install", ""),
}
_VERBS = {name: verbs for names, verbs in _MANAGERS.items() for name in names.split()}
_INSTALLS = frozenset({"install", "i", "add", "require", "reinstall"})
_REMOVES = frozenset({"remove", "uninstall", "purge", "erase", "del", "rm", "autoremove"})
_UPGRADES = frozenset({"upgrade", "dist-upgrade", "full-upgrade", "update", "sync", "ci"})
_UPDATE_IS_AN_INDEX = frozenset({"apt", "apt-get", "aptitude", "apk", "brew"})
_VALUED = (
    "-r --requirement -c --constraint --channel -e --editable -i --index-url --extra-index-url "
    "--find-links -t --target --prefix -p --python -n --name -o -C --registry --version --git "
    "--path --root --group --filter --features --directory"
)
_NAME = re.compile(r"(@?[A-Za-z0-9][\w.+-]*(?:(?<=\w)/[\w.-]+)?)(?:\[[\w,-]*\])?(?:[=<>~!@^].*)?")
_ARCHIVE = (".whl", ".gz", ".tgz", ".zip", ".deb", ".rpm", ".gem")


def _manager(use: ProgramUse) -> SideEffect | None:
    words, prefix = use.operands(_VALUED), [use.name]
    install, remove = _VERBS[use.name]
    if words[:1] in (["pip"], ["tool"], ["global"]):
        prefix.append(words.pop(0))
        install, remove = (install, remove) if use.name == "yarn" else ("install", "uninstall")
    if use.has("--dry-run --simulate") or (use.name.startswith("apt") and use.has("-s")):
        return None
    verb = words[0] if words else "install" if prefix == ["yarn"] else ""
    if verb in ("publish", "push", "unpublish", "yank"):
        return _published(use, verb)
    matches = [_NAME.fullmatch(word) for word in words[1:50] if not word.endswith(_ARCHIVE)]
    names = [match[1] for match in matches if match]
    what = f"{shorten(', '.join(names), 120) or 'packages'} with {' '.join(prefix)}"
    if verb in _INSTALLS:
        label, back = f"installed {what}", remove
        why = "Some may have been there before, and their dependencies stay. Check before removing."
    elif verb in _REMOVES:
        label, back = f"removed {what}", install
        why = "Their versions and settings were not recorded."
    elif verb in _UPGRADES and not (verb == "update" and use.name in _UPDATE_IS_AN_INDEX):
        return SideEffect(f"updated {what}", "The earlier versions were not recorded.")
    else:
        return None
    if use.name == "pip" and "-m" in use.command.words[:4]:
        prefix = [use.command.words[0], "-m", "pip"]
    elif use.name == "pip":
        prefix = use.command.words[:1]
    scope = [arg for arg in use.args if arg in ("-g", "--global", "--cask", "--system")]
    for option in ("--prefix", "--python", "--name", "-n", "-p"):
        scope += [word for value in use.values(option) for word in (option, value)]
    return SideEffect(
        label, why, use.as_root(*prefix, back, *scope, *names) if names and back else None
    )


def _published(use: ProgramUse, verb: str) -> SideEffect:
    withdrawn = verb in ("unpublish", "yank")
    return SideEffect(
        f"{'withdrew' if withdrawn else 'published'} a package with {use.name}",
        "Others may already depend on it, and registries do not let a version be used twice.",
        irreversible=True,
        gate=f"{use.name} {verb} withdraws a published package" if withdrawn else None,
    )


def _by_flag(use: ProgramUse) -> SideEffect | None:
    flags = use.flags()
    reads = flags[:1] in ("q", "Q", "V") or (use.name == "pacman" and set(flags) & set("silp"))
    letters = {"dpkg": "irP", "rpm": "iUe", "pacman": "SRU"}[use.name]
    if use.has("--install --remove --purge --erase") or (set(flags) & set(letters) and not reads):
        return SideEffect(f"changed packages with {use.name}", "What was there was not recorded.")
    return None


RULES: dict[str, Rule] = {
    " ".join(_VERBS): _manager,
    "dpkg rpm pacman": _by_flag,
    "twine": lambda use: _published(use, "upload") if "upload" in use.args else None,
}
