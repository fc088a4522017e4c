"""How secrets stand in configuration files, traces and logs. `redact` adds those of commands."""

import re

from backout.model.text import REDACTED, redact

_PASSWORD = r"(?:passw(?:or)?d|passphrase|(?<![a-z])(?-i:pass|_PASS|[Pp]wd)(?![a-z]))"
_NAME = (
    rf"(?:{_PASSWORD}|secret|token|credential|(?<![a-z])auth(?![\w.-])"
    r"|(?:api|access|private|account|license|signing|encryption)[-_.]?key)[\w.-]{0,40}+"
)
_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
# JSON inside a JSON string, as in the annotation that `kubectl apply` keeps.
_ESCAPED = r"""\\"(?:[^"\\\n]|\\\\\\.|\\[^"])*+\\\""""
_Q = r"""(?:\\?["'])?"""
_NAME_FIELD = rf"(?:name|key){_Q}[:=] ?{_Q}[\w./:-]{{0,100}}{_NAME}{_Q}"
_VALUE_FIELD = rf"{_Q}\b\w{{0,20}}value{_Q}[:=] ?"
_LINE = r"^[ \t>+-]{0,40}+"

# Each keeps its first group, and loses the rest.
_FORMS = [
    re.compile(pattern, re.I | re.M)
    for pattern in (
        # A YAML block, and a password of several words.
        rf"^(( {{0,80}}+)[\w.-]{{0,60}}{_NAME}: )[|>][+-]?\r?(?:\n\2 .*)+",
        rf"({_LINE}[\w.-]{{0,60}}{_PASSWORD}(?::[ \t]| ?=)[ \t]*+)[^\r\n(]++(?=\r?$)",
        # A name and its value as two fields, in either order: Kubernetes, ECS, CloudFormation, XML.
        rf"({_NAME_FIELD},?\s{{0,80}}{_VALUE_FIELD})(?:{_ESCAPED}|{_QUOTED}|[|>][+-]?\s+.+|.+)",
        rf"({_VALUE_FIELD})(?:{_ESCAPED}|{_QUOTED})(?=,?[ \t]{{0,80}}{_Q}{_NAME_FIELD})",
        rf"({_NAME}\\\": ?){_ESCAPED}",
        # Source code, JSON, and the arguments in a trace.
        rf"""({_NAME}["']?\]?[ \t]{{0,40}}(?:=>|:=|[:=])[ \t]{{0,40}}[bru]?){_QUOTED}""",
        rf"""(["'](?=--|(?-i:[A-Z_]{{4}}))[\w-]{{0,60}}{_NAME}["'], ?){_QUOTED}(?!:)""",
        r"""(["']-u[^\n]{0,200}?, ?["']-p)[^"'\n]+""",
        r"""(\s(?:-u|--user)[= ]["']?[a-z][\w.@-]{0,100}:)[^\s"']+""",
        rf"(<[\w:.-]{{0,60}}{_NAME}>)[^<]{{1,4000}}(?=</)",
        # SQL, connection strings, Redis, .netrc, .pgpass, and hashes of passwords.
        rf"(\b(?:password|identified (?:with \w+ )?by) ){_QUOTED}",
        r"(; ?pwd=)[^;\s\"']+",
        r"(\b(?:requirepass|masterauth)[ \t]+|\blogin \S{1,200}\s{1,40}password[ \t]+)\S+",
        rf"({_LINE}(?-i:password)[ \t]+)\S+(?=\r?$)",
        r"^((?:[a-z][\w.-]{0,200}|[\d.]{7,15}|\*):(?:\d{4,5}|\*):[a-z_*][\w-]{0,63}:[\w*@.-]{1,63}:)\S+",
        r"()\$(?:2[aby]|apr1|[156y]|argon2id?)\$[\w$./+=,]{20,}",
        # Addresses: a password with "@" or "/" in it, a key for a user name, a signature.
        r"(://[^\s/:@]{0,200}:)(?!\d{1,5}[/\"',])[^\s\"']{1,300}(?=@)",
        r"(://)[\w-]{16,200}(?=@)",
        r"(\w:)[^\s:]{1,200}(?=@(?:tcp|unix)\()",
        r"([?&](?:sig|[\w-]{0,10}signature|key)=)[^\s&\"']+",
    )
]


def without_secrets(text: str) -> str:
    for form in _FORMS:
        text = form.sub(rf"\1{REDACTED}", text)
    return redact(text)
