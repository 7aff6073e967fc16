"""A search finds what `re` would, whatever shortcut it takes."""

import random
import re

from tests.support.files import put


def test_literal(server, root):
    put(root, {"a.md": "f(x) = [1]", "b.md": "(?-i)" + "long " * 20})
    assert server.paths("search", pattern="F(X) = [", literal=True) == ["a"]
    assert server.paths("search", pattern="(?-i)" + "long " * 20, literal=True) == ["b"]


def test_the_prefilter_never_changes_what_re_would_find(server, root, thinning):
    rng = random.Random(3)
    letters = [*"abiks ", "I", "İ", "ı", "ſ", "K", "ß", "Σ", "ς", "東", "1", "٢"]
    notes = {f"{n:02}": ["".join(rng.choices(letters, k=6)) for _ in range(3)] for n in range(40)}
    put(root, {f"{name}.md": "\n".join(lines) for name, lines in notes.items()})
    shapes = [
        "{}{}",
        "{}|{}{}",
        "({}{})?{}",
        "^{}+{}",
        "{}(?!{})",
        "({}|){}$",
        "[^{}]{}",
        "({}{}|{}.)+",
        "[{}{}]{{2}}",
        "{}{}{}",
        r"\d{{2,}}{}?",
        r"(\s[a-k]){{1,2}}|{}",
        r"[h-l]{{2}}\s?\d*",
    ]
    for shape in shapes * (10 // thinning):
        pattern = shape.format(*rng.choices(letters, k=3))
        expected = [
            (name, no)
            for name, lines in notes.items()
            for no, line in enumerate(lines, 1)
            if re.search(pattern, line, re.IGNORECASE)
        ]
        hits = server.value("search", pattern=pattern, scope="body")
        assert [
            (hit["name"], m["line_no"]) for hit in hits for m in hit["body_matches"]
        ] == expected


def test_postings_never_hide_a_piece_of_text(server, root, thinning):
    rng = random.Random(4)
    pieces = ["git", "Hub", "v1", ".2", "34", "C++", "é", "e\u0301", "ß", "ſki", "İ", " ", "_"]
    pieces += ["йод", "Бар", "ΟΔΟΣ", "東京", "が", "مَكتب", "ﬁ", "\xad", "\x01"]
    notes = {f"{number:02}": "".join(rng.choices(pieces, k=12)) for number in range(50)}
    put(root, {f"{name}.md": text for name, text in notes.items()})
    for text in rng.choices(list(notes.values()), k=400 // thinning):
        start = rng.randrange(len(text))
        piece = rng.choice([str, str.upper])(text[start : start + rng.randint(2, 8)])
        expected = [name for name in notes if re.search(re.escape(piece), notes[name], re.I)]
        assert server.paths("search", pattern=piece, literal=True, scope="body") == expected


def test_a_pattern_that_re_warns_of_is_searched(serve_process, root):
    put(root, {"n.md": "d]"})
    server = serve_process("--log", "off")
    assert server.paths("search", pattern="[[deploy]]") == ["n"]
    assert server.paths("search", pattern="[[]") == []
