import copy
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenfloor.spec.yaml_edits import with_key_renamed, with_value

TEXT = """\
# top
name: café 😀  # beside a value
empty:
note: |
  two
  lines
flow: {a: 1, b: [x, y], c: &price {input: 3}}  # beside a mapping
spread: {a: 1,  # inside braces
  b: 2}
block:
  # above a key
  shared: *price
  release v1.2: {runs: 3}
  level:
  - tool: read
    repeat: 2
  - {tool: search}
  indented:
    - one
    - steps:
        - {repeat: 1}
# bottom
"""
VALUES = [None, None, "7", "400,000", "a: b # c", 'null "\n', {"k": ["v"]}, {}, []]


def data_of(text):
    def unshared(node):
        if isinstance(node, dict):
            return {key: unshared(item) for key, item in node.items()}
        return list(map(unshared, node)) if isinstance(node, list) else node

    return unshared(yaml.load(text, yaml.CBaseLoader))


def places(node, path=()):
    """Each path that an edit can name, with its container and its key there."""
    if isinstance(node, dict | list):
        keys = {key: key for key in node} if isinstance(node, dict) else {str(n + 1): n for n in range(len(node))}
        for step, key in keys.items():
            yield (*path, step), node, key
            yield from places(node[key], (*path, step))
        if "new" not in keys:
            yield (*path, "new" if isinstance(node, dict) else str(len(node) + 1)), node, None


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 60), st.sampled_from(VALUES)), min_size=1, max_size=6))
def test_an_edit_changes_one_value_and_no_other(edits):
    text, expected = TEXT, data_of(TEXT)
    for choice, value in edits:
        path, parent, key = (found := list(places(expected)))[choice % len(found)]
        text, value = with_value(text, path, value), copy.deepcopy(value)
        if value is None:
            if key is not None:
                del parent[key]
        elif key is None and isinstance(parent, list):
            parent.append(value)
        else:
            parent[path[-1] if key is None else key] = value
        assert data_of(text) == expected, text


@pytest.mark.parametrize("value", ["8", None])
def test_setting_or_clearing_any_field_keeps_every_comment(value):
    for path, parent, key in places(data_of(TEXT)):
        if key is None or isinstance(parent[key], str):
            assert re.findall("# .*", with_value(TEXT, path, value)) == re.findall("# .*", TEXT), path


def test_the_rest_of_the_text_is_left_as_it_was():
    assert with_value(TEXT, ["block", "release v1.2", "runs"], "4") == TEXT.replace("runs: 3", "runs: 4")
    assert with_key_renamed(TEXT, ["block", "release v1.2"], "a: b") == TEXT.replace("release v1.2", '"a: b"')
