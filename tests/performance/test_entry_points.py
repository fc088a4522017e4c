"""What runs before every step must stay cheap to start."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backout.local import wire

TEXT = st.text(st.characters(exclude_categories=()))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize(
    "module", ["cli.entry", *(f"local.{n}" for n in ("run", "shim", "file_shim", "hook", "warm"))]
)
def test_it_imports_only_what_is_built_in_or_tiny(module, env):
    script = (
        f"import sys; before = set(sys.modules); import backout.{module};"
        "print(*(name for name in set(sys.modules) - before if not name.startswith('backout')))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert set(loaded.split()) <= {"_json", "_socket"}


@given(VALUES)
def test_the_wire_s_json_is_the_standard_library_s(value):
    text = json.dumps(value, separators=(",", ":"))
    assert wire.dumps(value) == text
    assert wire.loads(f"{text}\n".encode()) == json.loads(text)


@pytest.mark.parametrize("raw", [b"", b"{", b'{"a": }', b"{} {}", b'"\xff"', b'"\\u12"'])
def test_bad_json_is_a_value_error(raw):
    with pytest.raises(ValueError):
        wire.loads(raw)
