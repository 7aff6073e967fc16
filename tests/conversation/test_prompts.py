"""What comes with a prompt: pointers, quotations and reminders."""

import pytest

from tests.support.agent import (
    DEPLOY,
    LINKER_ERROR,
    NOTES,
    QUESTION,
    SCATTERED,
    VAGUE_PROMPT,
    Agent,
    prompt,
)
from tests.support.files import put
from tests.support.replies import pointed_to, quotation, rule_arguments

CLIENT_TAGS = """ide_opened_file ide_selection ide_diagnostics browser browser_instruction channel
    system-reminder task-notification teammate-message cross-session-message command-name
    command-message local-command-stdout local-command-stderr local-command-caveat heartbeat
    codex_delegation realtime_delegation send_user_message_question_reply subagent_notification
    hook_context"""


@pytest.fixture
def agent(root):
    put(root, NOTES)
    return Agent(root)


@pytest.mark.parametrize("attributes", ["", ' source="editor" id="7"'])
def test_what_a_client_adds_in_tags_is_not_searched(attributes, agent):
    added = "".join(f"<{tag}{attributes}>\n{QUESTION}\n</{tag}>\n" for tag in CLIENT_TAGS.split())
    assert agent.asks(f"{added}go on") == ""
    assert pointed_to(agent.asks(f"{added}{LINKER_ERROR}\n{added}")) == ["projects/shop/linker"]


def test_nor_is_codexs_editor_context_or_a_file_that_gemini_has_read_in(agent):
    editor = f"# Context from my IDE setup:\n{QUESTION}\n## My request for Codex:\n"
    file = f"\n--- Content from referenced files ---\n{QUESTION}\n--- End of content ---"
    assert pointed_to(agent.asks(editor + LINKER_ERROR + file)) == ["projects/shop/linker"]


def test_tags_around_the_users_own_text_are_only_unwrapped(agent):
    for asked in (
        f'<pasted_content id="1">{QUESTION}</pasted_content>',
        f"<command-name>/ask</command-name><command-args>{QUESTION}</command-args>",
        f"<terminal><bash-stderr>{QUESTION}</bash-stderr></terminal>",
        f"Leave the <browser> element alone. {QUESTION}",
    ):
        assert "6543" in quotation(agent.asks(asked)), asked


@pytest.mark.parametrize("lines_around", [15, 400])
def test_an_error_amid_a_pasted_log_brings_its_note(lines_around, agent):
    log = "".join(f"[{n}/900] Compiling src/unit_{n}.c with gcc -O2\n" for n in range(lines_around))
    assert pointed_to(agent.asks(f"{log}{LINKER_ERROR}\n{log}")) == ["projects/shop/linker"]


def test_a_short_note_comes_whole_with_its_correction_and_a_long_one_says_it_has_more(
    agent, server, root
):
    question = "How long does the cache last?"
    for repeats, is_whole in (1, True), (9, False):
        between = "Gardens need water.\n" * 5 * repeats
        put(root, {"cache.md": f"The cache lasts 60 s.\n{between}Update: it is 5 s now.\n"})
        for text in agent.asks(question), server.text("recall", query=question):
            assert "60 s" in quotation(text)
            assert ("5 s now" in quotation(text)) == is_whole
            assert ("of 47" in text) != is_whole


def test_a_pointer_is_one_line_with_a_path_that_works_an_age_and_a_preview(agent, serve, root):
    shared = f"Shared lore.\n{SCATTERED}"
    put(root, {"work/money.md": shared, "projects/shop/work/money.md": "Another note."})
    text = agent.asks(VAGUE_PROMPT)
    [path] = pointed_to(text)
    line = text.split("\n")[-1]
    assert line.startswith(f"{path} (just now") and "Shared lore." in line
    assert "Shared lore." in serve("--project", "shop").text("read", name=path)


@pytest.mark.parametrize("line", ["Staging listens on port 6543. ", "预发布环境的端口是六五四三。"])
def test_three_notes_and_a_reminder_stay_within_1500_characters(line, agent, root):
    text = line * (495 // len(line))
    put(root, {f"{'long-name-' * 4}{number}.md": text for number in range(5)})
    text = agent.asks(f"Always check.\n{line}")
    assert len(pointed_to(text)) == 3 and quotation(text) and rule_arguments(text)
    assert len(text) <= 1500


def test_small_talk_another_subject_and_the_rules_themselves_bring_nothing(agent):
    for asked in "Yes", "thanks, that works", "Why do comets have tails?", "Indent with tabs?":
        assert agent.asks(asked) == "", asked


def test_a_prompt_that_sounds_like_a_rule_brings_the_call_three_times_a_session(root):
    agent = Agent(root, "one")
    assert agent.asks("never mind") == ""
    assert agent.asks("Always use pnpm", "--read-only") == ""
    assert agent.hears(prompt("Never edit the lock file", agent_id="a1")) == ""
    for asked in "Always use pnpm", "NEVER force-push", "From now on, be brief":
        text = agent.asks(asked)
        assert rule_arguments(text)["name"] == "projects/shop/TOPIC" and text.count("\n") == 1
    assert agent.asks("Remember to lint") == ""
    assert rule_arguments(Agent(root, "two").asks("Remember to lint"))


def test_a_note_may_come_again_after_thirty_prompts(root):
    put(root, NOTES)
    agent = Agent(root, "one")
    agent.starts()
    replies = [agent.asks(QUESTION if number in (0, 28, 31) else "go on") for number in range(32)]
    assert [number for number, text in enumerate(replies) if text] == [0, 31]
    assert pointed_to(replies[31]) == [DEPLOY]


JAPANESE = ["認証", "配備", "請求", "監視", "検索", "在庫", "通知", "翻訳"]


def test_japanese_grammar_brings_no_note(root):
    put(root, {f"n{at}.md": f"この{word}を確認してください" for at, word in enumerate(JAPANESE)})
    agent = Agent(root)
    assert agent.asks("この関数をリファクタリングしてください") == ""
    assert len(pointed_to(agent.asks("在庫は?"))) == 1
