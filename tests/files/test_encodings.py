"""Byte order marks, encodings and line ends."""

import pytest

from tests.support.files import BOM, MIXED, put


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "mark, codec",
    [(BOM, "utf-8"), (b"\xff\xfe", "utf-16-le"), (b"\xfe\xff", "utf-16-be"), (b"", "utf-16-le")],
)
def test_every_way_of_saving_gives_the_same_answers(server, root, mark, codec, ending):
    def saved(text, mark=mark, codec=codec):
        return mark + text.replace("\n", ending).encode(codec)

    def answers(dir):
        outline = server.value("ls", dir=dir, name="n")["note_mode"]
        return (
            [outline[key] for key in ("total_lines", "headings", "tags", "links")],
            [server.value("search", dir=dir, pattern=p)[0]["body_matches"] for p in ("CAFÉ", "t$")],
            server.value("recall", dir=dir, query="cafe")[0]["snippet"],
            server.value("recent", dir=dir, tag="home")[0]["preview"],
        )

    text = "---\ntags:\n  - home\n---\n# Pets\ncafé cat\n[[vet]]\n## End\n"
    put(root, {"clean/n.md": text, "odd/n.md": saved(text)})
    assert answers("odd") == answers("clean")
    server.value("edit", name="odd/n", old="cat\n[[vet]]", new="dög\nfish")
    server.value("append", name="odd/n", content="é\n", heading="End")
    edited = text.replace("cat\n[[vet]]", "dög\nfish") + "é\n"
    assert (root / "odd/n.md").read_bytes() == saved(edited)


def test_without_a_mark_plain_utf_16_is_found_and_a_stray_nul_is_not_taken_for_it(server, root):
    put(root, {"wide.md": "A needle.".encode("utf-16-le"), "stray.md": "A\0needle."})
    assert server.paths("search", pattern="needle") == ["stray", "wide"]
    server.value("append", name="stray", content="More.")
    assert (root / "stray.md").read_bytes() == b"A\0needle.\nMore."


def test_only_lf_ends_a_line(server, root):
    put(root, {"n.md": "a\x0cb\u2028c\rd\nneedle\n"})
    for pattern in "needle", "ne+dle":
        assert server.value("search", pattern=pattern)[0]["body_matches"][0]["line_no"] == 2
    assert server.value("recall", query="needle")[0]["line_no"] == 2
    assert server.value("read_lines", name="n", start=2, end=9)["lines"] == "needle\n"
    assert server.value("ls", name="n")["note_mode"]["total_lines"] == 2


def test_a_stray_byte_spoils_no_other_line(server, root):
    put(root, {"mixed.md": MIXED, "cut.md": "\ufeff東京\n".encode("utf-16-le") + b"x"})
    assert server.value("read", name="mixed")["body"] == "é 東京\ncaf\\xe9\n"
    assert server.paths("search", pattern="東京") == ["cut", "mixed"]
