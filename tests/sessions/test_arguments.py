"""The two forms of a tool, and how arguments are taken."""

import json

from tests.support.calls import request
from tests.support.files import put, snapshot


def test_the_name_picks_the_form(server, root):
    put(root, {"n.md": "# Hi\n"})
    version = server.value("read", name="n")["version"]
    expected = {"content": [{"type": "text", "text": f"n (just now, version {version})\n# Hi\n"}]}
    for arguments in {"name": "n"}, {"arg": {"name": "n"}}, {"arg": '{"name": "n"}'}:
        assert server.result("postit_read", **arguments) == {**expected, "isError": False}
        result = server.result("postit.read", **arguments)
        assert result["structuredContent"]["result"]["body"] == "# Hi\n"
        assert json.loads(result["content"][0]["text"]) == result["structuredContent"]["result"]


def test_a_list_has_a_block_for_each_element(server, root):
    assert server.result("postit.recent")["content"] == [{"type": "text", "text": "[]"}]
    put(root, {"a.md": "", "b.md": ""})
    result = server.result("postit.recent")
    blocks = [json.loads(block["text"]) for block in result["content"]]
    assert len(blocks) == 2 and blocks == result["structuredContent"]["result"]


def test_a_failure_carries_its_code_in_both_forms(server):
    text = server.result("postit_read", name="x")
    value = server.result("postit.read", name="x")
    assert text["isError"] and text["content"][0]["text"].startswith("not_found: ")
    assert value["isError"] and value["structuredContent"]["result"]["code"] == "not_found"


def test_dotted_names_are_listed_on_request_and_give_text_when_called_as_listed(serve_process):
    server = serve_process("--dotted-names")
    assert {"postit.read_section", "topic.create"} < set(server.tool_names())
    assert "postit.brief" in server.rpc("initialize")["result"]["instructions"]
    assert "structuredContent" not in server.result("postit.create", name="n", body="x")
    assert server.value("read", name="n")["body"] == "x"
    assert server.text("read", name="n").endswith("\nx")


def test_coercion_absence_and_stand_ins(server, root):
    server.value("create", name=2024, content=3.5, dir="", parents=None)
    server.value("append", name="2024", body="b", heading="")
    assert (root / "2024.md").read_bytes() == b"3.5\nb"
    assert server.value("read_lines", name=2024, start="2", end=2.0)["lines"] == "b"
    assert server.value("search", pattern="3.5", literal="true", limit="", recursive=0)


def test_wrong_types_are_refused(server):
    for tool, arguments in [
        ("read", {"name": ["a"]}),
        ("read", {"name": True}),
        ("read", {}),
        ("read", {"name": "n", "offset": -1}),
        ("read_lines", {"name": "n", "start": 1.5, "end": 2}),
        ("read_section", {"name": "n", "heading": "h", "level": 7}),
        ("search", {"pattern": "a", "scope": "everywhere"}),
        ("search", {"pattern": "a", "limit": -1}),
        ("search", {"pattern": "("}),
        ("search", {"pattern": "(?<=a+)b"}),
        ("search", {"pattern": "(" * 2000 + ")" * 2000}),
        ("ls", {"recursive": "maybe"}),
        ("create", {"name": "n", "body": "a", "content": "b"}),
        ("recent", {"since": "soon"}),
    ]:
        assert server.code(tool, **arguments) == "invalid_argument", arguments
    for arguments in [1], {"arg": "{broken"}, {"arg": {"name": "a"}, "name": "b"}:
        reply = server.ask(request("tools/call", {"name": "postit_read", "arguments": arguments}))
        assert reply["result"]["content"][0]["text"].startswith("invalid_argument")


def test_an_unknown_argument_stops_a_write_but_not_a_read(server, root):
    put(root, {"n.md": "old"})
    before = snapshot(root)
    error = server.error("overwrite", name="n", content="new", mode="append")
    assert "'mode'" in error and "name, content, dir, if_version" in error
    assert snapshot(root) == before
    text = server.text("read", name="n", colour="red")
    assert "\nold\n" in text and "'colour'" in text
    assert (
        "'colour'" in server.result("postit.read", name="n", colour=1)["_meta"]["postit/remarks"][0]
    )


def test_text_that_has_swallowed_the_next_argument_is_refused(server, root):
    put(root, {"n.md": "## Git\n"})
    markup = '</content>\n<parameter name="heading">Git</parameter>'
    refusal = server.refusal("append", name="n", content=f"Rebase first.{markup}")
    assert refusal.startswith("invalid_argument") and "`content`" in refusal
    assert (root / "n.md").read_bytes() == b"## Git\n"
    inline = markup.replace("\n", " ")
    for content in f"```xml\n{markup}\n```\n", f"As in `{inline}`.", "It ends in </content>.":
        server.text("append", name="n", content=content)
        assert content.encode() in (root / "n.md").read_bytes()
    server.value("append", name="n", content=markup)  # a program means what it sends
