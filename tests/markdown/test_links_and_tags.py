"""What is a link, a tag or another name of a note, and what only looks like one."""

from tests.support.calls import outline
from tests.support.files import put
from tests.support.in_process import findings_in


def test_every_kind_of_link_is_a_link_and_a_backlink(server, save, root):
    sources = {
        "inline": ("[plan](Roof%20plan.md#top 'title')", "Roof%20plan.md"),
        "angled": ("[![x](http://example.com/x.png)](<Roof plan.md>)", "Roof plan.md"),
        "sub/relative": ("[plan](../Roof%20plan.md)", "../Roof%20plan.md"),
        "reference": ("See [it][p].\n\n[P]: Roof%20plan.md\n", "Roof%20plan.md"),
        "property": ('---\nrelated: "[[Roof plan]]"\n---\n', "Roof plan"),
        "logseq": ("related:: [[roof plan]]\n", "roof plan"),
        "table": ("| [[Roof plan\\|label]] |", "Roof plan"),
        "alias": ("[[the roof]]", "the roof"),
    }
    save({f"{name}.md": text for name, (text, _) in sources.items()})
    save({"Roof plan.md": "---\naliases:\n  - The Roof\n---\n"})
    assert outline(server, "Roof plan")["backlinks"] == sorted(sources)
    for name, (_, target) in sources.items():
        assert outline(server, name)["links"] == [target]
    assert findings_in(root) == []


def test_other_names_of_a_note(server, save):
    save({
        "NOTE.MD": "", "drinks_1.md": "---\nname: tea\n---\n",
        "page.md": "alias:: chai, [[green leaf]]\ntags:: drink, hot stuff\n\n- text",
        "n.md": "[[NOTE]] [[tea]] [[Green leaf]]",
    })  # fmt: skip
    for name in "NOTE.MD", "drinks_1", "page":
        assert outline(server, name)["backlinks"] == ["n"]
    assert outline(server, "page")["tags"] == ["drink", "hot stuff"]
    save({"talk.md": "Some tea, please."})
    assert server.paths("recall", query="tea")[0] == "drinks_1"


def test_what_is_no_link_and_no_tag(server, save):
    save({"n.md": (
        "- a\n\t~~~\n\tif [[ -f x ]] #todo\n\t~~~\n\n"
        '<span style="color: #c0ffee">\n\ntext <b style="color: #c0ffee">b</b> %% #no [[no]] %%\n'
        "<!-- #no --> \n\nf[0](x is) a](b) \\[[no]] [web](https://example.com) [top](#top)\n"
        "#📚 #2027-03 #123 #--"
    )})  # fmt: skip
    assert (outline(server, "n")["links"], outline(server, "n")["tags"]) == ([], ["📚", "2027-03"])


def test_tags(server, root):
    tagged = {
        "flow": "---\ntags: [Home, 'two words']\n---\n",
        "long-flow": '---\ntags: [\n  "home",\n  x\n]\n---\n',
        "block": '---\ntitle: t\ntags:\n  - x # note\n  - "#home"\nother:\n  - no\n---\n',
        "flush": "---\ntags:\n- home\n---\n",
        "commas": "---\ntags: x, home\n---\n",
        "spaces": "---\ntag: x home\n---\n",
        "nested": "- item\n\n    more #home",
        "inline": "Chores #home/garden, soon.",
    }
    plain = {
        "code": "`#home` and ``a ` #home``\n```\n#home\n```\n",
        "other": "# home\na#home http://x/#home #homely #123 [x](#home)",
        "indented": "Code:\n\n    #home\n\n",
        "unclosed": "---\ntags: home\n",
    }
    put(root, {f"{name}.md": f"{text}\nword" for name, text in {**tagged, **plain}.items()})
    assert sorted(server.paths("recent", tag="#HOME", limit=20)) == sorted(tagged)
    assert sorted(server.paths("recall", query="word", tag="home", limit=20)) == sorted(tagged)
    for name, tags in (
        ("flow", ["home", "two words"]),
        ("block", ["x", "home"]),
        ("other", ["homely"]),
    ):
        assert server.value("ls", name=name)["note_mode"]["tags"] == tags


def test_links_and_backlinks(server, root):
    put(root, {
        "work/plan.md": "[[Budget|money]] [[nowhere#top]] `[[code]]`",
        "a.md": "[[Plan#Goals]]", "b.md": "![[work/plan.md]]",
        "home/plan.md": "", "home/c.md": "[[plan]]", "work/d.md": "[[plan]]",
    })  # fmt: skip
    outline = server.value("ls", name="work/plan")["note_mode"]
    assert (outline["links"], outline["backlinks"]) == (["Budget", "nowhere"], ["b", "work/d"])
    assert server.value("ls", name="home/plan")["note_mode"]["backlinks"] == ["a", "home/c"]
    server.text("rename", name="work/plan", new_name="roadmap", links=False)
    assert (root / "b.md").read_bytes() == b"![[work/plan.md]]"
