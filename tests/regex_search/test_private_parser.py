"""Search is right whatever becomes of Python's private regex parser."""

import re

import pytest

from tests.support.files import put

# postit is imported anew, and gets a copy of `re` in which the parser is `stand_in`, or missing.
# The functions of `re` keep their own globals, so `re.compile` works as ever.
WITH_ANOTHER_PARSER = """
import re, types
parser = getattr(re, "_parser", None) or re.sre_parse
stand_in = types.ModuleType("parser")
vars(stand_in).update(vars(parser))
{change}
public_re = types.ModuleType("re")
vars(public_re).update(vars(re))
for name in {{"_parser", "sre_parse"}} & vars(re).keys():
    delattr(public_re, name)
    if stand_in:
        setattr(public_re, name, stand_in)
sys.modules.update({{"re": public_re, "re._parser": stand_in, "sre_parse": stand_in}})
del sys.modules["postit"]
import postit
"""
PARSER_CHANGES = {
    "missing": "stand_in = None",
    "other arguments": "stand_in.parse = lambda source, flags, state, version: None",
    "plain numbers for opcodes": """
stand_in.parse = lambda *given: [(int(op), value) for op, value in parser.parse(*given)]
""",
    "a repeat's bounds swapped": """
def swapped(op, value):
    return op, (value[1], value[0], value[2]) if op.name.endswith("_REPEAT") else value

stand_in.parse = lambda *given: [swapped(*item) for item in parser.parse(*given)]
""",
}
SEARCHED = {
    "american": "The color is red.",
    "british": "The Colour is grey.",
    "open": "ops-1234 is open",
    "short": "ops-12 is done",
    "sum": "a+b (c)",
}
PATTERNS = ["color", "colou?r", r"ops-\d{4} is (open|done)", r"\d{2,}", "^a.b", "x*grey", "absent"]


@pytest.mark.parametrize("change", PARSER_CHANGES)
def test_regex_search_is_right_whatever_becomes_of_the_private_parser(serve_process, root, change):
    put(root, {f"{name}.md": text for name, text in SEARCHED.items()})
    server = serve_process(prelude=WITH_ANOTHER_PARSER.format(change=PARSER_CHANGES[change]))
    for pattern in PATTERNS:
        matching = [name for name, text in SEARCHED.items() if re.search(pattern, text, re.I)]
        assert server.paths("search", pattern=pattern, scope="body") == matching, pattern
    assert server.paths("search", pattern="a+b (", literal=True) == ["sum"]
    assert server.paths("search", pattern="(?-i)Colou?r") == ["british"]
    assert server.paths("search", pattern="^brit.sh$", scope="name") == ["british"]
    assert server.code("search", pattern="(unclosed") == "invalid_argument"
