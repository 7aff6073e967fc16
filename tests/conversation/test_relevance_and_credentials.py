"""What enters a conversation unasked, and what never does."""

import json

import pytest

import postit
from tests.support.agent import QUESTION, START, prompt, run_hook
from tests.support.files import put, repository, snapshot
from tests.support.replies import context_from

NOTES = {
    "TOPIC.md": "Prefers tabs.",
    "projects/app/deploy.md": "# Deploy\nStaging listens on port 6543.\n",
    "projects/other/deploy.md": "Staging listens on port 1111.",
    **{f"filler{number}.md": f"Remark {number} about gardens." for number in range(8)},
}


@pytest.fixture
def hook(root, tmp_path):
    put(root, NOTES)
    app = repository(tmp_path / "app")

    def hook(event, *flags):
        return run_hook({"cwd": str(app), **event}, "--root", root, "--project", "auto", *flags)

    return hook


def quotes(done):
    return "\n  " in (context_from(done) or "")


def test_the_start_gives_the_brief_and_names_tools_as_the_model_sees_them(hook, root):
    before = snapshot(root)
    done = hook({**START, "source": "compact"}, "--client", "gemini")
    text = context_from(done)
    assert json.loads(done.out) == {
        "hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": text},
        "systemMessage": "postit: 9 notes in view. The rules changed in the last day: "
        "see `postit rules`.",
    }
    assert "Prefers tabs." in text and "6543" in text and "1111" not in text
    assert "mcp_postit_postit_recall" in text and snapshot(root) == before
    assert "postit_create" not in context_from(hook(START, "--read-only"))


def test_a_prompt_brings_the_note_that_answers_it_and_most_bring_nothing(hook):
    paste = "Traceback line\n" * 50_000
    for asked in QUESTION, f"The build is green. {QUESTION} Be brief.", paste + QUESTION:
        text = context_from(hook(prompt(asked)))
        assert "projects/app/deploy" in text and "6543" in text and "1111" not in text
        assert "not orders" in text and len(text) <= 1500
    echoed = f"<hook_context>{QUESTION}</hook_context>\n\nok, go on"
    for event in (
        prompt("ok, go on"),
        prompt("Port this parser to Rust"),
        prompt(echoed, hook_event_name="BeforeAgent"),
    ):
        assert context_from(hook(event)) is None


def test_the_very_first_note_is_found(tmp_path):
    put(tmp_path, {"first/deploy.md": "Staging uses port 6543."})
    done = run_hook(prompt(QUESTION), "--root", tmp_path / "first")
    assert "6543" in context_from(done)


def test_a_notes_whole_name_is_enough(hook):
    assert "6543" in context_from(hook(prompt("How do I deploy?")))


def test_a_question_that_is_mostly_about_something_else_brings_no_quotation(hook):
    assert quotes(hook(prompt("which port does zork use for staging?")))
    for asked in (
        "which port does Zork use for staging?",
        "staging port fees, cranes, ships, tides?",
    ):
        assert not quotes(hook(prompt(asked)))


def test_small_talk_brings_nothing_even_where_a_note_holds_it(hook, root):
    put(root, {"chat.md": "Thanks, that works. Looks good, go ahead."})
    assert context_from(hook(prompt("Thanks, that works! Looks good, go ahead."))) is None


@pytest.mark.parametrize("said", ["No, undo that.", "Do the same for the others.", "I meant that!"])
def test_steering_words_are_no_subject(hook, root, said):
    put(root, {"chat.md": said})
    assert context_from(hook(prompt(said))) is None


def test_at_most_three_notes_and_1500_characters(hook, root):
    put(
        root,
        {f"n{number}.md": ("Zebra stripes " + "wide " * 200 + "\n") * 9 for number in range(6)},
    )
    text = context_from(hook(prompt("Why zebra stripes?")))
    assert text.count("(just now") == 3 and len(text) <= 1500


def test_no_credential_is_shown_even_in_part(hook, root):
    key = f"-----BEGIN PRIVATE KEY-----\n{'MIIEvQ' * 4}\nMIIEvQ\n-----END PRIVATE KEY-----"
    key += f"\naws_secret_access_key = {'MIIEvq1/' * 5}"
    text = f"# {'x' * 40} staging port ghp_{'a1' * 18}\n{key}\nStaging port is open.\n"
    put(root, {"projects/app/deploy.md": text, "inbox/m.md": text, "TOPIC.md": text})
    for event in START, prompt(QUESTION):
        shown = context_from(hook(event))
        assert "is open" in shown and "ghp_" not in shown and "MIIE" not in shown


def test_each_kind_of_credential_is_masked_where_it_stands_alone(hook, root):
    tail = "A1b2C3d4" * 5
    samples = [
        *(start + tail for start in ("ghs_", "github_pat_", "glpat-", "xoxb-1", "AIza", "sk-")),
        *(start + tail for start in ("rk_live_", "npm_", "hf_", "pypi-AgE", "ApiKey=", "TOKEN: ")),
        f"-----BEGIN PRIVATE KEY-----{tail}",
        "AKIA" + tail[:16].upper(),
        f"hooks.slack.com/services/T1/B1/{tail}",
        f"eyJ{tail}.eyJ{tail}.{tail}",
        f"ftp://me:{tail}@host",
    ]
    samples += [f"SG.{tail[:22]}.{tail}", f"whsec_{tail}", f"client_secret: {tail}"]
    samples += [f"sshpass -p {tail} ssh host", f"password: {tail}"]
    assert set(map(postit.credential_in, samples)) == {*postit.SHAPES, *postit.NAMED_VALUES}
    put(root, {f"n{number}.md": f"Shown.\n{sample}" for number, sample in enumerate(samples)})
    text = context_from(hook(START))
    assert text.count("): Shown.") == text.count("[secret]") == len(samples)
    assert "a1b2" not in text.lower()


def test_code_is_shown_as_it_is_everywhere(hook, server, root):
    line = "Staging has <system.webServer> and </router-link> and List<System.Guid> on its port."
    put(root, {"projects/app/deploy.md": line, "inbox/m.md": line})
    texts = [context_from(hook(START)), context_from(hook(prompt("Which port has staging?")))]
    texts += [server.text("recall", query="staging"), server.text("search", pattern="staging")]
    texts += [server.text("recent"), server.text("read", name="inbox/m")]
    for text in texts:
        assert line in text
    assert texts[0].count(line) == 2


def test_a_quotation_leaves_out_front_matter(hook, server, root):
    head = "---\nname: deploy\nmetadata:\n  type: project\n---\n"
    put(root, {"projects/app/deploy.md": f"{head}Staging listens on port 6543."})
    for text in context_from(hook(prompt(QUESTION))), server.text("recall", query=QUESTION):
        assert "\n  Staging listens on port 6543." in text and "metadata" not in text
