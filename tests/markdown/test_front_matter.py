"""Properties and previews, from front matter that is sound or odd."""

from tests.support.files import BOM, put


def test_broken_front_matter_is_text(server, root):
    put(root, {"a.md": "---\nnever closed\n# Head\n", "b.md": "---\ntitle: a: b\n---\nclosed\n"})
    assert server.paths("search", pattern="closed") == ["a", "b"]
    assert server.value("read_section", name="a", heading="Head")["body"] == "# Head\n"
    assert len(server.value("ls")["items"]) == 2


def test_a_description_is_the_preview_and_odd_front_matter_hides_nothing(server, save):
    previews = {
        "---\ndescription: 'Kim''s tea' \nmetadata:\n  description: no\n---\nbody": "Kim's tea",
        "---\ndescription: >-\n  Two\n  lines\nx: y\n---\nbody": "Two lines",
        "description:: From Logseq\n\n- body": "From Logseq",
        '---\n{[: "\n\tdescription\ndescription:\n---\nbody': "body",
    }
    for text, preview in previews.items():
        save({"n.md": text})
        assert [item["preview"] for item in server.value("recent")] == [preview]


def test_a_listing_previews_a_description_past_its_front_matter(server, root):
    put(root, {"t/TOPIC.md": f"---\ncreated: {'x' * 90}\n---\nDay job"})
    assert server.text("ls").endswith("\nt/ Day job")


def test_properties_after_two_boms_are_read(server, root):
    note = BOM * 2 + b"---\ndescription: Drinks\ntags: [tea]\n---\nGreen.\n"
    put(root, {"n.md": note})
    assert [item["preview"] for item in server.value("recent")] == ["Drinks"]
    assert server.paths("recent", tag="tea") == ["n"]
    server.value("edit", name="n", old="Green", new="Black")
    assert (root / "n.md").read_bytes() == note.replace(b"Green", b"Black")
