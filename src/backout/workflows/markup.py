"""Markdown for Temporal's web UI, which rewrites more than CommonMark does.

It reads `$…$` as mathematics, makes quotes, dashes and fractions typographic, links addresses,
and fills in `{namespace}` and its like, even in code.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote as url_quote

from backout.model.audit import Site
from backout.model.text import fenced, listed, markdown, one_line, quote, safe_part

FILLED_IN = re.compile(r"\{(?=(?:namespace|workflowId|runId)\})")
_QUOTED = re.compile(
    r"""((?<!\w)(?:"[^"]*"|'[^']*')(?!\w)|(?<![\w.-])[\w.-]*(?:"|'(?![st](?!\S)))[\w.'"-]*)"""
)
"""A quotation, or a word with a stray quote in it that is not English. Code keeps them straight."""
_TYPESET = re.compile(r"(?<=-)-|(?<=\.)\.|:(?=/)|(?<=mailto):|\((?=(?:c|r|tm)\))", re.I)
_FRACTION = re.compile(r"(?<=\d)/(?=\d)")
_ENDS_CODE = re.compile(rf"([|`]|{FILLED_IN.pattern})")
_PADDING = "\N{NO-BREAK SPACE}" * 2
"""The UI pads no cell."""
_ITEMS_A_LINE, _LINE = 6, 56
"""Code is not wrapped, and has half of the window."""


def shown(text: str) -> str:
    """Text from history, as it was written."""
    parts = _QUOTED.split(safe_part(text))
    return "".join(code(part) if n % 2 else _plain(part) for n, part in enumerate(parts))


def code(text: str) -> str:
    """Inline code that is also safe in a table."""
    parts = _ENDS_CODE.split(one_line(text))
    return "".join(
        f"\\{part}" if n % 2 else re.sub(r"\S(?:.*\S)?", r"`\g<0>`", part)
        for n, part in enumerate(parts)
    )


def table(heads: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells are Markdown already."""
    lines = [f"| {' | '.join(cell + _PADDING for cell in row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|" + " :-- |" * len(heads), *lines[1:]]) if lines[1:] else ""


def link(site: Site, text: str, workflow: str, run: str | None = None) -> str:
    page = f"/{url_quote(run, safe='')}/user-metadata" if run else ""
    return f"[{shown(text)}]({_workflows(site)}/{url_quote(workflow, safe='')}{page})"


def search_link(site: Site, text: str, query: str) -> str:
    return f"[{shown(text)}]({_workflows(site)}?query={url_quote(query, safe='')})"


def signal(site: Site, workflow: str, name: str, value: Mapping[str, object]) -> str:
    return temporal(site, "signal", ["-w", workflow, "--name", name], value)


def signed_signal(
    site: Site, workflow: str, name: str, what: Sequence[str], by: str | None
) -> list[str]:
    """`what` are the options of `backout sign` that say what is approved. It needs no cluster."""
    by = by or (site.approvers[0] if len(site.approvers) == 1 else None)
    lines = [["backout", "sign", workflow, *(["--by", by] if by else [])], what]
    sign = " \\\n    ".join(" ".join(map(word, line)) for line in lines)
    who = shown(by) if by else f"one of {shown(listed(site.approvers, 10))}"
    return [
        _command(site, "signal", ["-w", workflow, "--name", name], f'"$({sign})"'),
        f"It must be signed by {who}. Unless you use your usual SSH key, add `--key FILE`."
        + ("" if by else " If your user name is not listed, add `--by NAME`."),
    ]


def query(site: Site, workflow: str, name: str, value: Mapping[str, object]) -> str:
    return temporal(site, "query", ["-w", workflow, "--name", name], value)


def temporal(site: Site, verb: str, options: Sequence[str], value: Mapping[str, object]) -> str:
    """A `temporal workflow` command that works as pasted."""
    return _command(site, verb, options, f"'{_json(value)}'")


def _command(site: Site, verb: str, options: Sequence[str], given: str) -> str:
    codec = [["--codec-endpoint", site.codec_endpoint]] if site.codec_endpoint else []
    lines = [["--address", site.address, "--namespace", site.namespace], *codec, options]
    spelled = (" ".join(map(word, line)) for line in lines)
    return fenced(" \\\n  ".join([f"temporal workflow {verb}", *spelled, f"--input {given}"]))


def word(text: str) -> str:
    """One shell word, in which the UI finds nothing to fill in."""
    quoted = quote(text)
    return FILLED_IN.sub("{'$'" if quoted.startswith("$") else "{''", quoted)


def _json(value: Mapping[str, object]) -> str:
    def spelled(each: object) -> str:
        if isinstance(each, list) and len(each) > _ITEMS_A_LINE:
            starts = range(0, len(each), _ITEMS_A_LINE)
            lines = (json.dumps(each[at : at + _ITEMS_A_LINE])[1:-1] for at in starts)
            return "[\n    " + ",\n    ".join(lines) + "]"
        return json.dumps(each)

    pairs = [f"{json.dumps(name)}: {spelled(each)}" for name, each in value.items()]
    text = (", " if sum(map(len, pairs)) <= _LINE else ",\n    ").join(pairs)
    return "{" + FILLED_IN.sub(r"\\u007b", text).replace("'", r"\u0027") + "}"


def _plain(text: str) -> str:
    return _FRACTION.sub("&#47;", _TYPESET.sub(r"\\\g<0>", markdown(text)))


def _workflows(site: Site) -> str:
    # Relative to the frame that shows the page, so it holds wherever the UI is served.
    return f"./namespaces/{url_quote(site.namespace, safe='')}/workflows"
