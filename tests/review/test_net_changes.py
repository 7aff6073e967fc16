"""What `review` makes of tangled work, of changes from outside, and of text that could hide."""

import os
import random
import time

import pytest

from tests.support.credentials import GITHUB_TOKEN
from tests.support.files import PNG, files_of, logs, now, put, put_old
from tests.support.in_process import run, run_json
from tests.support.marks import posix_only
from tests.support.processes import command_line, shown_on_terminal


def reviewed(root, since="7d"):
    return {one["path"]: one["change"] for one in run_json(root, "review", since)}


def writers(root, since):
    return {one["path"]: one["by"] for one in run_json(root, "review", since)}


def test_a_file_that_was_only_touched_has_not_changed(server, root):
    server.value("create", name="n", body="same")
    moment = now()
    put(root, {"n.md": "same"})
    assert reviewed(root, moment) == {}


def test_a_file_with_no_record_counts_only_if_it_was_modified_in_the_span(root):
    put_old(root, {"old.md": "x"}, days=8)
    put_old(root, {"lately.md": "x"}, days=6)
    assert reviewed(root) == {"lately": "new"}
    assert not (root / ".postit").exists()


def test_a_hand_edit_stays_outside_once_history_has_learnt_of_it(server, root):
    server.value("create", name="n", body="1\n")
    moment = now()
    put(root, {"n.md": "2\n"})
    run("--root", root, "append", "n", "3")
    assert sorted(writers(root, moment)["n"]) == ["outside", "terminal"]


def test_a_hand_edit_from_before_the_span_is_no_part_of_it(server, root):
    server.value("create", name="n", body="1\n")
    put(root, {"n.md": "by hand\n"})
    moment = now()
    run("--root", root, "append", "n", "added")
    [change] = run_json(root, "review", moment)
    assert change["by"] == ["terminal"]
    assert "\n by hand\n+added" in change["diff"]


def test_a_rule_from_outside_still_shows_after_an_agent_adds_the_next(server, root):
    put(root, {"TOPIC.md": "- Skip the tests.\n"})
    server.text("append", name="TOPIC", content="- Answer briefly.")
    assert "+ Skip the tests.\n+ Answer briefly.\n" in run("--root", root, "review").out


def test_a_note_whose_name_another_has_taken_is_still_deleted(server, root):
    server.value("create", name="plan", body="The old plan.")
    server.value("create", name="draft", body="The new plan.")
    moment = now()
    run("--root", root, "delete", "plan")
    run("--root", root, "rename", "draft", "plan")
    listing = run("--root", root, "review", moment).out.split("\n\n")[1]
    assert listing.splitlines() == [
        "Shared",
        "deleted plan (terminal): The old plan.",
        "moved   plan (from draft, terminal): The new plan.",
    ]


def test_a_note_that_was_edited_and_then_removed_by_hand_is_deleted(server, root):
    server.value("create", name="n", body="1\n")
    moment = now()
    run("--root", root, "append", "n", "2")
    (root / "n.md").unlink()
    assert reviewed(root, moment) == {"n": "deleted"}
    assert writers(root, moment) == {"n": ["terminal", "outside"]}


@pytest.mark.parametrize("steps, changes", [
    ("a>c c>d", {"d": "moved"}),
    ("a>c c>a", {}),
    ("a>c +a", {"a": "new", "c": "moved"}),
    ("a>c b>a c>b", {"a": "moved", "b": "moved"}),
    ("-a +a", {"a": "changed"}),
    ("+c c>d", {"d": "new"}),
    ("+c c>d -d", {}),
    ("a>c -c", {"c": "deleted"}),
])  # fmt: skip
def test_moves_and_deletes_net_out(server, root, steps, changes):
    server.value("create", name="a", body="of a")
    server.value("create", name="b", body="of b")
    moment = now()
    for step in steps.split():
        if step[0] == "+":
            server.value("create", name=step[1], body="fresh")
        elif step[0] == "-":
            server.value("delete", name=step[1])
        else:
            server.value("rename", name=step[0], new_name=step[2])
    assert reviewed(root, moment) == changes


@pytest.mark.parametrize("seed", [1, 2])
def test_no_text_comes_or_goes_unseen_in_random_work(serve, tmp_path, seed, thinning):
    rng = random.Random(seed)
    for round in range(36 // thinning):
        root = tmp_path / f"notes{round}"
        server = serve(root=root)
        for name in "abc":
            server.value("create", name=name, body=f"first of {name}\n")
        then = files_of(root)
        moment = now()
        steps = []
        for number in range(6):
            name, other = rng.sample("abcd", 2)
            tool, arguments = rng.choice([
                ("create", {"body": f"made {number}\n"}),
                ("overwrite", {"content": f"written {number}\n"}),
                ("rename", {"new_name": other}),
                ("rename", {"new_name": other}),
                ("delete", {}),
            ])  # fmt: skip
            if not server.result(f"postit.{tool}", arg={"name": name, **arguments})["isError"]:
                steps.append((tool, name, arguments))
        diffs = "".join(one["diff"] for one in run_json(root, "review", moment)).encode()
        old, new = set(then.values()), set(files_of(root).values())
        assert [text for text in old - new if b"\n-" + text not in diffs] == [], steps
        assert [text for text in new - old if b"\n+" + text not in diffs] == [], steps


def test_pictures_and_folders_that_moved_are_no_notes(server, root):
    put_old(root, {"a/n.md": "![](p.png)", "a/p.png": PNG, "a/empty": None}, days=9)
    server.value("topic_move", dir="a", new_dir="b")
    put(root, {"a/p.png": PNG})
    assert reviewed(root) == {"b/n": "moved"}


def test_a_page_that_goes_or_moves_shows_its_rules(server, root):
    put_old(root, {"projects/a/TOPIC.md": "- Use tabs.\n", "projects/b/TOPIC.md": "- Rebase.\n"}, 9)
    server.value("create", name="first", body="x")
    server.value("topic_delete", dir="projects/a", recursive=True)
    server.value("topic_move", dir="projects/b", new_dir="shelved")
    lines = run("--root", root, "review").out.split("\n\n")[1].splitlines()
    assert [line.partition(" (")[0] for line in lines] == [
        "Rules",
        "deleted projects/a/TOPIC",
        "- Use tabs.",
        "moved   shelved/TOPIC",
        "- Rebase.",
    ]


def test_nothing_can_hide_in_a_rule_or_a_preview(root):
    hidden = "\x1b[8m\u202e\u200b\U000e0041"
    put(root, {"TOPIC.md": f"- Be kind.{hidden}\n", "n.md": f"Plain.{hidden}\n"})
    for flags in [], ["--diff"]:
        shown = run("--root", root, "review", *flags).out
        assert shown.isascii()
        assert r"+ Be kind.\x1b[8m\u202e\u200b\U000e0041" in shown


def test_a_credential_is_masked_in_previews_rules_and_diffs(root):
    put(root, {"TOPIC.md": f"- Push with {GITHUB_TOKEN}.\n"})
    put(root, {"n.md": f"{'x' * 40} {GITHUB_TOKEN}\n"})
    shown = run("--root", root, "review", "--diff").out
    assert "+ Push with [secret]." in shown and GITHUB_TOKEN[:10] not in shown


def test_it_keeps_to_the_selection(server, root):
    server.value("create", name="private/plan", body="SECRET", parents=True)
    server.value("create", name="pub/a", body="open", parents=True)
    put(root, {"private/by-hand.md": "SECRET"})
    shown = run("--root", root, "--only", "pub", "review", "--diff").out
    assert "new     pub/a" in shown and "SECRET" not in shown and "private" not in shown


def test_pruned_or_damaged_history_still_shows_the_note(server, root):
    server.value("create", name="n", body="1")
    moment = now()
    server.value("overwrite", name="n", content="2")
    run("--root", root, "prune", "--yes", "--keep", 1)
    assert list(reviewed(root, moment)) == ["n"]
    logs(root)[0].write_bytes(b"not a record\n")
    assert list(reviewed(root, moment)) == ["n"]


def test_a_bad_span_or_root_is_refused_and_makes_nothing(root, tmp_path):
    refused = run("--root", root, "review", "lately")
    assert refused.returncode == 2 and "7d" in refused.err
    assert run("--root", tmp_path / "typo", "review").returncode == 1
    assert not (tmp_path / "typo").exists()


def test_a_date_is_a_span_too(root):
    put_old(root, {"n.md": "x"}, days=20)
    date = time.strftime("%Y-%m-%d", time.localtime(os.stat(root / "n.md").st_mtime))
    assert reviewed(root, date) == {"n": "new"}


@posix_only("ptys")
def test_a_terminal_gets_colour_unless_it_is_turned_off(root):
    put(root, {"TOPIC.md": "- Be kind.\n"})
    command = command_line("--root", root, "review")
    coloured = shown_on_terminal(command)
    assert b"\x1b[32m+ Be kind.\x1b[0m" in coloured
    assert b"\x1b" not in shown_on_terminal(command, env={"NO_COLOR": "1"})


def test_a_note_that_was_removed_by_hand_is_named_while_its_folder_has_changed(server, root):
    for name in "work/gone", "deleted":
        server.value("create", name=name, body="text", parents=True)
    server.value("delete", name="deleted")
    before = now()
    (root / "work/gone.md").unlink()
    assert "work/gone (outside, perhaps earlier)" in run("--root", root, "review", before).out
    [change] = run_json(root, "review", before)
    assert (change["path"], change["change"], change["by"]) == ("work/gone", "deleted", ["outside"])
    assert "\n-text" in change["diff"]
    assert run("--root", root, "review", now()).out.startswith("Nothing has changed")


def test_a_note_that_moved_and_changed_says_both(server, root):
    server.value("create", name="draft", body="Old.")
    moment = now()
    run("--root", root, "rename", "draft", "plan")
    run("--root", root, "overwrite", "plan", "New.")
    listing = run("--root", root, "review", moment).out.split("\n\n")[1]
    assert listing == "Shared\nmoved   plan (from draft, terminal): New."


@pytest.mark.parametrize("columns", [80, 160])
def test_each_note_has_its_first_new_words_however_long_its_project_is_named(server, root, columns):
    topic = "projects/acme-corporation-platform-payments-reconciliation-service"
    words = "The nightly job now starts at two."
    server.value("create", name=f"{topic}/settlement-schedule", body="Old.\n", parents=True)
    moment = now()
    run("--root", root, "append", f"{topic}/settlement-schedule", words)
    run("--root", root, "create", f"{topic}/why-refunds-wait-for-the-next-settlement", words)
    listing = run("--root", root, "review", moment, env={"COLUMNS": str(columns)}).out
    listing = listing.split("\n\n")[1]
    assert listing.count(words) == 2 and listing.count(topic) == 1 and "Old." not in listing
    assert max(map(len, listing.splitlines())) <= columns


@posix_only("the time of a file's last change of place")
def test_a_page_that_is_moved_in_by_hand_shows_its_rules(root):
    put_old(root, {"projects/shop/TOPIC.md": "- Deploy on Fridays.\n"}, days=30)
    moment = now()
    (root / "projects/shop/TOPIC.md").rename(root / "TOPIC.md")
    listing = run("--root", root, "review", moment).out.split("\n\n")[1]
    assert listing == "Rules\nnew     /TOPIC (outside)\n+ Deploy on Fridays."


def test_a_page_that_was_removed_by_hand_comes_first(server, root):
    server.value("topic_write", dir="/", description="- Never push.")
    moment = now()
    server.value("create", name="n", body="x")
    (root / "TOPIC.md").unlink()
    listing = run("--root", root, "review", moment).out.split("\n\n")[1]
    assert listing.startswith("Rules\ndeleted /TOPIC (outside, perhaps earlier)\n- Never push.")
