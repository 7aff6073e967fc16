#!/usr/bin/env python3
"""postit: a memory for AI agents. Markdown notes in topic folders, served over MCP.

    python postit.py            serve on stdin and stdout
    python postit.py --help     flags, commands and examples

It needs Python 3.9 or later and nothing else, and it promises:

1. The folder is the truth. A note is a plain file, a hand edit shows in the next call,
   and reading never writes.
2. No write is lost. Whatever is replaced or removed can be restored, and a refusal
   changes nothing.
3. Only the bytes asked for change. Encoding, line ends and file mode stay.
4. Nothing leaves the root, by path or by symlink.
5. Replies are short and bounded, and say how to go on.
6. Every request is answered. An error gives its cause and the fix.

Each section below has one job and uses only the sections above it. The names in
`__all__` are the stable interface; all others may change. A script is compiled at every
start, so modules that the handshake does not need are imported where they are used.

SPDX-License-Identifier: MIT
"""

from __future__ import annotations

import codecs
import errno
import heapq
import io
import itertools
import json
import math
import os
import re
import stat
import sys
import threading
import time
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, lru_cache, partial
from operator import attrgetter
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, AnyStr, NamedTuple, TypeVar

if TYPE_CHECKING:
    import socket
    import socketserver
    import zipfile
    from http.server import BaseHTTPRequestHandler

__version__ = "1.0.0"
__all__ = ["Postit", "PostitError", "main"]

T = TypeVar("T")
Json = dict[str, Any]


# ======================================================================================
# Limits and errors
# ======================================================================================

MIB = 1 << 20
MAX_WRITE = MIB
MAX_READ = 16 * MIB
MAX_MESSAGE = 16 * MIB
MAX_BATCH = 1_000
MAX_NAME = 255  # bytes in a file name, on the strictest common file system
MAX_PATTERN = 4_000
MAX_ATTACHMENT = 32 * MIB
MAX_PICTURES = 8
MAX_PICTURE_BYTES = 3 * MIB  # in one reply
MAX_IMPORT = 4096 * MIB
MAX_IMPORTED_LOG = 512 * MIB
MAX_CACHED = 256 * MIB  # of note text; its two searchable forms triple that
MAX_CONNECTIONS = 128

READ_CHARS = 20_000
LIST_CHARS = 8_000
BRIEF_CHARS = 4_000
MIN_CHARS = 500

LOCK_SECONDS = 10.0
REGEX_SECONDS = 2.0
REGEX_BYTES_PER_SECOND = 10_000_000
IDLE_SECONDS = 120.0
REQUEST_SECONDS = 30.0

DEFAULT_ROOT = "~/.agent-postit"
WINDOWS = sys.platform == "win32"


class PostitError(Exception):
    """A refusal or a failure: `code` is for programs, `message` gives cause and fix."""

    def __init__(self, code: str, message: str, advice: str = "") -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        # Apart from the message because it names tools, which may be switched off.
        self._advice = advice

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def error_value(error: PostitError) -> Json:
    return {"code": error.code, "message": error.message}


def invalid(message: str) -> PostitError:
    return PostitError("invalid_argument", message)


def too_large(what: str, size: int, limit: int, fix: str) -> PostitError:
    return PostitError("too_large", f"{what} is {size:,} bytes; the limit is {limit:,}. {fix}")


@contextmanager
def reporting_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        target = error.filename2 or error.filename
        place = f" at {quoted(str(target), 200)}" if target else ""
        fix = "Check permissions and free space, and that no program holds the file open."
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EEXIST, errno.EISDIR):
            fix = "Check the path."
        raise PostitError("io_error", f"{error.strerror or error}{place}. {fix}") from error


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 1, 0)] + "…"


def clip_bytes(text: str, size: int) -> str:
    data = text.encode()
    return text if len(data) <= size else data[: size - 3].decode(errors="ignore") + "…"


def quoted(value: object, width: int = 80) -> str:
    """A caller's value, made fit to quote in a message."""
    if isinstance(value, (list, dict)):
        return "a list" if isinstance(value, list) else "an object"
    return repr(clip(value, width)) if isinstance(value, str) else clip(repr(value), width)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def name_a_few(items: Sequence[str], most: int = 5, width: int = 80) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(clip(item, width) for item in items[:most]) + rest


def nearest(wanted: str, choices: Iterable[T], key: Callable[[T], str] = str) -> list[T]:
    """Up to three choices that share most letter pairs with `wanted`, in linear time."""

    def pairs(text: str) -> set[tuple[str, str]]:
        padded = f" {text[:300].strip().casefold()} "
        return set(zip(padded, padded[1:]))

    def likeness(choice: T) -> float:
        theirs = pairs(key(choice))
        shared = len(ours & theirs)
        return shared / (len(ours) + len(theirs)) + shared / (2 * len(ours))

    ours = pairs(wanted)
    best = heapq.nlargest(3, choices, key=likeness)
    return [choice for choice in best if likeness(choice) >= max(0.4, likeness(best[0]) * 0.75)]


def did_you_mean(names: Sequence[str]) -> str:
    return f" Did you mean {' or '.join(map(quoted, names))}?" if names else ""


def compact(value: Any, *, ascii_only: bool = True) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=ascii_only)


def parse_json(text: str) -> Any:
    """Strict JSON, with every fault a ValueError."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        return json.loads(text, parse_constant=refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def iso_time(microseconds: int) -> str:
    seconds, fraction = divmod(max(microseconds, 0), 1_000_000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{fraction:06}Z"


def epoch_seconds(iso: str) -> float:
    """A time without a zone is local."""
    from datetime import datetime

    return datetime.fromisoformat(iso.upper().replace("Z", "+00:00")).timestamp()


# ======================================================================================
# Markdown: bytes to text and back, the structure of a note, and edits as text -> text
# ======================================================================================

# UTF-32 LE comes before UTF-16 LE, whose mark begins the same way.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}
BULLET = r"(?:[-*+]|\d{1,9}[.)]) {1,4}"
BLOCK_LINE = rf"(?m)^( *)(?:(#{{1,6}})[ \t]|({BULLET})?(`{{3,}}|~{{3,}}))(.*)"


class Heading(NamedTuple):
    level: int
    title: str
    line_no: int
    start: int  # where its line starts
    body: int  # where the next line starts

    @property
    def label(self) -> str:
        return f"{'#' * self.level} {self.title}"


@cache
def windows_1252() -> str:
    """The code page with its five gaps filled, so that any bytes survive a round trip."""
    return "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))


def decode_lines(lines: Iterable[bytes]) -> dict[bytes, str]:
    """Each line as UTF-8 if it is that, and otherwise as Windows-1252."""
    text_of = {}
    for line in set(lines):
        try:
            text_of[line] = line.decode()
        except UnicodeDecodeError:
            text_of[line] = line.decode("latin-1").translate(windows_1252())
    return text_of


def sniff(data: bytes) -> tuple[bytes, str, str]:
    """The byte order mark, the codec and the text of any bytes.

    A file is "mixed" if only some lines are Windows-1252, as when a shell has added them.
    """
    mark = next(filter(data.startswith, BYTE_ORDER_MARKS))
    body = data[len(mark) :]
    codec = BYTE_ORDER_MARKS[mark]
    with suppress(UnicodeDecodeError):
        return mark, codec, body.decode(codec)
    if codec != "utf-8":
        return mark, "damaged", body.decode(codec, "replace")
    lines = body.split(b"\n")
    text = "\n".join(map(decode_lines(lines).__getitem__, lines))
    return mark, "mixed" if len(text) < len(data) else "cp1252", text


def decode(data: bytes) -> str:
    return sniff(data)[2]


def rewrite(data: bytes, edit: Callable[[str], str]) -> bytes:
    """Edit the text of `data`, and give it back in the encoding that it came in."""
    mark, codec, text = sniff(data)
    text = edit(text)
    if codec.startswith("utf"):
        return mark + text.encode(codec)
    if codec == "damaged":
        raise not_utf8("It is damaged UTF-16")
    edited = mark + encode_by_line(data[len(mark) :], text, codec)
    if decode(edited) != text:
        raise not_utf8("The new text would be misread")
    return edited


def not_utf8(cause: str) -> PostitError:
    return PostitError("unreadable", f"The file is not UTF-8. {cause}. Save it as UTF-8 first.")


def encode_by_line(body: bytes, text: str, codec: str) -> bytes:
    """A line that stays keeps its bytes. A new one is encoded like those that it replaces."""
    old = body.split(b"\n")
    new = text.split("\n")
    text_of = decode_lines(old)
    before = Counter(map(text_of.__getitem__, old))
    after = Counter(new)
    touched = (line for line, its in text_of.items() if before[its] != after[its])
    were_utf8 = {line == text_of[line].encode() for line in touched if not line.isascii()}
    if len(were_utf8) > 1:
        raise not_utf8("These lines mix two encodings")
    spare: dict[str, list[bytes]] = {}
    for line in reversed(old):
        spare.setdefault(text_of[line], []).append(line)
    in_utf8 = codec == "mixed" and False not in were_utf8
    byte_of = {char: byte for byte, char in enumerate(windows_1252())}

    def encode(line: str) -> bytes:
        return line.encode() if in_utf8 else bytes(map(byte_of.__getitem__, line))

    try:
        return b"\n".join(spare[line].pop() if spare.get(line) else encode(line) for line in new)
    except KeyError as error:
        raise not_utf8(f"Windows-1252 has no {error}") from None


def replace_text(data: bytes, text: str) -> bytes:
    """All new text in the old style. No old byte stays, so UTF-8 is a safe last resort."""
    mark, codec, old = sniff(data)
    text = in_style_of(old, text)
    with suppress(PostitError):
        if text[:1] != "\ufeff":
            return rewrite(mark if codec == "mixed" else data, lambda _: text)
    return text.encode()


def line_end(text: str) -> str:
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def in_style_of(text: str, added: str) -> str:
    if line_end(text) == "\n":
        return added
    return added.replace("\r\n", "\n").replace("\n", "\r\n")


def split_lines(text: str) -> list[str]:
    """Lines without their ends. Only LF ends a line, and a final one adds none."""
    lines = text.replace("\r\n", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def count_lines(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def line_offset(text: str, line_no: int) -> int:
    """Where a line starts, or the end of the text if it has no such line."""
    parts = text.split("\n", min(line_no - 1, len(text)))
    return len(text) - len(parts[-1]) if len(parts) == line_no else len(text)


def front_matter_end(text: str) -> int:
    """Where the body starts. Front matter that is never closed is plain text."""
    if not re.match(r"---[ \t]*\r?\n", text):
        return 0
    closing = re.search(r"\n(?:---|\.\.\.)[ \t]*\r?(?:\n|\Z)", text)
    return closing.end() if closing else 0


def blocks(text: str) -> tuple[list[Heading], list[tuple[int, int]]]:
    """The headings of a note, and the spans of its fenced code."""
    found: list[Heading] = []
    code: list[tuple[int, int]] = []
    at = front_matter_end(text)
    line_no = 1
    counted_to = 0
    pattern = re.compile(BLOCK_LINE)
    while match := pattern.search(text, at):
        indent, hashes, bullet, marks, rest = match.groups("")
        start, at = match.span()
        if marks and (marks[0] == "~" or "`" not in rest):
            margin = len(indent + bullet) if bullet else list_margin(text, start, len(indent))
            if len(indent) <= margin + 3:
                at = fence_end(text, at, marks, margin)
                code.append((start, at))
        elif hashes and len(indent) <= 3 and (title := without_closing_hashes(rest.strip())):
            line_no = line_no + text.count("\n", counted_to, start)
            counted_to = start
            found.append(Heading(len(hashes), title, line_no, start, min(at + 1, len(text))))
    return found, code


def list_margin(text: str, start: int, indent: int) -> int:
    """How far the list item that holds a line is indented; 0 outside lists."""
    above = text[max(start - 500, 0) : start].split("\n") if indent else []
    for line in reversed(above):
        item = re.match(f" *{BULLET}", line)
        if item and item.end() <= indent:
            return item.end()
        if line[:1].strip():
            break
    return 0


def fence_end(text: str, at: int, marks: str, margin: int) -> int:
    """A fence ends with one at least as long, with its list item, or with the text."""
    for line in re.compile(r"\n( *)(\S.*)").finditer(text, at):
        indent = len(line[1])
        content = line[2].rstrip()
        if indent < margin:
            return line.start()
        if indent <= margin + 3 and content.startswith(marks) and not content.strip(marks[0]):
            return line.end()
    return len(text)


def without_closing_hashes(title: str) -> str:
    bare = title.rstrip("#")
    return bare.rstrip() if bare[-1:] in " \t" else title


def headings(text: str) -> list[Heading]:
    return blocks(text)[0]


def fold(text: str) -> str:
    """The form in which names, headings and tags are compared."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def matching_headings(text: str, typed: str, level: int | None) -> list[Heading]:
    """Without a level, typed hashes give one; failing that `##` is preferred to any other."""
    wanted = fold(typed.strip())
    every = headings(text)
    found = [heading for heading in every if fold(heading.title) == wanted]
    if not found and (parsed := headings(wanted)):
        found = [heading for heading in every if fold(heading.title) == parsed[0].title]
        level = level or parsed[0].level
    at_level = [heading for heading in found if heading.level == (level or 2)]
    return at_level if at_level or level else found


def section_end(text: str, heading: Heading) -> int:
    later = (h for h in headings(text) if h.start > heading.start and h.level <= heading.level)
    return next((other.start for other in later), len(text))


def missing_heading(text: str, typed: str) -> str:
    labels = [heading.label for heading in headings(text)]
    if len(labels) > 20:
        labels = list(dict.fromkeys(nearest(typed, labels) + labels))
    there = f"Headings: {name_a_few(labels, 20)}" if labels else "The note has no headings."
    return f"No heading {quoted(typed)}. {there}"


def only_heading(text: str, typed: str, level: int | None) -> Heading:
    found = matching_headings(text, typed, level)
    if not found:
        raise PostitError("no_match", missing_heading(text, typed))
    if len(found) > 1:
        places = name_a_few([f"{heading.label} (line {heading.line_no})" for heading in found])
        advice = "Give the heading with its hashes if they differ. Or use postit_edit."
        raise PostitError("ambiguous", f"The heading is repeated: {places}.", advice)
    return found[0]


def without_heading(content: str, heading: Heading) -> str:
    """Models often open a section's content with the section's own heading."""
    for first in headings(content)[:1]:
        same = first.level == heading.level and fold(first.title) == fold(heading.title)
        if same and not content[: first.start].strip():
            return content[first.body :]
    return content


def blank_tail(text: str, start: int, end: int) -> int:
    """Where the blank lines that close `text[start:end]` begin."""
    filled = len(text[start:end].rstrip(" \t\r\n"))
    return (text.find("\n", start + filled, end) + 1 or end) if filled else start


def splice_lines(text: str, start: int, end: int, content: str) -> str:
    """Put `content` in place of whole lines, adding only the line ends that are needed."""
    before = text[:start]
    after = text[end:]
    if before and not before.endswith("\n"):
        before += line_end(text)
    if after and content and not content.endswith("\n"):
        content += "\n"
    return before + in_style_of(text, content) + after


def append_text(text: str, content: str, heading: str | None = None) -> str:
    if heading is None:
        return splice_lines(text, len(text), len(text), content)
    found = only_heading(text, heading, None)
    end = blank_tail(text, found.body, section_end(text, found))
    return splice_lines(text, end, end, without_heading(content, found))


def replace_section(text: str, heading: str, level: int | None, content: str) -> str:
    found = only_heading(text, heading, level)
    content = without_heading(content, found)
    end = section_end(text, found)
    if end < len(text) and blank_tail(content, 0, len(content)) == len(content):
        end = blank_tail(text, found.body, end)  # the gap before the next heading stays
    if content and not content.endswith("\n") and text.endswith("\n"):
        content += "\n"  # a file's last line end stays too
    return splice_lines(text, found.body, end, content)


def occurrences(text: AnyStr, part: AnyStr, step: int) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + step)


def replace_literal(text: str, old: str, new: str, everywhere: bool) -> str:
    """Replace exact text, where LF and CRLF count as the same."""
    plain = text.replace("\r\n", "\n")
    old = old.replace("\r\n", "\n")
    check_occurrences(plain, old, everywhere)
    if old == new:
        raise PostitError("no_op", "`old` and `new` are the same.")
    if (least := plain.count(old) * len(new)) > MAX_WRITE:
        raise too_large("The new text alone", least, MAX_WRITE, "Split the note.")
    new = in_style_of(text, new)
    dropped = [at - earlier for earlier, at in enumerate(occurrences(text, "\r\n", 2))]
    kept = []
    done = 0
    for at in occurrences(plain, old, len(old)):
        kept.append(text[done : at + bisect_left(dropped, at)])
        done = at + len(old) + bisect_left(dropped, at + len(old))
    return new.join([*kept, text[done:]])


def check_occurrences(text: str, old: str, everywhere: bool) -> None:
    if not old:
        raise PostitError("invalid_argument", "`old` is empty.", "To add text, use postit_append.")
    places = list(itertools.islice(occurrences(text, old, 1), 21))
    if not places:
        raise PostitError("no_match", f"`old` is not in the note. {closest_lines(text, old)}")
    if len(places) > 1 and not everywhere:
        lines = ", ".join(str(text.count("\n", 0, at) + 1) for at in places[:20])
        times = len(places) if len(places) <= 20 else "more than 20"
        fix = "Add text around it to make it unique, or set all=true."
        raise PostitError("ambiguous", f"`old` occurs {times} times, at lines {lines}.", fix)


def closest_lines(text: str, old: str) -> str:
    wanted = [line for line in split_lines(old)[:50] if line.strip()] or [old]
    culprit = next((line for line in wanted if line not in text), wanted[0])
    first_seen = {line: no for no, line in reversed(list(enumerate(split_lines(text), 1)))}
    close = [f"{first_seen[line]}: {clip(line, 200)}" for line in nearest(culprit, first_seen)]
    if not close:
        return "No line is like it: read the note again."
    return "\n".join(["Copy it exactly, spaces included. The closest lines:", *close])


def prose(text: str) -> str:
    """A note without its front matter and its code: fenced, indented or inline."""
    edges = [front_matter_end(text), *itertools.chain(*blocks(text)[1]), len(text)]
    outside = "\n\n".join(text[start:end] for start, end in zip(edges[::2], edges[1::2]))
    kept = []
    in_list = False
    for paragraph in filter(None, re.split(r"\n(?:\r?\n)+", outside)):
        if not paragraph.startswith(("    ", "\t")):
            in_list = bool(re.search(f"(?m)^ *{BULLET}", paragraph))
        elif not in_list:
            continue  # indented code
        kept.append(without_inline_code(paragraph))
    return "\n".join(kept)


def without_inline_code(paragraph: str) -> str:
    parts = re.split(r"(`+)", paragraph)  # the odd ones are runs of backticks
    last = {parts[index]: index for index in range(1, len(parts), 2)}
    kept = [parts[0]]
    index = 1
    while index < len(parts):
        if last[parts[index]] > index:
            index = parts.index(parts[index], index + 1)
        kept.append(parts[index + 1])
        index += 2
    return "`".join(kept)


def find_tags(text: str) -> list[str]:
    inline = re.findall(r"#(?<!\S#)([^\s\0-,.:-@\[-^`{-~\u2000-\u206f、。，！？]+)", prose(text))
    tags = [*declared_tags(text), *(tag for tag in inline if re.search(r"[^\W\d_]", tag))]
    return list(dict.fromkeys(filter(None, map(tag_key, tags))))


def declared_tags(text: str) -> list[str]:
    """The `tags:` of front matter: a flow list, a block list, or words."""
    pattern = r"(?mi)^tags?[ \t]*:(.*(?:\n(?:[ \t\]#]|-[ \t]|\r?$).*)*)"
    match = re.search(pattern, text[: front_matter_end(text)])
    if not match:
        return []
    value = re.sub(r"(?m)(?<!\S)#(?: .*|$)|^#.*", "", match[1]).strip()
    separator = r"(?m)[,\[\]\n]|^[ \t]*- " if re.search(r"^[-\[]|,", value) else r"\s"
    items = (item.strip().strip("\"'") for item in re.split(separator, value))
    return [item for item in items if item not in ("null", "~", "-")]


def tag_key(tag: str) -> str:
    return fold(tag.strip().lstrip("#").rstrip("/"))


def find_links(text: str) -> list[str]:
    """The targets of `[[links]]`, without their `#heading` or `|label`."""
    inner = re.findall(r"\[\[([^\[\]\n]+)\]\]", prose(text)) if "[[" in text else []
    targets = (re.split(r"\\?\||#", link)[0].strip() for link in inner)
    return list(dict.fromkeys(filter(None, targets)))


def find_linked_files(text: str) -> list[str]:
    """The targets of ordinary Markdown links and pictures."""
    links = re.findall(r"\]\((?:<([^<>\n]+)>|((?:[^()\s]|\([^()\s]*\))+))", prose(text))
    return list(dict.fromkeys(map("".join, links)))


def preview(text: str, width: int) -> str:
    start = front_matter_end(text)
    lines = split_lines(text[start:].lstrip()[: width * 4])
    cleaned = (" ".join(re.sub(r"^#+ ", "", line).split()) for line in lines)
    return clip(" · ".join(filter(None, cleaned)), width)


def cut_around(line: str, column: int, width: int) -> str:
    start = max(0, min(column - width // 3, len(line) - width + 1))
    return line if len(line) <= width else clip(("…" if start else "") + line[start:], width)


# ======================================================================================
# Names: from what a caller typed to a checked address
#
# A `file` is a place below the root as it is spelled on disk, `work/Deploy.md`. Callers
# see its `path`, `work/Deploy`, which is a `dir` and a `name`.
# ======================================================================================

TOPIC_FILE = "TOPIC.md"
HASHED_NAME = r"[0-9a-f]{32}\.[a-z0-9]{3,4}"
ATTACHMENT = f"(?i:attachments)/({HASHED_NAME})"
WINDOWS_FORBIDS = r'(?i)[<>:"\\|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)'


def join(dir: str, entry: str) -> str:
    return f"{dir}/{entry}" if dir and entry else dir or entry


def dir_of(file: str) -> str:
    return file.rpartition("/")[0]


def base_of(file: str) -> str:
    return file.rpartition("/")[2]


def is_description(file: str) -> bool:
    return base_of(file).lower() == "topic.md"


def unaddressable(entry: str) -> str:
    """Why no file or folder of this name can be used, or "" if one can."""
    if not entry:
        return "is empty"
    if entry.startswith("."):
        return "starts with a dot"
    if not entry.isprintable() and re.search(r"[\0\r\n\ud800-\udfff]", entry):
        return "holds NUL, a line break or bytes that are not UTF-8"
    if WINDOWS and re.search(WINDOWS_FORBIDS, entry):
        return 'is not allowed on Windows (a device name, a final dot, or one of <>:"\\|?*)'
    return ""


def split_dir(dir: str | None, code: str = "invalid_path") -> list[str]:
    parts = [part for part in (dir or "").split("/") if part not in ("", ".")]
    for part in parts:
        if fault := unaddressable(part):
            raise PostitError(code, f"{quoted(part)} in {quoted(dir)} {fault}. Use work/ops style.")
    return parts


def split_name(name: str, dir: str | None) -> tuple[list[str], str]:
    """The folders and the bare name of a note."""
    folders = split_dir(dir)
    head, slash, bare = name.rpartition("/")
    if slash and folders:
        fix = "Give the whole path as the name and no dir, or a bare name with its dir."
        raise PostitError("invalid_name", f"The name {quoted(name)} holds a '/'. {fix}")
    if fault := unaddressable(bare and bare + ".md"):
        raise PostitError("invalid_name", f"The name {quoted(name)} {fault}.")
    return folders or split_dir(head, "invalid_name"), bare


def new_spelling(entry: str) -> str:
    return unicodedata.normalize("NFC", entry.lower())


def check_new(entry: str, code: str) -> None:
    """New names are held to more than those found on disk, which must stay readable."""
    bare = entry.removesuffix(".md")
    if not bare.strip() or re.search(r"[\\\x00-\x1f\x7f-\x9f]", entry):
        fault = "is blank, or holds a backslash or a control character"
        raise PostitError(code, f"The name {quoted(bare)} {fault}.")
    if (size := len(entry.encode())) > MAX_NAME:
        fault = f"takes {size} bytes on disk; the limit is {MAX_NAME}"
        raise PostitError(code, f"The name {quoted(bare, 20)} {fault}.")


def likeness_keys(name: str) -> tuple[str, str]:
    """Names that differ only in case, separators or word order share one of these."""
    whole_numbers = re.sub(r"(?<=\d)[\s_.,-]+(?=\d)", "/", fold(name))  # dates and versions
    words = re.split(r"[\s_.,-]+", whole_numbers)
    return "".join(words), " ".join(sorted(words)).strip()


def are_alike(one: str, other: str) -> bool:
    return any(map(str.__eq__, likeness_keys(one), likeness_keys(other)))


class Suffixes:
    """Which files are notes, and what they are called. Only `.md` is left off a name."""

    def __init__(self, suffixes: Iterable[str]) -> None:
        names = [suffix.strip().lstrip(".").lower() for suffix in suffixes]
        for name in names or [""]:
            if not (name.isascii() and name.isalnum()):
                raise invalid(f"{quoted(name)} is not a suffix. Give a list like md,markdown,txt.")
        self.others = tuple(f".{name}" for name in names if name != "md")
        self.all = (".md", *self.others)

    def path(self, file: str) -> str:
        """`a.txt.md` keeps its suffix where `a.txt` would be another note."""
        bare = file.removesuffix(".md")
        return file if bare.lower().endswith(self.others) else bare

    def name(self, file: str) -> str:
        return base_of(self.path(file))

    def spellings(self, name: str) -> list[str]:
        """The file names that a typed name may mean, best first."""
        if name.lower().endswith(self.others):
            return [name, f"{name}.md"]
        return [f"{name}.md", name] if name.lower().endswith(".md") else [f"{name}.md"]

    def new_entry(self, name: str) -> str:
        entry = new_spelling(name if name.lower().endswith(self.all) else f"{name}.md")
        return TOPIC_FILE if is_description(entry) else entry


class Selection:
    """The topics and notes that a store is confined to; None stands for all."""

    def __init__(self, paths: Iterable[str] | None) -> None:
        self.everything = paths is None
        self.files: set[str] = set()
        self.folders: tuple[str, ...] = ()
        self.typed = list(filter(str.strip, paths or ()))
        for typed in self.typed:
            path = fold("/".join(split_dir(typed)))
            if not path:
                raise invalid(f"{quoted(typed)} is the whole root. Name a topic or a note in it.")
            self.folders += (f"{path}/",)
            if not typed.endswith("/"):
                self.files |= {path, f"{path}.md"}

    @property
    def notice(self) -> str:
        places = name_a_few(self.typed, 10) or "nothing"
        return "" if self.everything else f" This server is confined to: {places}."

    def allows(self, file: str) -> bool:
        return self.everything or fold(file) in self.files or fold(file).startswith(self.folders)

    def reaches(self, dir: str) -> bool:
        """Whether a folder is allowed, or lies on the way to something that is."""
        if not dir or self.allows(f"{dir}/"):
            return True
        return any(folder.startswith(f"{fold(dir)}/") for folder in self.folders)


# ======================================================================================
# Store: safe files, the lock, history, and the one function that changes a note
# ======================================================================================

OWN_FOLDER = ".postit"
HISTORY_FORMAT = 1
HISTORY_FOLDER = f"{OWN_FOLDER}/history-v{HISTORY_FORMAT}"
END_OF_TIME = "~"  # sorts after every record's time
RECORD_FIELDS = ("time", "action", "path", "version", "size")
HISTORY_LOG = r"[a-z0-9-]{1,80}/[a-z0-9-]{1,80}\.jsonl"

# No newline translation, no final symlink, and no waiting on a FIFO.
OPEN_FLAGS = sum(getattr(os, flag, 0) for flag in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))
UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)


def version_of(data: bytes) -> str:
    return digest(data)[:12]


def digest(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


def look_at(path: str | Path) -> os.stat_result | None:
    """What is at a path, links not followed; None if nothing is or could be."""
    try:
        return os.lstat(path)
    except ValueError:  # how Windows says that a path is too long
        return None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL):
            return None
        raise


def is_file(info: os.stat_result | None) -> bool:
    return info is not None and stat.S_ISREG(info.st_mode)


def is_folder(info: os.stat_result | None) -> bool:
    junction = getattr(info, "st_reparse_tag", 0) & 0x20000000  # a link, on Windows
    return info is not None and stat.S_ISDIR(info.st_mode) and not junction


signature = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")


def entries_of(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if is_folder(look_at(folder)) else []


def with_retries(action: Callable[[], T], tries: int = 10) -> T:
    """Windows refuses a file while a reader, a scanner or a sync tool has it open."""
    for attempt in range(tries - 1):
        with suppress(PermissionError):
            return action()
        time.sleep(0.002 * 2**attempt)
    return action()


def quietly(action: Callable[..., object], *arguments: Any) -> None:
    """For clean-ups, and for niceties that FAT and network shares lack."""
    with suppress(OSError):
        action(*arguments)


@contextmanager
def opened(path: str | Path, flags: int) -> Iterator[int]:
    descriptor = with_retries(lambda: os.open(path, flags | OPEN_FLAGS, 0o600), 7 if WINDOWS else 1)
    try:
        yield descriptor
    finally:
        quietly(os.close, descriptor)


@contextmanager
def scanned(folder: Path) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Through a descriptor where possible, so that each `stat` need not walk the path."""
    with ExitStack() as stack:
        source: Any = folder
        if sys.platform != "win32":
            source = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(quietly, os.close, source)
        yield stack.enter_context(os.scandir(source))


def read_file(path: str | Path, limit: int) -> tuple[bytes, os.stat_result]:
    with opened(path, os.O_RDONLY) as descriptor:
        info = os.fstat(descriptor)
        if not is_file(info):
            raise OSError(errno.EINVAL, "Not a regular file", str(path))
        chunks: list[bytes] = []
        size = 0
        while max(size, info.st_size) <= limit:
            if not (chunk := os.read(descriptor, max(info.st_size - size, 4096))):
                return b"".join(chunks), info
            chunks.append(chunk)
            size += len(chunk)
    raise too_large(quoted(Path(path).name), max(size, info.st_size), limit, "Split the file.")


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def sync_file(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise


def sync_folder(folder: Path) -> None:
    """Make a rename durable. Windows and some shares cannot, and the rename has happened."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        quietly(os.fsync, descriptor)
        os.close(descriptor)


def make_folders(base: Path, dir: str, undo: ExitStack | None = None) -> Path:
    """Make private folders below `base`, never passing through a link."""
    for part in filter(None, dir.split("/")):
        base /= part
        if is_folder(look_at(base)):
            continue
        with suppress(FileExistsError):
            base.mkdir(0o700)
            if undo:
                undo.callback(quietly, base.rmdir)
            sync_folder(base.parent)
        if not is_folder(look_at(base)):
            raise PostitError("forbidden", f"{quoted(part)} is a file or a link, not a folder.")
    return base


def temp_in(folder: Path) -> Path:
    return folder / f".postit-{os.urandom(8).hex()}.tmp"


def stage(folder: Path, data: bytes, like: os.stat_result | None, mtime_ns: int) -> Path:
    """A durable temp file, with the mode and owner of the file that it will replace."""
    temp = temp_in(folder)
    with ExitStack() as undo, opened(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
        undo.callback(quietly, temp.unlink)
        write_all(descriptor, data)
        if like and sys.platform != "win32":
            quietly(os.chown, temp, like.st_uid, like.st_gid)
            quietly(os.chmod, temp, stat.S_IMODE(like.st_mode))
        quietly(partial(os.utime, temp, ns=(mtime_ns, mtime_ns)))
        sync_file(descriptor)
        undo.pop_all()
    return temp


def publish(temp: Path, target: Path) -> None:
    """Put a staged file in place, whole or not at all."""
    try:
        with_retries(lambda: os.replace(temp, target))
    except OSError as error:
        if error.errno != errno.EXDEV or temp.parent == target.parent:
            raise
        # The target's folder is a mount of its own, so the temp file has to be there.
        for leftover in target.parent.glob(".postit-*.tmp"):
            quietly(leftover.unlink)
        data, info = read_file(temp, sys.maxsize)
        publish(stage(target.parent, data, info, info.st_mtime_ns), target)
    finally:
        quietly(temp.unlink)
    sync_folder(target.parent)


def try_lock(descriptor: int) -> bool:
    """The system frees this lock when its holder dies, so none is ever stale."""
    if sys.platform == "win32":
        import msvcrt

        with suppress(OSError):  # its errno for "held" differs between versions
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            return True
    else:
        import fcntl

        with suppress(BlockingIOError, PermissionError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def unlock(descriptor: int) -> None:
    """Closing is not enough: Windows frees it late, and a forked child would share it."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_UN)


class WriteLock:
    """One writer at a time in a root, among threads and processes. Readers take no lock."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.file = root / OWN_FOLDER / "lock"
        self.temp_folder = root / OWN_FOLDER / "tmp"
        self.threads = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        deadline = time.monotonic() + LOCK_SECONDS
        if not self.threads.acquire(timeout=LOCK_SECONDS):
            raise self._busy()
        with ExitStack() as release:
            release.callback(self.threads.release)
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            make_folders(self.root, f"{OWN_FOLDER}/tmp")
            descriptor = release.enter_context(opened(self.file, os.O_RDWR | os.O_CREAT))
            while not try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise self._busy()
                time.sleep(0.0005 + os.urandom(1)[0] / 64_000)  # random, so none starves
            release.callback(quietly, unlock, descriptor)
            self._tidy()
            yield

    def _tidy(self) -> None:
        # Only the holder has temp files, so any found now were left by a crash.
        for leftover in os.listdir(self.temp_folder):
            quietly(os.unlink, self.temp_folder / leftover)
        ignore = self.file.with_name(".gitignore")
        if not look_at(ignore):
            publish(stage(self.temp_folder, b"*\n", None, time.time_ns()), ignore)

    def _busy(self) -> PostitError:
        cause = f"Another writer has held the lock for {LOCK_SECONDS:g} s"
        return PostitError("busy", f"{cause}. Nothing was changed; try again.")


class Note(NamedTuple):
    file: str
    data: bytes
    info: os.stat_result

    @property
    def text(self) -> str:
        return decode(self.data)

    @property
    def version(self) -> str:
        return version_of(self.data)


class Change(NamedTuple):
    """What a write will do: `old` gives way to `data` at `file`. No data is a delete."""

    action: str
    file: str
    old: Note | None
    data: bytes | None
    attachment: tuple[str, bytes] | None = None


class Record(NamedTuple):
    """One line of history, less its bytes, which `log` and `end` lead back to."""

    time: str
    action: str
    file: str
    version: str | None
    size: int
    origin: str | None  # of a rename
    destination: str | None  # of the marker that a rename leaves under the old name
    extends: str | None
    seen: tuple[tuple[str, str], ...]  # by a rename: each machine's last time under `origin`
    log: Path
    end: int

    @property
    def machine(self) -> str:
        return self.log.parent.name

    @property
    def identity(self) -> tuple[str, ...]:
        """The same in every copy of a log, and it sorts by time."""
        return self.time, self.action, self.file, self.version or ""


def record_fields(now: int, action: str, file: str, data: bytes | None) -> Json:
    version, size = (None, 0) if data is None else (version_of(data), len(data))
    return dict(zip(RECORD_FIELDS, (iso_time(now), action, file, version, size)))


def record_line(fields: Json, data: bytes | None) -> bytes:
    import base64

    if data is not None:
        try:
            fields = {**fields, "text": data.decode()}
        except UnicodeDecodeError:
            fields = {**fields, "base64": base64.b64encode(data).decode()}
    return compact(fields, ascii_only=False).encode(errors="backslashreplace") + b"\n"


def parse_record(line: bytes, log: Path, end: int) -> tuple[Record, Json] | None:
    """None for a damaged line."""
    with suppress(ValueError, TypeError, KeyError, OverflowError):
        fields = parse_json(line.decode())
        stamp, action, path, version, size = (fields[key] for key in RECORD_FIELDS)
        links = [fields.get(key) for key in ("from", "to", "extends")]
        seen = tuple(dict(fields.get("seen", {})).items())
        optional = [text for text in (version, *links) if text is not None]
        "".join([stamp, action, path, *optional, *itertools.chain(*seen)]).encode()  # all text?
        if isinstance(size, int) and stamp.endswith("Z") and epoch_seconds(stamp) >= 0:
            record = Record._make((stamp, action, path, version, size, *links, seen, log, end))
            return record, fields
    return None


def read_log(log: Path, end: int | None = None) -> Iterator[tuple[Record, Json] | None]:
    """A log from its newest line back, so that a call's cost does not grow with it."""
    start = end = log.stat().st_size if end is None else end
    partial_line = b""
    block = 4096
    least = end
    while start:
        size = min(block, start)
        start = start - size
        block = max(MIB // 16, len(partial_line))
        with opened(log, os.O_RDONLY) as descriptor:  # never held, as callers stop midway
            if os.fstat(descriptor).st_size < least:
                raise PostitError("conflict", "The history has just been pruned. Try again.")
            os.lseek(descriptor, start, os.SEEK_SET)
            lines = (os.read(descriptor, size) + partial_line).split(b"\n")
        partial_line = lines.pop(0) if start else b""
        for line in reversed(lines):
            if line.strip():
                yield parse_record(line, log, end)
            end -= len(line) + 1


def records_in(log: Path) -> Iterator[Record]:
    return (parsed[0] for parsed in read_log(log) if parsed)


def rebuild(record: Record) -> bytes | None:
    """The bytes that a record stands for; None if they are damaged."""
    import base64

    chain = []
    wanted = record.version
    for older, fields in filter(None, read_log(record.log, record.end)):
        if older.version == wanted:
            chain.append(fields)
            if not (wanted := older.extends):
                break
    data = bytearray()
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        for fields in reversed(chain):
            at = fields.get("at", 0)
            text = fields.get("text")
            data[at:at] = base64.b64decode(fields["base64"]) if text is None else text.encode()
    return bytes(data) if version_of(bytes(data)) == record.version else None


def insertion(old: bytes, new: bytes) -> tuple[int, bytes] | None:
    """Where and what to insert in `old` to get `new`, if that is enough."""
    low = len(old) if new.startswith(old) else 0
    high = len(old)
    while low < high:  # a binary search for the end of what they share
        middle = (low + high + 1) // 2
        low, high = (middle, high) if new.startswith(old[:middle]) else (low, middle - 1)
    added = len(new) - len(old)
    return (low, new[low : low + added]) if added >= 0 and new.endswith(old[low:]) else None


class History:
    """Append-only logs: a folder for each machine, and in it a file for each note name.

    A log never depends on another, so logs can be synced, copied and read one by one.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / HISTORY_FOLDER

    @cached_property
    def machine(self) -> str:
        """Stored nowhere, as a sync tool would copy it. A new value only costs space."""
        if sys.platform == "win32":
            host = os.environ.get("COMPUTERNAME")
        else:
            host = os.uname().nodename
        traits: list[object] = [host, self.root.resolve(), self.root.stat().st_ino]
        with suppress(OSError):
            traits.append(Path("/etc/machine-id").read_bytes())
        return version_of(ascii(list(map(str, traits))).encode())

    @staticmethod
    def log_name(file: str) -> str:
        words = re.findall(r"[a-z0-9]+", fold(file).rpartition(".")[0][-48:])
        return "-".join([*words, digest(fold(file).encode())[:16]]) + ".jsonl"

    def check_format(self) -> None:
        for entry in entries_of(self.root / OWN_FOLDER):
            match = re.fullmatch(r"history-v([0-9]+)", entry)
            if match and int(match[1]) > HISTORY_FORMAT:
                raise PostitError(
                    "unreadable",
                    f"The history in {OWN_FOLDER}/{entry} has a newer format than this postit "
                    "knows. Notes can be read; upgrade postit to change them or see history.",
                )

    def logs(self, file: str | None = None) -> list[Path]:
        """The logs of one name, or of all."""
        self.check_format()
        inside = is_folder(look_at(self.root / OWN_FOLDER))
        machines = [self.folder / entry for entry in entries_of(self.folder) if inside]
        logs = [
            machine / entry
            for machine in machines
            if is_folder(look_at(machine))
            for entry in ([self.log_name(file)] if file else entries_of(machine))
        ]
        return [log for log in logs if log.suffix == ".jsonl" and is_file(look_at(log))]

    def add(self, change: Change, now: int, undo: ExitStack) -> int:
        """Record a change before it is made, and any hand edit that it would bury."""
        action, file, old, data, _ = change
        heads = [head for name in {file, old.file if old else file} for head in self.heads(name)]
        # Later than every known record, so that order survives clocks that disagree.
        now = max([now, *(round(epoch_seconds(head.time) * 1e6) + 2 for head in heads)])
        own_log = self.folder / self.machine / self.log_name(file)
        own_last = next((head.version for head in heads if head.log == own_log), None)
        # Verifying would make each append read all those before it.
        if old and not self._holds(heads, old, verify=action != "append"):
            external = record_fields(now - 1, "external", old.file, old.data)
            external["mtime"] = old.info.st_mtime
            self.append(old.file, record_line(external, old.data), undo)
            own_last = old.version
        fields = record_fields(now, action, file, data)
        if old and old.file != file:
            seen = {head.machine: head.time for head in self.heads(old.file)}
            fields.update({"from": old.file, "seen": seen})
        may_extend = old and action == "append" and own_last == old.version
        if old and data and may_extend and (inserted := insertion(old.data, data)):
            fields["extends"] = own_last
            (fields["at"], data) = inserted
        self.append(file, record_line(fields, data), undo)
        return now

    def mark_moved(self, old: str, new: str, now: int) -> None:
        """Added after the rename, so that a crash cannot hide a note's own history."""
        line = record_line({**record_fields(now, "moved", old, None), "to": new}, None)
        with suppress(OSError), ExitStack() as undo:
            self.append(old, line, undo)
            undo.pop_all()

    def append(self, file: str, lines: bytes, undo: ExitStack) -> None:
        folder = make_folders(self.root, f"{HISTORY_FOLDER}/{self.machine}", undo)
        log = folder / self.log_name(file)
        if is_new := look_at(log) is None:
            undo.callback(quietly, log.unlink)
        with opened(log, os.O_RDWR | os.O_CREAT) as descriptor:
            size = os.fstat(descriptor).st_size
            undo.callback(quietly, partial(os.truncate, log, size))
            os.lseek(descriptor, max(size - 1, 0), os.SEEK_SET)
            if size and os.read(descriptor, 1) != b"\n":
                lines = b"\n" + lines  # a torn line must not swallow this one
            write_all(descriptor, lines)
            sync_file(descriptor)
        if is_new:
            sync_folder(folder)

    def heads(self, file: str) -> list[Record]:
        """Each machine's last record of a name."""
        return [head for log in self.logs(file) for head in itertools.islice(records_in(log), 1)]

    @staticmethod
    def _holds(heads: list[Record], note: Note, verify: bool) -> bool:
        ours = [head for head in heads if head.file == note.file]
        newest = max(ours, key=lambda head: head.time, default=None)
        if newest is None or newest.version != note.version:
            return False
        return not verify or rebuild(newest) is not None


class Listing(NamedTuple):
    notes: dict[str, os.stat_result]
    descriptions: dict[str, os.stat_result]
    dirs: list[str]  # below the one that was listed
    others: list[str]  # regular files that are not notes
    skipped: dict[str, str]  # a place, and why it cannot be used

    @classmethod
    def empty(cls) -> Listing:
        return cls({}, {}, [], [], {})

    @property
    def texts(self) -> dict[str, os.stat_result]:
        return {**self.notes, **self.descriptions}


class Folder:
    """The reading half of a store. Every file is reached through `locate` or `scan`, and
    those two keep callers inside the root and inside the selection."""

    def __init__(self, root: Path, suffixes: Suffixes, selection: Selection) -> None:
        self.root = root
        self.prefix = os.path.join(root, "")  # for hot paths, where joining Paths is slow
        self.suffixes = suffixes
        self.selection = selection
        self.path = suffixes.path
        self.name = suffixes.name

    def naming(self, file: str) -> Json:
        return {"path": self.path(file), "name": self.name(file)}

    def locate_dir(
        self, parts: Sequence[str], spell: Callable[[str], str] = new_spelling
    ) -> tuple[str, bool]:
        """A folder's spelling on disk, or the one it would get, and whether it exists."""
        if not self.selection.reaches("/".join(parts)):
            raise self._outside("/".join(parts))
        dir = ""
        for index, part in enumerate(parts):
            entry = self._entry(dir, [part], is_folder)
            if entry is None:
                return join(dir, "/".join(map(spell, parts[index:]))), False
            dir = join(dir, entry)
        return dir, True

    def locate(self, name: str, dir: str | None = None) -> str:
        """The file that a name means, or would mean if it were created."""
        folders, bare = split_name(name, dir)
        dir, exists = self.locate_dir(folders)
        new = self.suffixes.new_entry(bare)
        spellings = self.suffixes.spellings(bare) + ([new] if new == TOPIC_FILE else [])
        allowed = [entry for entry in spellings if self.selection.allows(join(dir, entry))]
        file = join(dir, (exists and self._entry(dir, allowed, is_file)) or new)
        if not self.selection.allows(file):
            raise self._outside(self.path(file))
        return file

    def _entry(
        self, dir: str, spellings: list[str], fits: Callable[[os.stat_result | None], bool]
    ) -> str | None:
        """An exact spelling costs no listing; any other is compared by `fold`."""
        folder = self.prefix + (dir and f"{dir}/")
        for entry in spellings:
            if fits(look_at(folder + entry)) and is_spelled(folder + entry):
                return entry
        try:
            present = os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return None
        for entry in spellings:
            key = fold(entry)
            alike = [other for other in present if fold(other) == key]
            alike = sorted(other for other in alike if fits(look_at(folder + other)))
            if len(alike) == 1:
                return alike[0]
            if new_spelling(entry) in alike:
                return new_spelling(entry)
            if alike:
                names = name_a_few([quoted(self.name(other)) for other in alike])
                raise PostitError("ambiguous", f"That could be {names}. Spell one exactly.")
        return None

    def _outside(self, path: str) -> PostitError:
        return PostitError("forbidden", f"{quoted(path)} is out of reach.{self.selection.notice}")

    def has(self, file: str) -> bool:
        """Whether a file exists in just this spelling, with no link on the way to it."""
        dir = dir_of(file)
        if self.locate_dir(split_dir(dir)) != (dir, True):
            return False
        return is_file(look_at(self.prefix + file)) and is_spelled(self.prefix + file)

    def load(self, file: str) -> Note | None:
        """A located file. One that cannot be read is never taken for missing or empty."""
        try:
            return Note(file, *read_file(self.prefix + file, MAX_READ)) if self.has(file) else None
        except FileNotFoundError:
            return None
        except OSError as error:
            cause = f"{quoted(self.path(file))} cannot be read: {error.strerror or error}."
            raise PostitError("unreadable", f"{cause} Check the file.") from error

    def read(self, name: str, dir: str | None = None) -> Note:
        return self.require(self.locate(name, dir))

    def require(self, file: str) -> Note:
        note = self.load(file)
        if note is None:
            raise self.not_found(file)
        return note

    def not_found(self, file: str) -> PostitError:
        if len(base_of(file).encode()) > MAX_NAME:
            check_new(base_of(file), "invalid_name")
        path = self.path(file)
        beside = self.glance(dir_of(file))
        files = {**beside.notes, **(self.glance("").notes if dir_of(file) else {})}
        close = did_you_mean(list(map(self.path, nearest(self.name(file), files, self.name))))
        advice = "" if close else "Look for it with postit_recall. postit_create makes a new one."
        if path in beside.dirs:
            advice = "It is a topic: postit_ls lists it."
        return PostitError("not_found", f"No note {quoted(path)}.{close}", advice)

    def dir_missing(self, dir: str, advice: str) -> PostitError:
        near = self.glance("")
        close = did_you_mean(nearest(dir, near.dirs))
        if fold(dir) in (fold(self.path(file)) for file in near.notes):
            close = " It is the name of a note."
        return PostitError("dir_missing", f"The topic {quoted(dir)} does not exist.{close}", advice)

    def glance(self, dir: str) -> Listing:
        """A bounded look for suggestions, so that a miss stays cheap in a large store."""
        dir, exists = self.locate_dir(split_dir(dir))
        return self.scan(dir, most=1_000) if exists else Listing.empty()

    def scan(self, dir: str, *, recursive: bool = True, most: int | None = None) -> Listing:
        """Everything in a located folder, at the cost of one `stat` each."""
        listing = Listing.empty()
        pending = [dir]
        for current in pending:
            known = len(listing.dirs)
            try:
                with scanned(self.root / current) as entries:
                    self._sort_out(current, itertools.islice(entries, most), listing)
            except FileNotFoundError:
                continue
            except OSError as error:
                if current == dir and most is None:
                    raise
                listing.skipped[current] = str(error.strerror)
            if not recursive or (most and len(listing.notes) + len(listing.dirs) >= most):
                break
            pending += listing.dirs[known:]
        return listing

    def _sort_out(self, dir: str, entries: Iterable[os.DirEntry[str]], listing: Listing) -> None:
        prefix = dir and f"{dir}/"
        notes = listing.notes
        suffixes = self.suffixes.all
        whole = self.selection.allows(prefix)
        for entry in entries:
            name = entry.name
            place = prefix + name
            if name[0] == "." or not (whole or self._selected(place, entry)):
                continue
            try:
                info = entry.stat(follow_symlinks=False)
            except OSError as error:
                if error.errno != errno.ENOENT:
                    listing.skipped[place] = str(error.strerror)
                continue
            if (WINDOWS or not name.isprintable()) and (fault := unaddressable(name)):
                listing.skipped[place] = f"its name {fault}"
            elif stat.S_ISREG(info.st_mode):
                if not name.lower().endswith(suffixes):
                    listing.others.append(place)
                elif len(name) == len(TOPIC_FILE) and is_description(name):
                    listing.descriptions[place] = info
                else:
                    notes[place] = info
            elif is_folder(info):
                listing.dirs.append(place)
            else:
                listing.skipped[place] = "it is a link or a special file"

    def _selected(self, place: str, entry: os.DirEntry[str]) -> bool:
        is_dir = entry.is_dir(follow_symlinks=False)
        return self.selection.reaches(place) if is_dir else self.selection.allows(place)


def is_spelled(path: str) -> bool:
    """Whether a path that opens ends in just this spelling; some disks ignore case."""
    folder, entry = os.path.split(path)
    if WINDOWS:  # this also refuses short names, by which GIT~1 would mean .git
        return os.path.basename(os.path.realpath(path)) == entry
    is_composed = unicodedata.is_normalized("NFC", entry)
    variant = unicodedata.normalize("NFD" if is_composed else "NFC", entry.swapcase())
    return variant == entry or not look_at(f"{folder}/{variant}") or entry in os.listdir(folder)


class Lineage:
    """A note's records through all its renames, newest first, inside a folder's selection.

    Logs are read only as far back as the caller looks.
    """

    def __init__(self, folder: Folder, history: History, file: str) -> None:
        self.folder = folder
        self.history = history
        self.file = file
        self.damaged = 0  # lines met so far
        self._streams: dict[str, Iterator[Record]] = {}

    def __bool__(self) -> bool:
        return any(self)

    def __iter__(self) -> Iterator[Record]:
        def advance(stream: Iterator[Record]) -> None:
            upcoming.pop(stream, None)
            upcoming.update((stream, record) for record in itertools.islice(stream, 1))

        upcoming: dict[Iterator[Record], Record] = {}  # the next record under each name
        given: set[tuple[str, ...]] = set()
        advance(self._own(self.file, None))
        while upcoming:
            stream, record = max(upcoming.items(), key=lambda item: item[1].identity)
            if record.identity not in given:
                given.add(record.identity)
                if self.folder.selection.allows(record.file):
                    yield record
                if record.origin:
                    advance(self._own(record.origin, record))
            advance(stream)

    def filed(self, file: str) -> Iterator[Record]:
        """All that is filed under a name, whichever note it belongs to. Each log is read once."""
        if file not in self._streams:
            logs = [self._sound(log, file) for log in self.history.logs(file)]
            self._streams[file] = heapq.merge(*logs, key=attrgetter("identity"), reverse=True)
        self._streams[file], copy = itertools.tee(self._streams[file])
        return copy

    def _sound(self, log: Path, file: str) -> Iterator[Record]:
        for parsed in read_log(log):
            if parsed and fold(parsed[0].file) == fold(file):
                yield parsed[0]
            else:
                self.damaged += 1

    def _own(self, file: str, rename: Record | None) -> Iterator[Record]:
        """What this note left under a name, up to the `rename` by which it gave the name up.

        A rename takes only the records that it saw, not those that were synced later.
        """
        earlier = (r for r in self.filed(file) if not rename or r.time < rename.time)
        taken: dict[str, str] = {}  # by other notes' renames: up to what time, for each machine
        for record in self._without_twins(earlier, file):
            if record.destination:
                for machine, last in self._seen_by(record.destination, record.time):
                    taken[machine] = max(last, taken.get(machine, ""))
                continue
            last = dict(rename.seen).get(record.machine, "") if rename else END_OF_TIME
            if taken.get(record.machine, "") < record.time <= last:
                yield record

    def _seen_by(self, destination: str, moment: str) -> list[tuple[str, str]]:
        later = itertools.takewhile(lambda record: record.time >= moment, self.filed(destination))
        return [pair for record in later if record.time == moment for pair in record.seen]

    def _without_twins(self, records: Iterable[Record], file: str) -> Iterator[Record]:
        """`A.md` shares a log with `a.md`. It is another note if it still exists, or if it
        was removed and `a.md` did not take its name after that."""
        is_twin = {file: False}
        took_name = False
        for record in records:
            if record.file not in is_twin:
                exists = self.folder.selection.allows(record.file) and self.folder.has(record.file)
                is_twin[record.file] = exists or not (record.version or took_name)
            if not is_twin[record.file]:
                took_name |= record.file == file and record.action in ("create", "rename")
                yield record


class Store(Folder):
    """A folder that can be changed. Every change to a note goes through `commit`."""

    def __init__(self, root: Path, suffixes: Suffixes, selection: Selection, read_only: bool):
        super().__init__(root, suffixes, selection)
        self.read_only = read_only
        self.lock = WriteLock(root)
        self.history = History(root)
        self._last_time = 0

    @contextmanager
    def writing(self) -> Iterator[ExitStack]:
        """Hold the lock. If the block fails, what it put on the stack undoes its steps."""
        if self.read_only:
            raise PostitError("forbidden", "The notes are opened read-only.")
        self.history.check_format()
        with self.lock.held(), ExitStack() as undo:
            yield undo
            undo.pop_all()

    def commit(self, plan: Callable[[], Change]) -> tuple[Change, Note | None]:
        """Plan a change under the lock, record it, make it, and return the note as it is."""
        if not self.lock.file.exists():
            plan()  # so that a refusal does not even leave a lock file in a new root
        with self.writing() as undo:
            change = plan()
            if change.old and change.data == change.old.data and change.action == "create":
                return change, change.old
            # Finer than a file system's clock, which would tie notes written in a burst.
            now = self._last_time = max(time.time_ns() // 1000, self._last_time + 2)
            if change.attachment and not self.has_attachment(change.attachment[0]):
                self.put_new(*change.attachment, now * 1000, undo)
            make_folders(self.root, dir_of(change.file), undo)
            return change, self._apply(change, now, undo)

    def _apply(self, change: Change, now: int, undo: ExitStack) -> Note | None:
        old = change.old
        target = self.root / change.file
        recorded = self.history.add(change, now, undo)
        if change.data is None:
            self._expect(change.file, old)
            with_retries(target.unlink)
            sync_folder(target.parent)
            return None
        if old and old.file != change.file:
            self._expect(change.file, None)
            with_retries(partial(os.replace, self.root / old.file, target))
            sync_folder(target.parent)
            sync_folder(self.root / dir_of(old.file))
            self.history.mark_moved(old.file, change.file, recorded)
            return old._replace(file=change.file)
        temp = stage(self.lock.temp_folder, change.data, old.info if old else None, now * 1000)
        undo.callback(quietly, temp.unlink)
        info = temp.stat()
        self._expect(change.file, old)
        publish(temp, target)
        return Note(change.file, change.data, info)

    def _expect(self, file: str, old: Note | None) -> None:
        """Editors take no lock, so look once more at the last moment."""
        info = look_at(self.root / file)
        path = quoted(self.path(file))
        if info and not is_file(info):
            raise PostitError("forbidden", f"A link or a folder has the place of {path}.")
        now = info and signature(info)[:2]
        before = old and signature(old.info)[:2]
        if now != before:
            raise PostitError("conflict", f"Another program just changed {path}. Try again.")

    def put_new(self, file: str, data: bytes, mtime_ns: int, undo: ExitStack) -> None:
        """Add a file that replaces nothing, and so needs no history."""
        make_folders(self.root, dir_of(file), undo)
        self._expect(file, None)
        publish(stage(self.lock.temp_folder, data, None, mtime_ns), self.root / file)
        undo.callback(quietly, os.unlink, self.root / file)

    def attachment(self, entry: str) -> str:
        """An attachment's file. A vault may have the folder already, as `Attachments`."""
        return join(self._entry("", ["attachments"], is_folder) or "attachments", entry)

    def has_attachment(self, file: str) -> bool:
        """Attachments lie outside every selection: only a note's link reveals the name."""
        inside = re.fullmatch(ATTACHMENT, file) and is_folder(look_at(self.root / dir_of(file)))
        return bool(inside) and is_file(look_at(self.root / file))

    def check_place(self, file: str, parents: bool, advice: str) -> None:
        """Refuse a new file whose name is unfit, or whose folder is missing."""
        check_new(base_of(file), "invalid_name")
        parts = split_dir(dir_of(file))
        for depth in range(len(parts), 0, -1):
            if self.locate_dir(parts[:depth])[1]:
                return
            check_new(parts[depth - 1], "invalid_path")
            if not parents:
                raise self.dir_missing("/".join(parts), advice)

    def lineage(self, file: str) -> Lineage:
        return Lineage(self, self.history, file)

    def locate_in_history(self, name: str, dir: str | None) -> str:
        """As `locate`, but deleted notes count too, and an exact spelling still comes first."""
        file = self.locate(name, dir)
        for entry in self.suffixes.spellings(base_of(name)):
            if base_of(file) == entry and self.has(file):
                break
            filed = partial(self.lineage(file).filed, join(dir_of(file), entry))
            if not (newest := next(filed(), None)):
                continue
            best = file if self.has(file) else newest.file
            exact = next((record for record in filed() if base_of(record.file) == entry), None)
            if exact and exact not in self.lineage(best):
                best = exact.file
            if not self.has(best) and self.lineage(best):
                home = self.locate_dir(split_dir(dir_of(best)), spell=str)[0]
                return join(home, base_of(best))
        return file

    def past(self, name: str, dir: str | None) -> Lineage:
        """The history of a note that exists or once did."""
        past = self.lineage(self.locate_in_history(name, dir))
        if past or self.has(past.file):
            return past
        raise self.damaged(past.file) if past.damaged else self.not_found(past.file)

    def not_found(self, file: str) -> PostitError:
        """History knows better than a guess from the spelling."""
        last = None
        path = quoted(self.path(file))
        with suppress(PostitError, OSError):
            last = max(self.history.heads(file), key=lambda head: head.time, default=None)
        if last and last.action == "delete":
            return PostitError("not_found", f"{path} was deleted.", "postit_restore revives it.")
        if last and last.destination and self.selection.allows(last.destination):
            now = quoted(self.path(last.destination))
            return PostitError("not_found", f"{path} was renamed to {now}.")
        miss = super().not_found(file)
        if last and last.version:
            cause = f"{miss.message} It was moved or removed by hand."
            return PostitError("not_found", cause, "If it is gone, postit_restore revives it.")
        return miss

    def latest(self, dir: str, count: int) -> tuple[list[Record], int]:
        """The newest records of all notes in a topic, and the damage met."""

        def wanted(record: Record) -> bool:
            inside = fold(record.file).startswith(dir and f"{fold(dir)}/")
            return inside and not record.destination and self.selection.allows(record.file)

        found: dict[tuple[str, ...], Record] = {}
        damaged = 0
        cutoff = ""
        for log in self.history.logs():
            for parsed in read_log(log):
                if parsed is None:
                    damaged += 1
                elif parsed[0].time < cutoff:
                    break
                elif wanted(parsed[0]):
                    found[parsed[0].identity] = parsed[0]
                if len(found) > 2 * count + 1:
                    found = {key: found[key] for key in heapq.nlargest(count + 1, found)}
                    cutoff = min(record.time for record in found.values())
        newest = heapq.nlargest(count, found.values(), key=lambda record: record.time)
        return newest, damaged if self.selection.everything else 0

    def recorded(self, past: Lineage, version: str) -> tuple[Record, bytes]:
        cause = f"{quoted(self.path(past.file))} has no version {quoted(version)}."
        failure = PostitError("not_found", cause, "postit_history lists its versions.")
        for record in past:
            if record.version == version.strip().lower():
                if (data := rebuild(record)) is not None:
                    return record, data
                failure = self.damaged(past.file)
        raise failure

    def damaged(self, file: str) -> PostitError:
        cause = f"The history of {quoted(self.path(file) or '/')} is damaged."
        return PostitError("unreadable", f"{cause} Notes are not affected; run `postit doctor`.")


# ======================================================================================
# Search: the cache, regex search, ranking, links and the brief
# ======================================================================================

UNSPACED = (  # scripts that are matched by characters and pairs, not by words
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    r"\U00020000-\U0003ffff]"
)
ACCENTS = r"[\xad\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u200c\u200d\ufe00-\ufe0f]"
PLAIN_LETTERS = dict(zip("øłđðıþæœ", ["o", "l", "d", "d", "i", "th", "ae", "oe"]))
INNER_DOT = b"\x01"  # stands for the dots of 1.2.3, which keep it one word
WORD_BYTES = bytes(
    byte if bytes([byte]).isalnum() or byte in b"\n\x01" or byte > 127 else 32
    for byte in range(256)
).lower()
LETTER_CASES = bytes(
    ord("a" if 97 <= byte <= 122 else "A" if 65 <= byte <= 90 else " ") for byte in range(256)
)
STOP_WORDS = """a about after again all also am an and any are as at be because been before being
    between both but by can could d did do does doing done during each for from had has have having
    he her here hers him his how i if in into is it its just ll m may me might more most much must
    my no nor not of on or other our out over re s shall she should so some such t than that the
    their them then there these they this those through to too under up us ve very was we were what
    when where whether which while who whom whose why will with would you your
    anything know like need please something tell thing things use used using want way ways"""
IRREGULAR_WORDS = """begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came draw/drew/drawn drive/drove/driven
    eat/ate/eaten fall/fell/fallen feel/felt find/found fly/flew/flown forget/forgot/forgotten
    freeze/froze/frozen get/got/gotten give/gave/given go/went/gone/goes/going grow/grew/grown
    hear/heard hide/hid/hidden hold/held index/indices keep/kept know/knew/known lead/led leave/left
    lose/lost make/made man/men matrix/matrices mean/meant meet/met mouse/mice pay/paid
    person/people ride/rode run/ran say/said see/saw/seen sell/sold send/sent sing/sang/sung
    sleep/slept speak/spoke/spoken spend/spent steal/stole/stolen swim/swam take/took/taken
    teach/taught tell/told think/thought throw/threw/thrown understand/understood wear/wore/worn
    win/won woman/women write/wrote/written"""
INFLECTION = r"(?<=..)(?:ies|ied)$|(?<=...)(?<![siu])s$"
DERIVATION = (  # the looser the tie to its stem, the longer the stem must be
    r"(?<=...)(?:ing|(?<!e)ed)$|(?<=....)(?:ation|ating|ated|ate|ly|ment|ness|ful)$"
    r"|(?<=.....)(?:ization|isation|ize|ized|izing|ator|ability|ibility|able|ible|ically|ical|ic"
    r"|ally|al|ity|ously|ous|ively|ive|ance|ence|ant|ent|er|(?<=[st])ion|(?<=[st])or)$"
)

MAX_TERMS = 96
SHORTLIST = 40
MAX_SIGHTINGS = 2_000  # of one term in one note; more add nothing to its rank
K1 = 1.2
B = 0.75  # of BM25
PREFIX_WORTH = 0.3
TYPO_WORTH = 0.7  # where a whole word is worth 1
SIGNAL_WEIGHTS = {  # see Evidence.score; round numbers that did well across retrieval sets
    "note": 1.0,
    "window": 0.7,
    "exact": 0.7,
    "title": 0.6,
    "early": 0.5,
    "pairs": 0.5,
}
WINDOW_BYTES = 300
TITLE_BYTES = 40
EARLY_BYTES = 200
PAIR_GAP = 6  # usual sizes, in a word form
LENGTH_PENALTY = 0.08
SNIPPET_BYTES = 360

REGEX_CHILD = """
import faulthandler, marshal, os, re, sys
silence = open(os.devnull, "w")
faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True, file=silence)
def receive():
    size = int.from_bytes(sys.stdin.buffer.read(4), "big")
    return marshal.loads(sys.stdin.buffer.read(size)) if size else None
pattern, flags, wanted = receive()
try:
    search, hits = re.compile(pattern, flags).search, []
except Exception as error:
    hits, wanted = str(error), 0
while wanted and (job := receive()):
    file, name, text = job
    lines = text.decode().split("\\n")
    found = [(no, m.string, m.start()) for no, m in enumerate(map(search, lines[:-1]), 1) if m]
    if (named := bool(name and search(name))) or found:
        hits.append((file, named, found))
        wanted -= 1
os.close(0)
sys.stdout.buffer.write(marshal.dumps(hits))
"""


class Letters(dict[int, str]):
    """A `str.translate` table that works out each character when it is first met."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        kind = unicodedata.category(char)
        if kind == "So" or (re.match(UNSPACED, char) and kind[0] != "P"):
            plain = f" {char} "
        elif kind[0] in "LMN" or re.match(ACCENTS, char):
            plain = re.sub(ACCENTS, "", unicodedata.normalize("NFD", char.casefold()))
        else:
            plain = " "
        self[code] = PLAIN_LETTERS.get(plain, plain)
        return self[code]


LETTERS = Letters()


def word_form(data: bytes) -> bytes:
    """UTF-8 text as lower-case words with a space on each side. Lines stay lines."""

    def plain(run: re.Match[bytes]) -> bytes:
        return unicodedata.normalize("NFKC", run[0].decode()).translate(LETTERS).encode()

    data = data.replace(INNER_DOT, b" ")
    if not data.isascii():
        data = re.sub(rb"[\x80-\xff][\x80-\xff]+", plain, data)
    data = with_camel_parts(data)
    if b"+" in data:
        data = re.sub(rb"\+\+(?<=\b[a-zA-Z]\+\+)", b"pp ", data)
    if b"#" in data:
        data = re.sub(rb"#(?<=\b[a-zA-Z]#)", b"sharp ", data)
    data, dots = re.subn(rb"\.(?<=\d\.)(?=\d)", INNER_DOT, data)
    if dots:
        data = re.sub(rb"v(?<=\bv)(?=\d+\x01)", b"", data)
        data = re.sub(rb"\d(?<=[a-zA-Z]\d)\d*(?=\x01)", rb"\g<0> \g<0>", data)  # python3 3.12
    return b" %s " % data.translate(WORD_BYTES).replace(b"\n", b" \n ")


def with_camel_parts(data: bytes) -> bytes:
    """`GitHub` becomes `GitHub Git Hub`, so that both ways of asking find it."""
    cases = data.translate(LETTER_CASES)
    pieces = []
    done = 0
    for hump in re.finditer(rb"A(?:(?<=aA)|(?<=AA)aa)[aA]*", cases):
        start = cases.rfind(b" ", 0, hump.start()) + 1
        end = hump.end()
        parts = re.findall(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", data[start:end])
        pieces += [data[done:end], *parts, b""]
        done = end
    return b" ".join([*pieces, data[done:]])


def caseless(text: str) -> str:
    """Merges all the letters that `re.IGNORECASE` does, so it can rule a note out."""
    return text.replace("İ", "i").replace("ı", "i").casefold()


class Entry:
    """A cached note. Each form of it is worked out on first need."""

    def __init__(self, file: str, data: bytes) -> None:
        self.file = file
        self.data = data  # UTF-8, whatever the file is
        self.signature: tuple[int, ...] = ()

    @property
    def text(self) -> str:
        return self.data.decode()

    @property
    def ended_lines(self) -> bytes:
        """The text with exactly one LF after each line."""
        data = self.data.replace(b"\r\n", b"\n")
        return data if data[-1:] in (b"", b"\n") else data + b"\n"

    @cached_property
    def caseless(self) -> bytes:
        return self.data.lower() if self.data.isascii() else caseless(self.text).encode()

    @cached_property
    def words(self) -> bytes:
        """Line 0 is the path, so every other line keeps its number."""
        path = dir_of(self.file) if is_description(self.file) else self.file.rpartition(".")[0]
        return word_form(path.encode() + b"\n" + self.data)

    @cached_property
    def tags(self) -> list[str]:
        return find_tags(self.text)

    @cached_property
    def links(self) -> list[str]:
        return find_links(self.text) if b"[[" in self.data else []

    def has_tag(self, tag: str) -> bool:
        key = tag_key(tag)
        return any(own == key or own.startswith(f"{key}/") for own in self.tags)


class Cache:
    """The text of notes, checked against a fresh `stat` at every use.

    When full it admits no more. Every search reads in the same order, so evicting the
    oldest would always drop what is needed next.
    """

    OVERHEAD = 300  # counted for each entry, so that empty notes are bounded too

    def __init__(self, store: Store) -> None:
        self.store = store
        self.held: dict[str, Entry] = {}
        self.size = 0
        self.lock = threading.Lock()

    def survey(self, dir: str | None, *, recursive: bool = True) -> tuple[str, Listing]:
        """List a typed folder, and forget notes that have gone from it."""
        dir, exists = self.store.locate_dir(split_dir(dir))
        if not exists:
            raise self.store.dir_missing(dir, "postit_ls shows the topics.")
        listing = self.store.scan(dir, recursive=recursive)
        with self.lock:
            for file in self.held.keys() - listing.notes.keys() - listing.descriptions.keys():
                if dir_of(file) == dir or (recursive and file.startswith(dir and f"{dir}/")):
                    self._drop(file)
        return dir, listing

    def entries(self, files: Iterable[tuple[str, os.stat_result]], of: Listing) -> Iterator[Entry]:
        """A file that cannot be read is noted in the listing, and spoils nothing."""
        held = self.held.get
        for file, info in files:
            entry = held(file)
            if entry is None or entry.signature != signature(info):
                try:
                    entry = self._load(file, info, entry)
                except FileNotFoundError:
                    continue
                except (OSError, PostitError) as error:
                    of.skipped[file] = getattr(error, "strerror", None) or "it is too large"
                    continue
            yield entry

    def tagged(
        self, files: Mapping[str, os.stat_result], tag: str, of: Listing
    ) -> dict[str, os.stat_result]:
        entries = self.entries(files.items(), of)
        return {entry.file: files[entry.file] for entry in entries if entry.has_tag(tag)}

    def text(self, file: str, listing: Listing) -> str:
        info = listing.notes.get(file) or listing.descriptions[file]
        return "".join(entry.text for entry in self.entries([(file, info)], listing))

    def _load(self, file: str, info: os.stat_result, stale: Entry | None) -> Entry:
        # A second change within one tick of the disk's clock would leave the same signature.
        tick = 0.05 if info.st_mtime_ns % 10_000_000 else 2.0
        now = time.time()
        settled = abs(now - info.st_mtime) > tick and abs(now - info.st_ctime) > tick
        data = read_file(self.store.prefix + file, MAX_READ)[0]
        if not data.isascii():
            data = decode(data).encode()
        entry = stale if stale and stale.data == data else Entry(file, data)
        with self.lock:
            entry.signature = signature(info) if settled else ()
            self._drop(file)
            if self.size + len(data) + self.OVERHEAD <= MAX_CACHED:
                self.held[file] = entry
                self.size += len(data) + self.OVERHEAD
        return entry

    def _drop(self, file: str) -> None:
        if entry := self.held.pop(file, None):
            self.size -= len(entry.data) + self.OVERHEAD


class Hit(NamedTuple):
    file: str
    name_match: bool
    lines: list[tuple[int, str, int]]  # number, text, and the column of the match


Job = tuple[str, str, bytes]  # a file, and its name and lines if they are to be searched


class Pattern:
    """A regex, and the literal text that a note must hold to match it."""

    def __init__(self, typed: str, literal: bool) -> None:
        if len(typed) > MAX_PATTERN:
            raise invalid(f"The pattern is longer than {MAX_PATTERN:,} characters.")
        exact_case = not literal and typed.startswith("(?-i)")
        self.source = re.escape(typed) if literal else typed.removeprefix("(?-i)")
        self.flags = 0 if exact_case else int(re.IGNORECASE)
        # Only parsed here: even compiling can be slow, so that is left to the child.
        parser = getattr(re, "_parser", None) or vars(re)["sre_parse"]
        try:
            parsed = parser.parse(self.source, self.flags)
            self.needed = [self._encode(choices) for choices in self._literals(parsed)]
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            raise self.bad(error) from None
        self.needed.sort(key=lambda choices: -min(map(len, choices)))
        self.is_plain = len(parsed) <= 40 and all(op.name == "LITERAL" for op, _ in parsed)

    @staticmethod
    def bad(cause: object) -> PostitError:
        fix = "For plain text, set literal=true."
        return PostitError("invalid_argument", f"Bad regex: {clip(str(cause), 200)}.", fix)

    @staticmethod
    def _encode(choices: list[str]) -> list[bytes]:
        return [caseless(choice).encode(errors="surrogatepass") for choice in choices]

    def _literals(self, parsed: Any) -> list[list[str]]:
        """Lists of strings, such that any match holds one string from each list."""
        needed: list[list[str]] = []
        for kind, group in itertools.groupby(parsed, key=lambda item: item[0].name):
            values = [value for _, value in group]
            if kind == "LITERAL":
                needed.append(["".join(map(chr, values))])
            for value in values:
                if kind == "SUBPATTERN" or (kind.endswith("_REPEAT") and value[0] > 0):
                    needed += self._literals(value[-1])
                elif kind == "BRANCH" and all(ways := [self._literals(way) for way in value[1]]):
                    best = (max(way, key=lambda texts: min(map(len, texts))) for way in ways)
                    needed.append(list(itertools.chain(*best)))
        return needed

    def may_match(self, folded: bytes) -> bool:
        for choices in self.needed:
            for choice in choices:
                if choice in folded:
                    break
            else:
                return False
        return True


def search_notes(
    cache: Cache, listing: Listing, pattern: Pattern, scope: str, most: int
) -> list[Hit]:
    """The first `most` matching notes, in path order."""
    store = cache.store
    notes = listing.notes
    by_name: set[str] = set()
    if scope != "body" and pattern.may_match(caseless("\n".join(notes)).encode()):
        by_name = {file for file in notes if pattern.may_match(caseless(file).encode())}
    entries = cache.entries(notes.items() if scope != "name" else (), listing)
    by_body = {entry.file for entry in entries if pattern.may_match(entry.caseless)}

    def job(file: str) -> Job:
        entries = cache.entries([(file, notes[file])] if file in by_body else (), listing)
        name = store.name(file) if file in by_name else ""
        return file, name, b"".join(entry.ended_lines for entry in entries)

    work = map(job, sorted(by_name | by_body, key=store.path))
    if pattern.is_plain:
        return match_here(pattern, work, most)
    size = sum(info.st_size for info in listing.notes.values() if info.st_size <= MAX_READ)
    return match_in_child(pattern, work, most, REGEX_SECONDS + size / REGEX_BYTES_PER_SECOND)


def match_here(pattern: Pattern, jobs: Iterable[Job], most: int) -> list[Hit]:
    """The twin of REGEX_CHILD, for plain words, which cannot run away."""
    try:
        search = re.compile(pattern.source, pattern.flags).search
    except (re.error, RecursionError, OverflowError) as error:
        raise pattern.bad(error) from None

    def hit(file: str, name: str, text: bytes) -> Hit:
        matches = enumerate(map(search, text.decode().split("\n")[:-1]), 1)
        lines = [(no, match.string, match.start()) for no, match in matches if match]
        return Hit(file, bool(name and search(name)), lines)

    hits = itertools.starmap(hit, jobs)
    return list(itertools.islice((one for one in hits if one.name_match or one.lines), most))


def match_in_child(pattern: Pattern, jobs: Iterator[Job], most: int, seconds: float) -> list[Hit]:
    """`re` cannot be interrupted, so it runs in a process that ends itself on time."""
    import marshal
    import subprocess

    command = [sys.executable, "-I", "-S", "-c", REGEX_CHILD, str(seconds)]
    try:
        if getattr(sys, "frozen", False) or not sys.executable:
            raise FileNotFoundError
        child = subprocess.Popen(
            command,
            bufsize=1 << 16,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError:
        return match_here(pattern, jobs, most)
    assert child.stdin and child.stdout
    messages: Iterable[Any] = itertools.chain([(pattern.source, pattern.flags, most)], jobs)
    with ExitStack() as cleanup:
        for step in (child.stdin.close, child.stdout.close, child.wait, child.kill):
            cleanup.callback(quietly, step)
        with suppress(OSError):  # the child stops reading once it has enough
            for message in messages:
                data = marshal.dumps(message)
                child.stdin.write(len(data).to_bytes(4, "big") + data)
            child.stdin.close()
        output = child.stdout.read()
    try:
        hits = marshal.loads(output)
    except (EOFError, ValueError):
        fix = "Avoid nested repeats such as (a+)+, narrow it with dir, or set literal=true."
        raise PostitError("timeout", f"The regex ran past {seconds:.0f} s.", fix) from None
    if isinstance(hits, str):
        raise pattern.bad(hits)
    return list(map(Hit._make, hits))


class Term(NamedTuple):
    word: str
    needles: tuple[bytes, ...]  # how its forms begin in a `word_form`
    stems: frozenset[str]  # empty if whatever a needle finds is an exact match
    weight: float


class Recalled(NamedTuple):
    file: str
    score: float
    heading: str | None
    line_no: int
    snippet: str


@cache
def word_families() -> dict[str, list[str]]:
    families = [family.split("/") for family in IRREGULAR_WORDS.split()]
    return {word: family for family in families for word in family}


@lru_cache(maxsize=20_000)
def stem(word: str) -> str:
    """A prefix that the forms of a word share, so that `bytes.count` finds them all."""
    if not word.isascii():
        return word[: max(4, len(word) - 2)]
    if not word.isalpha():
        return word
    bare = re.sub(DERIVATION, "", re.sub(INFLECTION, "", word), count=1)
    if len(bare) > 3 and (bare[-1] in "eiy" or (bare[-1] == bare[-2] and bare[-1] not in "sfz")):
        return bare[:-1]
    return bare


def word_term(word: str, weight: float = 1.0) -> Term:
    """A word's stem as a prefix, and its irregular forms whole."""
    base, *others = word_families().get(word) or word_families().get(stem(word)) or [word]
    root = stem(base)
    whole = (len(root) < 3 and root == base) or root.isdigit()  # useless as a prefix
    needles = [f" {root} " if whole else f" {root}"]
    needles += [f" {other} " for other in others if whole or not other.startswith(root)]
    stems = frozenset([root, *map(stem, others)])
    return Term(word, tuple(needle.encode() for needle in needles), stems, weight)


def query_terms(query: str) -> list[Term]:
    """Words, less stop words unless nothing else is left; for CJK, characters and pairs."""

    def verbatim(text: str) -> Term:
        return Term("", (f" {text} ".encode(),), frozenset(), 1.0)

    form = word_form(query[:MAX_PATTERN].encode()).decode()
    stop_words = STOP_WORDS.split()
    terms = []
    fillers = []
    for word, following in re.findall(r"([^ \n]+)(?=(?:  ([^ \n]) )?)", form):
        if word in stop_words:
            fillers.append(verbatim(word))
        elif word.isascii() or not re.match(UNSPACED, word):
            terms.append(word_term(word))
        else:
            terms.append(verbatim(word))
            if re.match(UNSPACED, following):
                terms.append(verbatim(f"{word}  {following}"))
    return list({term.needles: term for term in terms or fillers}.values())[:MAX_TERMS]


def bm25(count: float, length: float, slope: float = B) -> float:
    """What `count` matches are worth in a text of `length` times the usual size."""
    return count * (K1 + 1) / (count + K1 * (1 - slope + slope * length))


class Evidence:
    """A close look at where a query's terms stand in one note."""

    def __init__(self, entry: Entry, terms: list[Term], weights: list[float], length: float):
        self.entry = entry
        self.terms = terms
        self.weights = weights
        self.length = length
        self.line_sizes = list(map(len, entry.words.split(b"\n")))
        self.by_line: dict[int, list[tuple[int, float]]] = {}
        self.first_seen: dict[int, float] = {}
        self.pairs: Counter[int] = Counter()  # by the second of two terms that stand together
        line = 0
        last_at = 0
        last_end = 0
        last_term = -2
        for at, end, term, worth in sorted(self._sightings()):
            line += entry.words.count(b"\n", last_at, at)
            self.by_line.setdefault(line, []).append((term, worth))
            self.first_seen.setdefault(term, worth / (1 + at / EARLY_BYTES))
            if term == last_term + 1 and at - last_end <= PAIR_GAP:
                self.pairs[term] += 1
            last_at = at
            last_end = end
            last_term = term
        windows = (range(line, line + 3) for line in self.by_line)
        self.window = max(windows, key=self._window_score, default=range(0))

    def _sightings(self) -> Iterator[tuple[int, int, int, float]]:
        """Start, end, term and worth of each match. `port` in `portal` is worth little."""
        words = self.entry.words
        for index, term in enumerate(self.terms):
            for needle in term.needles:
                for at in itertools.islice(occurrences(words, needle, 1), MAX_SIGHTINGS):
                    end = words.find(b" ", at + len(needle) - 1)
                    word = words[at + 1 : end][:60].decode(errors="ignore")
                    is_whole = not term.stems or stem(word) in term.stems
                    yield at, end, index, 1.0 if is_whole else PREFIX_WORTH

    def _score(self, lines: Iterable[int], length: float, slope: float = B) -> float:
        counts: dict[int, float] = {}
        for line in lines:
            for term, worth in self.by_line.get(line, ()):
                counts[term] = counts.get(term, 0.0) + worth
        return sum(self.weights[term] * bm25(n, length, slope) for term, n in counts.items())

    def _window_score(self, lines: range) -> float:
        size = sum(self.line_sizes[lines.start : lines.stop])
        return self._score(lines, size / WINDOW_BYTES, slope=0.5)

    def score(self) -> float:
        """Terms count in the whole note, and again in its best three lines, when spelled as
        typed, in its name or a heading, near its start, and side by side."""
        weights = self.weights
        words = self.entry.words
        titles = {0} | self.by_line.keys() & {h.line_no for h in headings(self.entry.text)}
        as_typed = (term.word and f" {term.word} ".encode() in words for term in self.terms)
        signals = {
            "note": self._score(self.by_line, self.length),
            "window": self._window_score(self.window),
            "exact": sum(itertools.compress(weights, as_typed)),
            "title": max(self._score([no], self.line_sizes[no] / TITLE_BYTES) for no in titles),
            "early": sum(weights[term] * worth for term, worth in self.first_seen.items()),
            "pairs": sum(
                (weights[term - 1] + weights[term]) / 2 * bm25(count, self.length)
                for term, count in self.pairs.items()
            ),
        }
        total = sum(SIGNAL_WEIGHTS[name] * signal for name, signal in signals.items())
        return total / math.pow(self.length, LENGTH_PENALTY)

    def best_lines(self) -> list[int]:
        """The lines of the best window that hold a term, the best first."""
        lines = [no for no in self.window if no and no in self.by_line]
        return sorted(lines, key=lambda no: -self._score([no], 1.0))


class Ranking:
    """Two stages and no index: BM25 from counts in every note, then `Evidence` on the best."""

    def __init__(self, query: str, entries: Callable[[Iterable[str] | None], Iterator[Entry]]):
        self.entries = entries  # of the files named, or of all in scope
        self.terms = query_terms(query)
        self.kept_batches: list[dict[str, bytes]] = []
        self.lengths: dict[str, int] = {}
        self.counts = self._count(self.terms)
        self.respelled = self._respell()
        total = len(self.lengths)
        self.average = sum(self.lengths.values()) / max(total, 1)
        self.weights = [
            term.weight * math.log(1 + (total - len(found) + 0.5) / (len(found) + 0.5))
            for term, found in zip(self.terms, self.counts)
        ]

    def _batches(self) -> Iterator[dict[str, bytes]]:
        """Batches keep the loops in C, and memory bounded when the cache is full."""
        if self.kept_batches:
            yield from self.kept_batches
            return
        kept: list[dict[str, bytes]] = []
        entries = self.entries(None)
        size = 0
        while batch := {entry.file: entry.words for entry in itertools.islice(entries, 100)}:
            size += sum(map(len, batch.values()))
            kept = [*kept, batch] if size <= MAX_CACHED else []
            yield batch
        self.kept_batches = kept

    def _count(self, terms: list[Term]) -> list[dict[str, int]]:
        counts: list[dict[str, int]] = [{} for _ in terms]
        for batch in self._batches():
            self.lengths.update(zip(batch, map(len, batch.values())))
            for term, found in zip(terms, counts):
                each = [map(bytes.count, batch.values(), itertools.repeat(n)) for n in term.needles]
                totals = list(each[0] if len(each) == 1 else map(sum, zip(*each)))
                found.update(itertools.compress(zip(batch, totals), totals))
        return counts

    def _respell(self) -> dict[str, str]:
        """Retry each word that no note holds as its nearest spelling."""
        lost = [
            index
            for index, (term, found) in enumerate(zip(self.terms, self.counts))
            if not found and 4 <= len(term.word) <= 30 and term.word.isalpha()
        ][:3]
        fixes = {index: self._nearest_word(self.terms[index].word) for index in lost}
        terms = {index: word_term(word, TYPO_WORTH) for index, word in fixes.items() if word}
        respelled = {self.terms[index].word: term.word for index, term in terms.items()}
        for index, found in zip(terms, self._count(list(terms.values())) if terms else ()):
            self.terms[index] = terms[index]
            self.counts[index] = found
        return respelled

    def _nearest_word(self, word: str) -> str | None:
        """A typo spares what comes before the middle letter, or else what comes after it."""
        middle = len(word) // 2
        head = re.escape(word[:middle].encode())
        tail = f"{word[middle + 1 :]} ".encode()
        # Begun on a letter, as a search that begins on a space stops at every word.
        starting = re.compile(rb"%s(?<= %s)[^ ]*" % (head, head))
        cuts = ((word[:cut], word[cut:]) for cut in range(1, len(word)))  # `nodejs` for `Node.js`
        splits = list(filter(set(STOP_WORDS.split()).isdisjoint, cuts))
        tried: set[str] = set()
        for batch in self._batches():
            text = b"".join(batch.values())
            found: list[bytes] = starting.findall(text)
            for at in itertools.islice(occurrences(text, tail, 1), MAX_SIGHTINGS):
                found.append(text[text.rfind(b" ", 0, at) + 1 : at + len(tail) - 1])
            seen = {one.decode() for one in set(found)}
            for parts in splits:
                if seen.intersection(parts) and f" {' '.join(parts)} ".encode() in text:
                    return " ".join(parts)
            if close := [one for one in seen - tried if is_typo_of(word, one)]:
                return max(sorted(close), key=lambda one: found.count(one.encode()))
            tried |= seen
        return None

    def best(self, limit: int) -> list[Recalled]:
        rough: dict[str, float] = {}
        for weight, found in zip(self.weights, self.counts):
            for file, count in found.items():
                gain = weight * bm25(count, self.lengths[file] / self.average)
                rough[file] = rough.get(file, 0.0) + gain
        shortlist = heapq.nlargest(max(SHORTLIST, limit), sorted(rough), key=rough.__getitem__)
        judged = {}
        for entry in self.entries(shortlist):
            evidence = Evidence(entry, self.terms, self.weights, len(entry.words) / self.average)
            judged[entry.file] = evidence.score(), evidence.best_lines()
        chosen = sorted(judged, key=lambda file: (-judged[file][0], file))[:limit]
        return [self._describe(entry, *judged[entry.file]) for entry in self.entries(chosen)]

    def _describe(self, entry: Entry, score: float, best: list[int]) -> Recalled:
        """The best line, cut around its rarest term, and what else of its window fits."""
        text = entry.text
        lines = split_lines(entry.text)
        titles = {heading.line_no: heading.title for heading in headings(text)}
        first = min(best, default=count_lines(text[: front_matter_end(text)]) + 1)
        following = (no for no in range(first, len(lines) + 1) if lines[no - 1].strip())
        room = SNIPPET_BYTES
        kept = {}
        for no in dict.fromkeys([*best, *itertools.islice(following, 3)]):
            if no <= len(lines) and room > 40:
                kept[no] = clip_bytes(self._cut(lines[no - 1].strip(), room), room)
                room -= len(kept[no].encode()) + 1
        line_no = min(kept, default=1)
        above = [no for no in titles if no <= (best[0] if best else line_no)]
        heading = clip_bytes(titles[above[-1]], 70) if above else None
        snippet = "\n".join(kept[no] for no in sorted(kept))
        return Recalled(entry.file, round(score, 3), heading, line_no, snippet)

    def _cut(self, line: str, room: int) -> str:
        width = room * len(line) // max(len(line.encode()), 1)
        if len(line) <= width:
            return line
        step = max(width // 3, 1)

        def worth(start: int) -> float:
            words = word_form(line[start : start + 2 * step].encode())
            held = (any(map(words.__contains__, term.needles)) for term in self.terms)
            return sum(itertools.compress(self.weights, held))

        return cut_around(line, max(range(0, len(line), step), key=worth) + step * 5 // 6, width)


def is_typo_of(typed: str, word: str) -> bool:
    """One letter added, dropped or changed, or two neighbours swapped."""
    same = len(os.path.commonprefix([typed, word]))
    a = typed[same:]
    b = word[same:]
    swapped = a[:2] == b[1::-1] and a[2:] == b[2:]
    return a[1:] == b or a == b[1:] or swapped or (a[1:] == b[1:] and len(typed) > 4)


def rank_notes(cache: Cache, listing: Listing, query: str, tag: str | None) -> Ranking:
    files = cache.tagged(listing.texts, tag, listing) if tag else listing.texts

    def entries(only: Iterable[str] | None) -> Iterator[Entry]:
        chosen = files.items() if only is None else [(file, files[file]) for file in only]
        return cache.entries(chosen, listing)

    return Ranking(query, entries)


def newest_first(store: Store, notes: Mapping[str, os.stat_result]) -> Iterator[str]:
    """Ties go by path. Lazy, as most callers want only the first few."""
    times = sorted(notes, key=lambda file: notes[file].st_mtime_ns, reverse=True)
    for _, tied in itertools.groupby(times, key=lambda file: notes[file].st_mtime_ns):
        yield from sorted(tied, key=store.path)


class Links:
    """Where `[[links]]` lead: beside the linking note, else from the root, else anywhere."""

    def __init__(self, store: Store, files: Iterable[str]) -> None:
        self.by_name: dict[str, dict[str, str]] = {}
        for file in files:
            path = fold(store.path(file))
            self.by_name.setdefault(base_of(path), {})[path] = file

    def target(self, link: str, source: str) -> str | None:
        import posixpath

        path = fold(link).removesuffix(".md")
        named = self.by_name.get(base_of(path), {})
        beside = posixpath.normpath(posixpath.join(fold(dir_of(source)), path))
        elsewhere = sorted(other for other in named if other.endswith(f"/{path}"))
        return next(filter(None, map(named.get, [beside, path.lstrip("/"), *elsewhere])), None)


def backlinks(cache: Cache, file: str, renamed_to: str | None = None) -> list[str]:
    """Notes that link to `file`; after a rename, those whose links did not follow it."""
    store = cache.store
    listing = cache.survey(None)[1]
    files = listing.texts
    before = Links(store, {*files, file} - {renamed_to or ""})
    after = Links(store, files)
    return sorted(
        store.path(entry.file)
        for entry in cache.entries(files.items(), listing)
        if entry.file != file
        and any(
            before.target(link, entry.file) == file
            and after.target(link, entry.file) != (renamed_to or "")
            for link in entry.links
        )
    )


def preview_item(cache: Cache, listing: Listing, file: str, width: int = 100) -> Json:
    info = listing.notes[file]
    text = preview(cache.text(file, listing), width)
    facts = {"mtime": info.st_mtime, "size": info.st_size, "preview": text}
    return {**cache.store.naming(file), **facts}


def topic_items(cache: Cache, listing: Listing, newest: list[str], most: int) -> list[Json]:
    """Topics with counts of the notes below them: top levels first, then the liveliest."""
    counts: Counter[str] = Counter()
    for dir, count in Counter(map(dir_of, newest)).items():
        while dir:
            counts[dir] += count
            dir = dir_of(dir)
    order = {dir: rank for rank, dir in enumerate(counts)}
    dirs = sorted(listing.dirs, key=lambda dir: (dir.count("/"), order.get(dir, math.inf), dir))
    described = {dir_of(file): file for file in listing.descriptions}

    def description(dir: str) -> str | None:
        return preview(cache.text(described[dir], listing), 80) if dir in described else None

    return [
        {"dir": dir, "notes": counts[dir], "description": description(dir)} for dir in dirs[:most]
    ]


def make_brief(cache: Cache, dir: str, listing: Listing, budget: int) -> Json:
    """More than the budget can show of each part, with the totals to count the rest by."""
    store = cache.store
    notes = dict(listing.notes)
    inboxes = ("inbox/", fold(join(dir, "inbox/")))
    if dir and store.selection.reaches("inbox"):  # a message matters whatever the topic
        inbox_dir, exists = store.locate_dir(["inbox"])
        notes.update(store.scan(inbox_dir).notes if exists else {})
    everything = listing._replace(notes=notes)
    newest = list(newest_first(store, notes))
    inbox = [file for file in newest if fold(file).startswith(inboxes)]
    recent = [file for file in newest if not fold(file).startswith(inboxes)]
    fronts = [cache.text(file, listing) for file in listing.descriptions if dir_of(file) == dir]
    front = fronts[0].strip() if fronts else ""
    item = partial(preview_item, cache, everything)
    in_scope = [file for file in newest if file in listing.notes]
    return {
        "dir": dir,
        "front_page": clip(front, budget) or None,
        "inbox": [item(file, 400) for file in inbox[: max(budget // 200, 1)]],
        "topics": topic_items(cache, listing, in_scope, budget // 50),
        "recent": [item(file) for file in recent[: max(budget // 400, 3)]],
        "total_front_page_lines": count_lines(front),
        "total_inbox": len(inbox),
        "total_topics": len(listing.dirs),
        "total_notes": len(notes),
    }


# ======================================================================================
# Tools: each declared once, with its arguments, hints, action and text
#
# An action's signature is the tool's schema. Parameters before the `*` are also the
# positional arguments of its shell command.
# ======================================================================================

READ_ONLY = 1
DESTRUCTIVE = 2
IDEMPOTENT = 4
READS = READ_ONLY | IDEMPOTENT

ARGUMENTS = {  # type and usual description; a tool may give its own description
    "name": ("string", "Note name, or path like work/deploy"),
    "dir": ("string", "Topic; default the root"),
    "body": ("string", "Markdown"),
    "content": ("string", "Markdown"),
    "description": ("string", "What belongs in the topic"),
    "parents": ("boolean", "Also make missing topics"),
    "heading": ("string", "Heading text"),
    "level": ("integer", "1-6; default 2, else any"),
    "if_version": ("string", "Refuse unless still at this version"),
    "new_name": ("string", "Default: the same name"),
    "new_dir": ("string", "Topic to move to; / is the root"),
    "old": ("string", "Exact text; must occur once"),
    "new": ("string", "Its replacement; empty deletes"),
    "all": ("boolean", "Replace every occurrence"),
    "start": ("integer", "First line, from 1"),
    "end": ("integer", "Last line, included"),
    "offset": ("integer", "Items to skip"),
    "limit": ("integer", "Most results"),
    "recursive": ("boolean", "Include subtopics"),
    "pattern": ("string", "Python regex, per line, ignoring case"),
    "scope": ("string", "Where to look"),
    "literal": ("boolean", "Pattern is plain text"),
    "query": ("string", "A question or keywords"),
    "tag": ("string", "Only notes with this tag"),
    "since": ("string", "ISO date, or an age like 7d"),
    "at": ("string", "A version"),
    "project_id": ("string", "org:user:workflow"),
    "key": ("string", "Two or three parts joined by colons, like user:123:last_login"),
    "value": ("string", "Any JSON value"),
    "file": ("string", "Path of a file in an allowed folder"),
    "caption": ("string", "What it shows, so that it can be found"),
}
CHOICES = {"scope": ["name", "body", "both"]}
RANGES = {"level": (1, 6), "limit": (0, math.inf), "offset": (0, math.inf)}
STAND_INS = {"body": "content", "content": "body"}
ANY_JSON = "value"  # declared a string for strict providers, yet taken as it comes
CORE_TOOLS = ("brief", "recall", "read", "create", "append", "edit", "delete", "restore")


class Reply(NamedTuple):
    value: Any
    text: Callable[[Page], str]  # lazy, so that programs do not pay for it
    remarks: Sequence[str] = ()
    pictures: Sequence[tuple[str, bytes]] = ()


class Tool(NamedTuple):
    dotted: str
    description: str
    hints: int
    group: str
    action: Callable[..., Reply]
    positional: tuple[str, ...]
    defaults: Json  # of the optional arguments
    arguments: dict[str, str]  # each with its description

    @property
    def name(self) -> str:
        return self.dotted.replace(".", "_")

    @property
    def command(self) -> str:
        return self.name.removeprefix("postit_").replace("_", "-")

    @property
    def required(self) -> list[str]:
        return [name for name in self.arguments if name not in self.defaults]

    @property
    def traits(self) -> Json:
        return {
            "title": self.dotted.replace(".", ": ").replace("_", " ").title(),
            "read_only": bool(self.hints & READ_ONLY),
            "destructive": bool(self.hints & DESTRUCTIVE),
            "idempotent": bool(self.hints & IDEMPOTENT),
            "open_world": False,
        }

    def schema(self) -> Json:
        """Only the keywords that every model provider accepts."""
        properties: Json = {}
        for name, description in self.arguments.items():
            default = self.defaults.get(name)  # in words, as some clients strip `default`
            usual = f"; default {str(default).lower()}" if default else ""
            properties[name] = {"type": ARGUMENTS[name][0], "description": description + usual}
            if name in CHOICES:
                properties[name]["enum"] = CHOICES[name]
        required = {"required": self.required} if self.required else {}
        return {"type": "object", "properties": properties, **required}


TOOLS: dict[str, Tool] = {}


def tool(
    dotted: str, hints: int, text: str, /, group: str = "notes", **descriptions: str
) -> Callable[[Callable[..., Reply]], Callable[..., Reply]]:
    def declare(action: Callable[..., Reply]) -> Callable[..., Reply]:
        code = action.__code__
        positional = code.co_varnames[1 : code.co_argcount]
        names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        defaults = dict(zip(reversed(positional), reversed(action.__defaults__ or ())))
        defaults.update(action.__kwdefaults__ or {})
        arguments = {name: descriptions.get(name, ARGUMENTS[name][1]) for name in names}
        declared = Tool(dotted, text, hints, group, action, positional, defaults, arguments)
        TOOLS[declared.name] = declared
        return action

    return declare


def unwrap(arguments: Any) -> Json:
    """Flat arguments, from flat ones or from `{"arg": ...}`."""
    if not isinstance(arguments, dict):
        raise invalid(f"The arguments must be an object, not {quoted(arguments)}.")
    flat = dict(arguments)
    inner = flat.pop("arg", None)
    if isinstance(inner, str):
        with suppress(ValueError):
            inner = parse_json(inner or "{}")
    if inner is not None and not isinstance(inner, dict):
        raise invalid(f"`arg` must be an object, or one as JSON text, not {quoted(inner)}.")
    for name, value in (inner or {}).items():
        if flat.get(name) not in (None, "", value):
            raise invalid(f"{quoted(name)} is given both inside and outside `arg`.")
        flat[name] = value
    return flat


def coerce(name: str, value: Any) -> Any:
    kind = ARGUMENTS[name][0]
    text = value
    if isinstance(value, (bool, int, float)):
        text = str(value).lower()
    if not isinstance(text, str):
        raise invalid(f"`{name}` must be of type {kind}, not {quoted(value)}.")
    if kind == "boolean" and text.strip().lower() in ("true", "false", "1", "0"):
        return text.strip().lower() in ("true", "1")
    if kind == "integer" and (digits := re.fullmatch(r"\s*(-?[0-9]{1,99})(\.0*)?\s*", text)):
        low, high = RANGES.get(name, (-math.inf, math.inf))
        if not low <= int(digits[1]) <= high:
            bounds = f"{low} or more" if high == math.inf else f"from {low} to {high}"
            raise invalid(f"`{name}` must be {bounds}, not {quoted(value)}.")
        return min(int(digits[1]), 2**53)
    if kind != "string" or isinstance(value, bool):
        raise invalid(f"`{name}` must be of type {kind}, not {quoted(value)}.")
    if name in CHOICES and text not in CHOICES[name]:
        raise invalid(f"`{name}` must be one of {', '.join(CHOICES[name])}, not {quoted(text)}.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise invalid(f"`{name}` holds half a surrogate pair, which is not text.") from None
    return text


def check_arguments(tool: Tool, given: Json) -> tuple[Json, list[str]]:
    """The arguments for an action, and a remark on any that a reading tool ignores."""
    values: Json = {}
    unknown = []
    for typed, value in given.items():
        name = typed if typed in tool.arguments else STAND_INS.get(typed, typed)
        if name == ANY_JSON and name in tool.arguments:
            values[name] = value
        elif value is None or (value == "" and name in tool.defaults):
            continue
        elif name not in tool.arguments:
            unknown.append(quoted(typed, 30))
        elif values.setdefault(name, coerced := coerce(name, value)) != coerced:
            raise invalid("`body` and `content` mean the same. Give only one.")
    missing = [f"`{name}`" for name in tool.required if name not in values]
    if not missing and not unknown:
        return values, []
    faults = [f"Missing {', '.join(missing)}."] if missing else []
    faults += [f"Unknown argument {name_a_few(unknown)}."] if unknown else []
    message = " ".join([*faults, f"Valid arguments: {', '.join(tool.arguments) or 'none'}."])
    if missing or not tool.hints & READ_ONLY:  # a dropped argument can destroy a note
        raise invalid(message)
    return values, [message]


def choose_tools(names: Iterable[str], read_only: bool, can_attach: bool) -> dict[str, Tool]:
    sets = {"core": [f"postit_{name}" for name in CORE_TOOLS]}
    for group in ("notes", "kv"):
        sets[group] = [name for name, tool in TOOLS.items() if tool.group == group]
    chosen = {name for name, tool in TOOLS.items() if tool.group == "attach" and can_attach}
    for typed in list(names) or [""]:
        name = typed.strip().replace(".", "_")
        if name not in sets and name not in TOOLS:
            close = did_you_mean(nearest(name, [*sets, *TOOLS]))
            raise invalid(f"{quoted(typed)} is not a tool or a set (notes, core, kv).{close}")
        if name in TOOLS and TOOLS[name].group == "attach" and not can_attach:
            raise invalid(f"{name} needs a folder to attach from: give --attach-from.")
        chosen.update(sets.get(name, [name]))
    allowed = (tool for tool in TOOLS.values() if tool.hints & READ_ONLY or not read_only)
    return {tool.name: tool for tool in allowed if tool.name in chosen}


class Toolbox:
    """The tools that are switched on, and all that they work with."""

    def __init__(
        self,
        store: Store,
        tools: dict[str, Tool],
        attach_from: Sequence[Path],
        dotted: bool,
        max_chars: int,
    ) -> None:
        self.store = store
        self.cache = Cache(store)
        self.tools = tools
        self.attach_from = attach_from
        self.dotted = dotted
        self.max_chars = max_chars
        self.server_name = "postit"
        self.in_shell = False

    def find(self, name: object) -> Tool | None:
        tool = self.tools.get(name.replace(".", "_")) if isinstance(name, str) else None
        return tool if tool and name in (tool.name, tool.dotted) else None

    def spell(self, tool: Tool) -> str:
        """A tool's name as the caller knows it."""
        if self.in_shell:
            return f"postit {tool.command}"
        return tool.dotted if self.dotted else tool.name

    def say(self, advice: str) -> str:
        """Fixed text that names tools, less each sentence that names one switched off."""
        kept = []
        for sentence in re.split(r"(?<=\.) ", advice):
            words = re.split(r"(\w+_\w+)", sentence)
            if all(word in self.tools for word in words if word in TOOLS):
                kept.append("".join(self.spell(TOOLS[w]) if w in TOOLS else w for w in words))
        text = " ".join(kept)
        return re.sub(r"(\w+)=true", r"--\1", text) if self.in_shell else text

    def call_text(self, name: str, arguments: Json) -> str:
        """An exact call for the reader to make, or "" if that tool is off."""
        if name not in self.tools:
            return ""
        if not self.in_shell:
            return f"{self.spell(TOOLS[name])} {compact(arguments, ascii_only=False)}"
        import shlex

        options = (f"--{key.replace('_', '-')}={value}" for key, value in arguments.items())
        return f"{self.spell(TOOLS[name])} {shlex.join(options)}"

    def budget(self, usual: int) -> int:
        return max(usual * self.max_chars // READ_CHARS, MIN_CHARS)

    def run(self, tool: Tool, arguments: Any, as_text: bool) -> tuple[Reply, str]:
        """Check the arguments and act. The text is "" unless asked for."""
        try:
            with reporting_os_errors():
                values, remarks = check_arguments(tool, unwrap(arguments))
                reply = tool.action(self, **values)
                reply = reply._replace(remarks=[*remarks, *reply.remarks])
                return reply, Page(self, tool, values, reply).render() if as_text else ""
        except PostitError as error:
            message = f"{error.message} {self.say(error._advice)}".rstrip(" ")
            raise PostitError(error.code, clip(message, self.budget(BRIEF_CHARS))) from error


class Page:
    """Fits one reply's text to its budget, and says how to get the rest."""

    def __init__(self, box: Toolbox, tool: Tool, arguments: Json, reply: Reply) -> None:
        self.box = box
        self.tool = tool
        self.arguments = arguments
        self.reply = reply
        remarks = clip(" ".join(reply.remarks), box.budget(LIST_CHARS) // 4)
        self.remarks = f"\n[{remarks}]" if remarks else ""

    def render(self) -> str:
        text = self.reply.text(self)
        if self.tool.group == "kv":
            return text  # JSON is no use in part
        if self.arguments.get("limit") == 0 and self.reply.value == []:
            text = "Nothing is shown, as the limit is 0."
        return clip(text, self.room(READ_CHARS)) + self.remarks

    def room(self, usual: int) -> int:
        unpaged = self.box.in_shell and usual != BRIEF_CHARS
        return sys.maxsize if unpaged else self.box.budget(usual) - len(self.remarks)

    def footer(self, left: str, tool: str, arguments: Json) -> str:
        call = self.box.call_text(tool, arguments)
        return f"\n[{left}. Continue: {call}]" if call else f"\n[{left}]"

    def passage(self, header: str, text: str, span: tuple[int, int], tool: str, **call: Any) -> str:
        """Part of a text, verbatim. It is cut at a line unless one line is too long."""
        start, end = span
        room = self.room(READ_CHARS) - len(header) - 1
        if end - start <= room:
            return f"{header}\n{text[start:end]}"

        def footer(offset: int, left: int) -> str:
            then = ", then the rest of the note" if end < len(text) else ""
            words = counted(left, "more character") + then
            return self.footer(words, tool, {**call, "offset": offset})

        stop = start + max(room - len(footer(end, end)), 1)
        stop = text.rfind("\n", start, stop) + 1 or stop
        return f"{header}\n{text[start:stop]}{footer(stop, end - stop)}"

    def items(self, header: str, items: Iterable[str], left: int | None, more: bool = False) -> str:
        """A list. `left` counts the items from the offset on, where that is known."""
        offset = self.arguments.get("offset", 0)

        def footer(done: int, remaining: int | None) -> str:
            words = "More" if remaining is None else f"{remaining:,} more"
            if "offset" not in self.tool.arguments:
                return f"\n[{words} left out for length]"
            return self.footer(words, self.tool.name, {**self.arguments, "offset": offset + done})

        room = self.room(LIST_CHARS) - len(header) - len(footer(10**9, 10**9))
        kept: list[str] = []
        for item in items:
            if kept and len(item) >= room:
                more = True
                break
            kept.append(clip(item, max(room - 1, 80)))
            room -= len(item) + 1
        remaining = None if left is None else left - len(kept)
        rest = footer(len(kept), remaining) if kept and (more or remaining) else ""
        return "\n".join([header, *kept] if header else kept) + rest


def age(mtime: float) -> str:
    seconds = time.time() - mtime
    units = {"year": 31_557_600, "month": 2_629_800, "day": 86_400, "hour": 3_600, "minute": 60}
    for unit, length in units.items():
        if seconds >= length * (2 if length > 86_400 else 1):
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def size_text(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.1f} KB" if size < 1e6 else f"{size / 1e6:.1f} MB"


def header(box: Toolbox, note: Note, *details: str) -> str:
    facts = ", ".join([*filter(None, details), age(note.info.st_mtime), f"version {note.version}"])
    return f"{box.store.path(note.file)} ({facts})"


def preview_line(item: Json) -> str:
    return f"{item['path']} ({age(item['mtime'])}): {item['preview']}"


def address(box: Toolbox, file: str) -> Json:
    return {"name": box.store.name(file), "dir": dir_of(file)}


def note_value(box: Toolbox, note: Note, offset: int = 0) -> Json:
    facts = {"mtime": note.info.st_mtime, "size": len(note.data), "version": note.version}
    return {**address(box, note.file), "body": note.text[offset:], **facts}


def topic_value(note: Note) -> Json:
    facts = {"mtime": note.info.st_mtime, "size": len(note.data)}
    return {"dir": dir_of(note.file), "description": note.text, **facts}


def skipped_remarks(listing: Listing) -> list[str]:
    """Links are left out by design, so they are no news."""
    faults = [f"{place} ({why})" for place, why in listing.skipped.items() if "a link" not in why]
    return [f"Skipped {len(faults):,} unreadable: {name_a_few(faults, 3, 120)}."] if faults else []


def with_listing(
    box: Toolbox,
    dir: str | None,
    empty: Any,
    act: Callable[[str, Listing], Reply],
    deep: bool = True,
) -> Reply:
    """For tools that look through a topic, where a missing topic is no error."""
    try:
        found, listing = box.cache.survey(dir, recursive=deep)
    except PostitError as error:
        if error.code != "dir_missing":
            raise
        text = error.message
        return Reply(empty, lambda page: text)
    reply = act(found, listing)
    return reply._replace(remarks=skipped_remarks(listing))


# --- Finding ---------------------------------------------------------------------------


@tool(
    "postit.brief",
    READS,
    "Call first in a session: your memory's front page, messages from your last run, topics and "
    "recent notes.",
)
def brief(box: Toolbox, dir: str | None = None) -> Reply:
    def act(dir: str, listing: Listing) -> Reply:
        value = make_brief(box.cache, dir, listing, box.budget(BRIEF_CHARS))
        return Reply(value, partial(brief_text, value))

    totals = {f"total_{part}": 0 for part in ("front_page_lines", "inbox", "topics", "notes")}
    parts: Json = {"front_page": None, "inbox": [], "topics": [], "recent": []}
    return with_listing(box, dir, {"dir": dir, **parts, **totals}, act)


def brief_text(value: Json, page: Page) -> str:
    place = f" in {clip(value['dir'], 80)}" if value["dir"] else ""
    if not (value["total_notes"] or value["total_topics"] or value["front_page"]):
        return f"The memory{place} is empty. {how_to_begin(page.box)}"
    counts = f"{counted(value['total_notes'], 'note')}, {counted(value['total_topics'], 'topic')}"
    title = f"Memory{place}: {counts}."
    parts = [part for part in brief_parts(value, page.box) if part.total]
    room = page.room(BRIEF_CHARS) - len(title)
    texts = {}
    # The smallest part goes first, and leaves what it does not need to the others.
    for done, part in enumerate(sorted(parts, key=lambda part: sum(map(len, part.lines)))):
        texts[part.title] = part.fitted(room // (len(parts) - done))
        room -= len(texts[part.title])
    return title + "".join(texts[part.title] for part in parts)


def how_to_begin(box: Toolbox) -> str:
    selection = box.store.selection
    advice = (
        "Save decisions, preferences and hard-won facts with postit_create, one subject to a "
        "note, under a path like project/deploy (with parents=true)."
    )
    if selection.allows(TOPIC_FILE):
        advice += " Put what every session should know on the front page: "
        advice += 'topic_write for the topic "/".'
    return box.say(advice) + selection.notice


class BriefPart(NamedTuple):
    title: str
    lines: list[str]
    total: int
    call: str  # that shows the rest

    def fitted(self, room: int) -> str:
        call = f": {self.call}" if 0 < len(self.call) < room // 3 else ""
        free = room - len(f"\n\n{self.title}\n[{self.total:,} more{call}]")
        sizes = itertools.accumulate(len(line) + 1 for line in self.lines)
        kept = self.lines[: sum(size <= free for size in sizes)]
        is_cut = not kept and free > 20
        if is_cut:
            kept = [clip(line, free - 1) for line in self.lines[:1]]
        if len(kept) < self.total:
            kept.append(f"[{self.total - len(kept):,} more{call}]")
        elif is_cut:
            kept.append(f"[Cut{call}]")
        return "\n".join([f"\n\n{self.title}", *kept])


def brief_parts(value: Json, box: Toolbox) -> list[BriefPart]:
    def note(item: Json) -> str:
        return f"- {preview_line(item)}"

    def topic(item: Json) -> str:
        described = f": {item['description']}" if item["description"] else ""
        return f"- {item['dir']} ({item['notes']:,}){described}"

    scope = {"dir": value["dir"]} if value["dir"] else {}
    front = split_lines(value["front_page"] or "")
    inbox = list(map(note, value["inbox"]))
    topics = list(map(topic, value["topics"]))
    recent = list(map(note, value["recent"]))
    others = value["total_notes"] - value["total_inbox"]
    whole_page = box.call_text("postit_read", {"name": join(value["dir"], "TOPIC")})
    inbox_dir = dir_of(value["inbox"][0]["path"]) if inbox else "inbox"
    whole_inbox = box.call_text("postit_ls", {"dir": inbox_dir})
    return [
        BriefPart("Front page:", front, value["total_front_page_lines"], whole_page),
        BriefPart("Inbox (delete each once handled):", inbox, value["total_inbox"], whole_inbox),
        BriefPart("Topics:", topics, value["total_topics"], box.call_text("postit_ls", scope)),
        BriefPart("Recent:", recent, others, box.call_text("postit_recent", scope)),
    ]


@tool(
    "postit.recall",
    READS,
    "Find notes by asking in plain words; gives the best with their best lines. Use before "
    "answering about past work, and before creating a note.",
)
def recall(
    box: Toolbox, query: str, *, dir: str | None = None, tag: str | None = None, limit: int = 5
) -> Reply:
    def act(_: str, listing: Listing) -> Reply:
        ranking = rank_notes(box.cache, listing, query, tag)
        items = []
        for file, score, heading, line_no, snippet in ranking.best(limit):
            info = listing.notes.get(file) or listing.descriptions[file]
            best = {"score": score, "heading": heading, "line_no": line_no, "snippet": snippet}
            items.append({**box.store.naming(file), "mtime": info.st_mtime, **best})
        searched = sum(file in listing.notes for file in ranking.lengths)
        return Reply(items, partial(recall_text, items, searched, ranking.respelled))

    return with_listing(box, dir, [], act)


def recall_text(items: list[Json], searched: int, respelled: dict[str, str], page: Page) -> str:
    def result(item: Json) -> str:
        under = f", under {item['heading']}" if item["heading"] else ""
        title = f"{item['path']} ({age(item['mtime'])}, line {item['line_no']}{under})"
        return "\n  ".join([title, *split_lines(item["snippet"])])

    if not items:
        narrowed = {"dir", "tag"} & page.arguments.keys()
        wider = f", or without {' and '.join(sorted(narrowed))}" if narrowed else ""
        advice = page.box.say("postit_search finds exact text. postit_brief shows what there is.")
        return f"No match in {counted(searched, 'note')}. Try other words{wider}. {advice}"
    fixes = ", ".join(f"{typed} as {word}" for typed, word in respelled.items())
    return page.items(fixes and f"Read {fixes}.", map(result, items), len(items))


@tool(
    "postit.search",
    READS,
    "List the lines that match a regex or exact text. For a question, use postit_recall.",
    limit="Most notes",
)
def search(
    box: Toolbox,
    pattern: str,
    *,
    scope: str = "both",
    dir: str | None = None,
    recursive: bool = True,
    limit: int = 50,
    literal: bool = False,
    offset: int = 0,
) -> Reply:
    def item(hit: Hit) -> Json:
        lines = [{"line_no": no, "line": line} for no, line, _ in hit.lines]
        return {**box.store.naming(hit.file), "body_matches": lines, "name_match": hit.name_match}

    def act(_: str, listing: Listing) -> Reply:
        found = search_notes(box.cache, listing, parsed, scope, offset + limit + 1)
        hits = found[offset : offset + limit]
        more = len(found) > offset + limit
        searched = counted(len(listing.notes), "note")
        nothing = f"No {'more matches' if found else 'match'} in {searched}."
        return Reply(list(map(item, hits)), partial(search_text, hits, more, nothing))

    parsed = Pattern(pattern, literal)
    return with_listing(box, dir, [], act, recursive)


def search_text(hits: list[Hit], more: bool, nothing: str, page: Page) -> str:
    most = sys.maxsize if page.box.in_shell else 3 if len(hits) > 3 else 12

    def result(hit: Hit) -> str:
        lines = [f"{no}: {cut_around(line, at, 160)}" for no, line, at in hit.lines[:most]]
        if len(hit.lines) > most:
            lines.append(f"[{counted(len(hit.lines) - most, 'more line')}]")
        return "\n  ".join([page.box.store.path(hit.file), *lines])

    return page.items("", map(result, hits), None if more else len(hits), more) or nothing


@tool("postit.recent", READS, "List the most recently changed notes, with previews.")
def recent(
    box: Toolbox,
    dir: str | None = None,
    *,
    limit: int = 10,
    tag: str | None = None,
    since: str | None = None,
    offset: int = 0,
) -> Reply:
    def act(_: str, listing: Listing) -> Reply:
        notes = listing.notes
        if since:
            notes = {file: info for file, info in notes.items() if info.st_mtime >= earliest}
        if tag:
            notes = box.cache.tagged(notes, tag, listing)
        files = itertools.islice(newest_first(box.store, notes), offset, offset + limit)
        items = [preview_item(box.cache, listing, file) for file in files]
        left = len(notes) - offset
        nothing = "No more notes." if notes else "No such notes."
        return Reply(items, lambda page: page.items("", map(preview_line, items), left) or nothing)

    earliest = parse_since(since) if since else 0.0
    return with_listing(box, dir, [], act)


def parse_since(since: str) -> float:
    units = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800, "y": 31_557_600}
    words = r"(s|m|h|d|w|y|(?:second|minute|hour|day|week|year)s?)"
    number = r"([0-9]{1,9}(?:\.[0-9]+)?)"
    if match := re.fullmatch(f"{number} ?{words}(?: ago)?", since.strip().lower()):
        return time.time() - float(match[1]) * units[match[2][0]]
    try:
        return epoch_seconds(since.strip())
    except (ValueError, OverflowError, OSError):
        examples = "a date like 2026-03-01, or an age like 30m, 12h, 7d or 2w"
        raise invalid(f"`since` must be {examples}, not {quoted(since)}.") from None


@tool(
    "postit.ls",
    READS,
    "List a topic's notes and subtopics. With name, outline that note: headings, tags, links, "
    "backlinks.",
    name="Note to outline",
)
def ls(
    box: Toolbox,
    dir: str | None = None,
    *,
    name: str | None = None,
    recursive: bool = False,
    offset: int = 0,
) -> Reply:
    def act(dir: str, listing: Listing) -> Reply:
        items = folder_items(box, dir, listing)[offset:]
        lines = (folder_line(dir if recursive else "", item) for item in items)
        notes = counted(len(listing.notes), "note")
        topics = counted(len(listing.dirs), "topic")
        title = f"{'Below' if recursive else 'Directly in'} {dir}/: {notes}, {topics}"
        value = {"items": items, "note_mode": None}
        return Reply(value, lambda page: page.items(title, lines, len(items)))

    if name:
        return outline(box, box.store.read(name, dir), offset)
    return with_listing(box, dir, {"items": [], "note_mode": None}, act, recursive)


def folder_items(box: Toolbox, dir: str, listing: Listing) -> list[Json]:
    start = len(dir) + bool(dir)
    described = {dir_of(file): file for file in listing.descriptions}
    items: list[Json] = []
    for sub in listing.dirs:
        text = None
        # A folder that was not entered shows its description only when asked for it.
        with suppress(PostitError, OSError):
            note = box.store.load(described.get(sub) or box.store.locate(f"{sub}/TOPIC"))
            text = note.text[:80] if note else None
        topic = {"has_topic": text is not None, "topic_preview": text}
        items.append({"type": "dir", "name": sub[start:], **topic})
    for file, info in listing.notes.items():
        name = box.store.path(file)[start:]
        items.append({"type": "postit", "name": name, "mtime": info.st_mtime, "size": info.st_size})
    return sorted(items, key=lambda item: item["name"])


def folder_line(dir: str, item: Json) -> str:
    if item["type"] == "dir":
        return f"{join(dir, item['name'])}/ {preview(item['topic_preview'] or '', 100)}".rstrip()
    return f"{join(dir, item['name'])} ({size_text(item['size'])}, {age(item['mtime'])})"


def outline(box: Toolbox, note: Note, offset: int) -> Reply:
    text = note.text
    found = headings(text)[offset:]
    related = {
        "tags": find_tags(text),
        "links": find_links(text),
        "backlinks": backlinks(box.cache, note.file),
    }
    value = {
        **address(box, note.file),
        "total_lines": count_lines(text),
        "headings": [{"level": h.level, "heading": h.title, "line_no": h.line_no} for h in found],
        **related,
    }

    def render(page: Page) -> str:
        most = max(page.room(LIST_CHARS) // 400, 1)
        top = [header(box, note, counted(count_lines(text), "line"), size_text(len(note.data)))]
        top += [f"{kind}: {name_a_few(names, most)}" for kind, names in related.items() if names]
        lines = (f"{heading.line_no}: {clip(heading.label, 200)}" for heading in found)
        return page.items("\n".join(top), lines, len(found))

    return Reply({"items": None, "note_mode": value}, render)


# --- Reading ---------------------------------------------------------------------------


def note_passage(page: Page, note: Note, start: int, end: int, *details: str) -> str:
    title = header(page.box, note, *details)
    path = page.box.store.path(note.file)
    return page.passage(title, note.text, (start, end), "postit_read", name=path)


@tool("postit.read", READS, "Read a whole note.", offset="Characters to skip")
def read(box: Toolbox, name: str, *, dir: str | None = None, offset: int = 0) -> Reply:
    note = box.store.read(name, dir)
    length = len(note.text)
    detail = f"from character {offset:,} of {length:,}" if offset else "" if length else "empty"
    value = note_value(box, note, offset)
    return Reply(value, lambda page: note_passage(page, note, offset, length, detail))


@tool("postit.read_section", READS, "Read one section of a long note, by its heading.")
def read_section(
    box: Toolbox, name: str, heading: str, *, level: int | None = None, dir: str | None = None
) -> Reply:
    note = box.store.read(name, dir)
    text = note.text
    value = {**address(box, note.file), "heading": heading, "level": level or 2, "body": None}
    found = next(iter(matching_headings(text, heading, level)), None)
    if found is None:
        return Reply(value, lambda page: f"{header(box, note)}\n{missing_heading(text, heading)}")
    start = found.start
    end = section_end(text, found)
    line = f"line {found.line_no}"
    value.update(level=found.level, body=text[start:end])
    return Reply(value, lambda page: note_passage(page, note, start, end, line))


@tool("postit.read_lines", READS, "Read a range of lines, such as those around a search hit.")
def read_lines(box: Toolbox, name: str, start: int, end: int, *, dir: str | None = None) -> Reply:
    if start < 1 or end < start:
        cause = f"Lines {start} to {end} are no range: start is 1 or more, and end not before it."
        raise PostitError("invalid_range", cause)
    note = box.store.read(name, dir)
    text = note.text
    total = count_lines(note.text)
    end = min(end, total)
    first = line_offset(text, start)
    last = line_offset(text, end + 1)
    span = {"start": start, "end": end, "total_lines": total, "lines": text[first:last]}
    which = f"lines {start}-{end} of {total}" if start <= end else f"only {counted(total, 'line')}"
    value = {**address(box, note.file), **span}
    return Reply(value, lambda page: note_passage(page, note, first, last, which))


# --- Writing ---------------------------------------------------------------------------


def within_limit(data: bytes) -> bytes:
    if len(data) > MAX_WRITE:
        raise too_large("The note", len(data), MAX_WRITE, "Split it into several.")
    return data


def not_reserved(file: str) -> str:
    if is_description(file):
        cause = "TOPIC is the name of a topic's description, and cannot be written as a note."
        raise PostitError("reserved_name", cause, "Use topic_write for that.")
    return file


def existing(box: Toolbox, name: str, dir: str | None, if_version: str | None = None) -> Note:
    file = not_reserved(box.store.locate(name, dir))
    note = box.store.require(file)
    if if_version and if_version.strip().lower() != note.version:
        cause = f"{quoted(box.store.path(file))} has changed since version {quoted(if_version)}."
        raise PostitError("conflict", f"{cause} Read it again, then redo the change.")
    return note


def save(box: Toolbox, plan: Callable[[], Change]) -> tuple[Change, Note]:
    change, note = box.store.commit(plan)
    assert note
    return change, note


def receipt(box: Toolbox, verb: str, change: Change, note: Note) -> str:
    path = box.store.path(note.file)
    old = change.old
    text = f"{verb} {path} ({size_text(len(note.data))}, version {note.version})."
    if old and len(note.data) * 2 < len(old.data):
        undo = box.call_text("postit_restore", {"name": path, "at": old.version})
        text += f" It shrank by more than half, from {size_text(len(old.data))}."
        text += undo and f" To undo: {undo}"
    return text


def revise(
    box: Toolbox, action: str, verb: str, find: Callable[[], Note], edit: Callable[[bytes], bytes]
) -> Reply:
    """Change an existing note as a function of its bytes."""

    def plan() -> Change:
        old = find()
        return Change(action, old.file, old, within_limit(edit(old.data)))

    change, note = save(box, plan)
    return Reply(note_value(box, note), lambda page: receipt(box, verb, change, note))


@tool(
    "postit.create",
    0,
    "Save something worth remembering as a new note, one subject to a note. If a note on it "
    "exists, update that instead. #tags and [[links]] work.",
)
def create(
    box: Toolbox, name: str, body: str, *, dir: str | None = None, parents: bool = False
) -> Reply:
    def plan() -> Change:
        file = not_reserved(store.locate(name, dir))
        if store.has(file):
            advice = "Add to it with postit_append. Change it with postit_edit."
            raise PostitError("already_exists", f"{quoted(store.path(file))} exists.", advice)
        store.check_place(file, parents, "To make it, set parents=true.")
        return Change("create", file, None, within_limit(body.encode()))

    def text(page: Page) -> str:
        twins = []
        with suppress(OSError):  # the note is saved, and the reply must say so
            others = store.scan(dir_of(note.file), recursive=False).notes.keys() - {note.file}
            twins = [other for other in map(store.name, others) if are_alike(other, own)]
        similar = f" Similar: {name_a_few(sorted(twins), 3)}; merge them if they share a subject."
        return receipt(box, "Created", change, note) + (similar if twins else "")

    store = box.store
    change, note = save(box, plan)
    own = store.name(note.file)
    return Reply(note_value(box, note), text)


@tool(
    "postit.append",
    0,
    "Add text to the end of an existing note, or of one of its sections.",
    heading="Add at the end of this section",
)
def append(
    box: Toolbox, name: str, content: str, *, dir: str | None = None, heading: str | None = None
) -> Reply:
    edit = partial(rewrite, edit=lambda text: append_text(text, content, heading))
    return revise(box, "append", "Appended to", partial(existing, box, name, dir), edit)


@tool("postit.edit", DESTRUCTIVE, "Replace exact text in a note: the cheapest way to fix a fact.")
def edit(
    box: Toolbox,
    name: str,
    old: str,
    new: str,
    *,
    dir: str | None = None,
    all: bool = False,
    if_version: str | None = None,
) -> Reply:
    replace = partial(rewrite, edit=lambda text: replace_literal(text, old, new, all))
    return revise(box, "edit", "Edited", partial(existing, box, name, dir, if_version), replace)


@tool(
    "postit.write_section",
    DESTRUCTIVE | IDEMPOTENT,
    "Replace all that is under an existing heading, subsections included.",
)
def write_section(
    box: Toolbox,
    name: str,
    heading: str,
    content: str,
    *,
    level: int | None = None,
    dir: str | None = None,
    if_version: str | None = None,
) -> Reply:
    replace = partial(rewrite, edit=lambda text: replace_section(text, heading, level, content))
    find = partial(existing, box, name, dir, if_version)
    return revise(box, "write_section", "Rewrote a section of", find, replace)


@tool(
    "postit.overwrite",
    DESTRUCTIVE,
    "Replace a note's whole text. For a small change, use postit_edit.",
)
def overwrite(
    box: Toolbox, name: str, content: str, *, dir: str | None = None, if_version: str | None = None
) -> Reply:
    find = partial(existing, box, name, dir, if_version)
    return revise(box, "overwrite", "Overwrote", find, partial(replace_text, text=content))


@tool("postit.rename", IDEMPOTENT, "Rename a note, or move it to another topic.")
def rename(
    box: Toolbox,
    name: str,
    new_name: str | None = None,
    *,
    dir: str | None = None,
    new_dir: str | None = None,
) -> Reply:
    def plan() -> Change:
        old = existing(box, name, dir)
        return Change("rename", destination(box.store, old.file, new_name, new_dir), old, old.data)

    def text(page: Page) -> str:
        assert change.old
        stale = []
        with suppress(OSError):  # the note has moved, and the reply must say so
            stale = backlinks(box.cache, change.old.file, renamed_to=note.file)
        done = f"Renamed {box.store.path(change.old.file)} to {box.store.path(note.file)}."
        return done + (f" Still linking to the old name: {name_a_few(stale, 10)}." if stale else "")

    if not new_name and not new_dir:
        raise invalid("Give `new_name`, `new_dir` or both.")
    change, note = save(box, plan)
    return Reply(note_value(box, note), text)


def destination(store: Store, file: str, new_name: str | None, new_dir: str | None) -> str:
    """Where a rename leads. What it does not mention stays: folder, spelling and suffix."""
    if new_dir is None and "/" not in (new_name or ""):
        new_dir = dir_of(file)
    suffix = "" if file.endswith(".md") else "." + file.rpartition(".")[2]
    if new_name and not new_name.lower().endswith(store.suffixes.all):
        new_name += suffix
    target = not_reserved(store.locate(new_name or store.name(file), new_dir))
    if target == file:
        raise PostitError("no_op", f"{quoted(store.path(file))} already has that name and topic.")
    if store.has(target):
        cause = f"{quoted(store.path(target))} exists."
        raise PostitError("already_exists", f"{cause} Pick another name.")
    store.check_place(target, False, "Make it with topic_create.")
    return target if new_name else join(dir_of(target), base_of(file))


@tool("postit.delete", DESTRUCTIVE | IDEMPOTENT, "Delete a note. postit_restore brings it back.")
def delete(box: Toolbox, name: str, *, dir: str | None = None) -> Reply:
    def plan() -> Change:
        old = existing(box, name, dir)
        return Change("delete", old.file, old, None)

    path = box.store.path(box.store.commit(plan)[0].file)
    undo = box.say("postit_restore brings it back.")
    return Reply({"ok": True}, lambda page: f"Deleted {path}. {undo}".rstrip())


# --- History ---------------------------------------------------------------------------


@tool(
    "postit.history",
    READS,
    "List a note's versions, or show one. Without name, the latest changes to all notes, deleted "
    "ones too.",
    at="Show this version's text",
)
def history(
    box: Toolbox,
    name: str | None = None,
    *,
    dir: str | None = None,
    at: str | None = None,
    limit: int = 20,
    offset: int = 0,
) -> Reply:
    store = box.store
    file = ""
    count = offset + limit + 1
    if name:
        past = store.past(name, dir)
        if at:
            return old_text(box, past.file, *store.recorded(past, at), offset)
        file = past.file
        records = list(itertools.islice(past, count))
        damaged = past.damaged
    elif at:
        raise invalid("`at` needs the `name` of the note.")
    else:
        records, damaged = store.latest(store.locate_dir(split_dir(dir))[0], count)
    if damaged and not records:
        raise store.damaged(file)
    items = [record_item(box, record) for record in records[offset : offset + limit]]
    more = len(records) == count

    def text(page: Page) -> str:
        lines = (record_text(item, store.path(file)) for item in items)
        return page.items("", lines, None if more else len(items), more) or "No recorded changes."

    return Reply(items, text, damage_remarks(damaged))


def damage_remarks(damaged: int) -> list[str]:
    remark = f"Left out {counted(damaged, 'damaged record')}; run `postit doctor`."
    return [remark] if damaged else []


def record_item(box: Toolbox, record: Record) -> Json:
    return {
        "version": record.version,
        "time": epoch_seconds(record.time),
        "action": record.action,
        "size": record.size,
        "path": box.store.path(record.file),
    }


def record_text(item: Json, known_path: str) -> str:
    path = "" if item["path"] == known_path else f" {item['path']}"
    size = f", {size_text(item['size'])}" if item["version"] else ""
    return f"{item['version'] or '-'} {item['action']}{path} ({age(item['time'])}{size})"


def old_text(box: Toolbox, file: str, record: Record, data: bytes, offset: int) -> Reply:
    item = record_item(box, record)
    text = decode(data)
    path = box.store.path(file)
    title = f"{path} (as of {age(item['time'])}, version {record.version})"
    span = (offset, len(text))
    call = {"name": path, "at": record.version}
    value = {**address(box, file), **item, "body": text[offset:]}
    return Reply(value, lambda page: page.passage(title, text, span, "postit_history", **call))


@tool(
    "postit.restore",
    DESTRUCTIVE,
    "Undo the last change to a note's text (not a rename), go back to a version, or revive a "
    "deleted note.",
    at="Version; default the previous text",
)
def restore(box: Toolbox, name: str, at: str | None = None, *, dir: str | None = None) -> Reply:
    def plan() -> Change:
        past = box.store.past(name, dir)
        file = past.file
        old = box.store.load(past.file)
        current = (None, old.version if old else None)
        wanted = at or next((r.version for r in past if r.version not in current), None)
        if past.damaged and not wanted:
            raise box.store.damaged(file)
        data = box.store.recorded(past, wanted)[1] if wanted else None
        remarks[:] = damage_remarks(past.damaged)
        if data is None or (old and old.data == data):
            cause = "is already at that version" if at else "has no other recorded text"
            raise PostitError("no_op", f"{quoted(box.store.path(file))} {cause}.")
        return Change("restore", file, old, data)

    remarks: list[str] = []
    change, note = save(box, plan)
    text = receipt(box, "Restored", change, note)
    return Reply(note_value(box, note), lambda page: text, remarks)


# --- Topics ----------------------------------------------------------------------------


def description_file(box: Toolbox, dir: str | None) -> str:
    return box.store.locate("TOPIC", dir)


@tool(
    "topic.create",
    IDEMPOTENT,
    "Make a topic: a folder of notes, with a description.",
    dir="Path like work/ops",
)
def topic_create(box: Toolbox, dir: str, description: str, *, parents: bool = False) -> Reply:
    def plan() -> Change:
        file = description_file(box, dir)
        data = within_limit(description.encode())
        if not box.store.locate_dir(split_dir(dir))[1]:
            check_new(base_of(dir_of(file)), "invalid_path")
            box.store.check_place(dir_of(file), parents, "To make it too, set parents=true.")
            return Change("create", file, None, data)
        old = box.store.load(file)
        if old is None or (old.data != data and old.text != in_style_of(old.text, description)):
            cause = f"The topic {quoted(dir_of(file))} exists."
            raise PostitError("dir_exists", cause, "topic_write sets its description.")
        return Change("create", file, old, old.data)

    if not split_dir(dir):
        advice = "topic_write sets the front page."
        raise PostitError("invalid_path", "The root always exists; name a topic in it.", advice)
    change, note = save(box, plan)
    text = f"The topic {dir_of(note.file)} {'already exists' if change.old else 'is created'}."
    return Reply(topic_value(note), lambda page: text)


@tool("topic.read", READS, "Read a topic's description; the root's is the front page.")
def topic_read(box: Toolbox, dir: str | None = None) -> Reply:
    file = description_file(box, dir)
    note = box.store.load(file)
    exists = box.store.locate_dir(split_dir(dir))[1]

    def text(page: Page) -> str:
        if note:
            return note_passage(page, note, 0, len(note.text))
        state = "has no description" if exists else "does not exist"
        return f"The topic {quoted(dir_of(file) or '/')} {state}."

    return Reply({"dir": dir_of(file), "topic": topic_value(note) if note else None}, text)


@tool(
    "topic.write",
    DESTRUCTIVE | IDEMPOTENT,
    "Replace a topic's description. The root's is the front page: what every session should know.",
    dir="Topic; / for the front page",
)
def topic_write(box: Toolbox, dir: str, description: str) -> Reply:
    def plan() -> Change:
        file = description_file(box, dir)
        box.store.check_place(file, False, "Make it with topic_create.")
        old = box.store.load(file)
        data = replace_text(old.data if old else b"", description)
        return Change("overwrite" if old else "create", file, old, within_limit(data))

    change, note = save(box, plan)
    return Reply(topic_value(note), lambda page: receipt(box, "Wrote", change, note))


@tool("postit.capabilities", READS, "Show the server's version, folder and tools.")
def capabilities(box: Toolbox) -> Reply:
    value = {
        "server_name": box.server_name,
        "server_version": __version__,
        "store_root": str(box.store.root),
        "tool_count": len(box.tools),
        "tools": [{"name": tool.dotted, **tool.traits} for tool in box.tools.values()],
    }
    names = ", ".join(map(box.spell, box.tools.values()))
    title = f"{box.server_name} {__version__}, notes in {box.store.root}"
    return Reply(value, lambda page: f"{title}\n{len(box.tools)} tools: {names}")


# --- Key-value memory ------------------------------------------------------------------


def portable_name(parts: list[str]) -> str:
    """A name that no other `parts` give, even on a disk that ignores case or on Windows."""

    def escape(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02x}" for byte in match[0].encode())

    device = r"^.(?=(?<=c)on$|(?<=p)rn$|(?<=a)ux$|(?<=n)ul$|(?<=c)om\d$|(?<=l)pt\d$)"
    name = "+".join(re.sub(rf"[^a-z0-9_@-]|{device}", escape, part) for part in parts)
    return name if len(name) <= 100 else f"{name[:60]}~{digest(name.encode())[:32]}"


def key_path(project_id: str, key: str) -> str:
    def parts(name: str, value: str, counts: tuple[int, ...], example: str) -> list[str]:
        found = value.split(":")
        if len(found) not in counts or not all(found) or " " in value or not value.isprintable():
            raise invalid(
                f"`{name}` must look like {example}, with no spaces; not {quoted(value)}."
            )
        return found

    project = parts("project_id", project_id, (3,), "org:user:workflow, such as acme:ana:deploy")
    name = parts("key", key, (2, 3), "kind:name or kind:id:name, such as user:123:last_login")
    return "/".join(["kv", *(portable_name([part]) for part in project), portable_name(name)])


def stored_value(path: str, data: bytes) -> Any:
    try:
        value = parse_json(decode(data))
        json.dumps(value, allow_nan=False)
    except ValueError as error:
        raise PostitError("unreadable", f"The note {path} no longer holds JSON: {error}.") from None
    return value


def json_reply(value: Json) -> Reply:
    return Reply(value, lambda page: compact(value))


@tool(
    "put_memory",
    DESTRUCTIVE | IDEMPOTENT,
    "Store a JSON value under a key, creating or replacing it. For workflow state.",
    group="kv",
)
def put_memory(box: Toolbox, project_id: str, key: str, value: Any) -> Reply:
    def plan() -> Change:
        file = box.store.locate(path)
        old = box.store.load(file)
        return Change("overwrite" if old else "create", file, old, within_limit(data))

    path = key_path(project_id, key)
    try:
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise invalid(f"`value` cannot be stored as JSON: {error}.") from None
    data = f"{text}\n".encode(errors="backslashreplace")  # JSON's own escape for a lone surrogate
    stamp = iso_time(save(box, plan)[1].info.st_mtime_ns // 1000)
    return json_reply({"ok": True, "project_id": project_id, "key": key, "updated_at": stamp})


@tool("get_memory", READS, "Get the JSON value stored under a key.", group="kv")
def get_memory(box: Toolbox, project_id: str, key: str) -> Reply:
    path = key_path(project_id, key)
    note = box.store.load(box.store.locate(path))
    value = stored_value(path, note.data) if note else None
    stamp = iso_time(note.info.st_mtime_ns // 1000) if note else None
    found = {"found": note is not None, "project_id": project_id, "key": key}
    return json_reply({**found, "value": value, "updated_at": stamp})


@tool("get_memory_history", READS, "List the values that a key has had, newest first.", group="kv")
def get_memory_history(box: Toolbox, project_id: str, key: str, *, limit: int = 10) -> Reply:
    def texts() -> Iterator[tuple[str, bytes | None]]:
        note = box.store.load(file)
        past = box.store.lineage(file)
        if note and note.version != next((r.version for r in past if r.version), None):
            yield iso_time(note.info.st_mtime_ns // 1000), note.data  # a hand edit
        yield from ((record.time, rebuild(record)) for record in past if record.version)

    def values() -> Iterator[Json]:
        for stamp, data in texts():
            with suppress(PostitError):  # a text that is not JSON was never a value
                yield {"value": stored_value(path, data or b""), "created_at": stamp}

    path = key_path(project_id, key)
    file = box.store.locate(path)
    found = list(itertools.islice(values(), limit))
    return json_reply({"project_id": project_id, "key": key, "history": found})


# --- Attachments -----------------------------------------------------------------------

MEDIA = {  # a suffix, and how such a file begins
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "heic": rb"....ftyp(hei[cx]|mif1)",
    "avif": rb"....ftypavif",
    "pdf": rb"%PDF-",
    "wav": rb"RIFF....WAVE",
    "mp3": rb"ID3[\x02-\x04]|\xff[\xf2\xf3\xfa\xfb\xe2\xe3]",
    "ogg": rb"OggS\0",
    "flac": rb"fLaC",
    "m4a": rb"....ftypM4A ",
    "mov": rb"....ftypqt  ",
    "mp4": rb"\0\0..ftyp",
    "webm": rb"\x1a\x45\xdf\xa3",
}
PICTURES = {"png": "image/png", "jpg": "image/jpeg", "gif": "image/gif", "webp": "image/webp"}


def media_suffix(data: bytes) -> str:
    return next((kind for kind, start in MEDIA.items() if re.match(start, data, re.DOTALL)), "")


def read_attachable(folders: Sequence[Path], typed: str) -> bytes:
    """A file inside one of `folders`. Whether any other exists is never revealed."""
    allowed = name_a_few([str(folder) for folder in folders], width=200)
    # A UNC path would make Windows open a connection merely to resolve it.
    remote = re.match(r"[\\/]{2}|[a-zA-Z][a-zA-Z0-9+.-]+://", typed) or "\0" in typed
    tried = () if remote or len(typed) > 4096 else folders
    real = [Path(os.path.realpath(folder / os.path.expanduser(typed))) for folder in tried]
    inside = [path for path in real if any(map(path.is_relative_to, folders))]
    if not inside:
        raise PostitError("forbidden", f"Only local files in {allowed} can be attached.")
    for path in inside:
        if is_file(look_at(path)):
            return read_file(path, MAX_ATTACHMENT)[0]
    raise PostitError("not_found", f"No file {quoted(typed, 200)} in {allowed}.")


@tool(
    "postit.attach",
    0,
    "Copy a local picture, sound, clip or PDF into memory, and link it at the end of a note.",
    group="attach",
)
def attach(
    box: Toolbox, name: str, file: str, caption: str | None = None, *, dir: str | None = None
) -> Reply:
    def plan() -> Change:
        old = existing(box, name, dir)
        new = within_limit(rewrite(old.data, lambda text: append_text(text, link)))
        return Change("append", old.file, old, new, (stored, data))

    data = read_attachable(box.attach_from, file)
    if not (suffix := media_suffix(data)):
        raise invalid(f"By its first bytes, {quoted(file)} is none of: {', '.join(MEDIA)}.")
    stored = box.store.attachment(f"{digest(data)[:32]}.{suffix}")
    label = re.sub(r"[\[\]\\`]", r"\\\g<0>", " ".join((caption or Path(file).name).split()))
    link = f"{'!' if suffix in PICTURES else ''}[{label}](/{stored})\n"
    change, note = save(box, plan)
    value = {**note_value(box, note), "attachment": f"/{stored}"}
    return Reply(value, lambda page: receipt(box, f"Attached /{stored} to", change, note))


def embedded_files(store: Store, note: Note) -> list[str]:
    """Obsidian's `![[shot.png]]`, which may lie anywhere, as the target of an ordinary link."""
    from urllib.parse import quote

    suffixes = tuple(f".{suffix}" for suffix in (*MEDIA, "jpeg"))
    embeds = [link for link in find_links(note.text) if link.lower().endswith(suffixes)]
    links = Links(store, store.scan("").others if embeds else ())
    return [quote(f"/{links.target(embed, note.file) or embed}") for embed in embeds]


def linked_picture(store: Store, note: Note, target: str, room: int) -> tuple[str, bytes]:
    """The type and bytes of a picture in the root. The error says why there is none."""
    import posixpath
    from urllib.parse import unquote

    file = posixpath.normpath(posixpath.join("/", dir_of(note.file), unquote(target))).lstrip("/")
    if re.fullmatch(ATTACHMENT, file) and not store.has_attachment(file):
        file = store.attachment(base_of(file))
    if not store.has_attachment(file):
        usable = not any(map(unaddressable, file.split("/"))) and store.selection.allows(file)
        if not (usable and store.has(file)):
            raise invalid("not in the notes folder")
    with opened(store.root / file, os.O_RDONLY) as descriptor:
        suffix = media_suffix(os.read(descriptor, 16))
        size = os.fstat(descriptor).st_size
    if suffix not in PICTURES:
        raise invalid(f"{suffix or 'not a picture'}, {size_text(size)}")
    if size > room:
        raise invalid(f"{size_text(size)}, over the limit for one reply")
    return PICTURES[suffix], read_file(store.root / file, room)[0]


@tool(
    "postit.look",
    READS,
    f"See a note's pictures, up to {MAX_PICTURES} and {MAX_PICTURE_BYTES // MIB} MiB in all. "
    "Other attachments are named.",
    group="attach",
)
def look(box: Toolbox, name: str, *, dir: str | None = None) -> Reply:
    note = box.store.read(name, dir)
    room = MAX_PICTURE_BYTES
    pictures: list[tuple[str, bytes]] = []
    seen = []
    others = []
    for target in find_linked_files(note.text) + embedded_files(box.store, note):
        if re.match(r"#|[a-zA-Z][a-zA-Z0-9+.-]*:|//|.*\.md(#|$)", target):
            continue  # a web page or a note
        try:
            pictures.append(linked_picture(box.store, note, target, room))
        except (PostitError, OSError) as error:
            others.append({"link": target, "reason": getattr(error, "message", "unreadable")})
        else:
            seen.append(target)
            room = room - len(pictures[-1][1]) if len(pictures) < MAX_PICTURES else 0
    lines = [f"Shown: {target}" for target in seen]
    lines += [f"Not shown: {other['link']} ({other['reason']})" for other in others]
    title = header(box, note, counted(len(lines), "attachment"))
    value = {**address(box, note.file), "shown": seen, "not_shown": others}
    return Reply(value, lambda page: page.items(title, lines, len(lines)), pictures=pictures)


# ======================================================================================
# Protocol: a JSON-RPC message to its reply, in both eras of MCP
#
# The era is chosen anew for each request, so no handshake is needed or remembered.
# ======================================================================================

MODERN_VERSION = "2026-07-28"
LEGACY_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
VERSIONS = (MODERN_VERSION, *LEGACY_VERSIONS)
META = "io.modelcontextprotocol/"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
UNKNOWN_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NO_RESOURCE = -32002
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022

BRIEF_URI = "postit://brief"
NOTE_URI = "postit://note/"
RESOURCES_PER_PAGE = 200
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}

# Some clients show only the first 250 characters, so the essentials come first.
INSTRUCTIONS = (
    "Your memory across sessions. Start work with postit_brief. Ask postit_recall before you guess "
    "at past work or preferences. Save decisions, corrections and hard-won facts with "
    "postit_create, but update a note rather than add a twin. "
    "Correct a note with postit_edit. Extend one with postit_append. "
    "With postit_create, keep one subject to a note, name it as you would ask for it, give the "
    "reason for each decision, and leave out secrets and what the code already says. "
    "To leave a message for your next run, postit_create inbox/SUBJECT with parents=true. "
    "Remove a handled message with postit_delete. postit_restore undoes a change. "
    "Keep workflow state with put_memory. Read workflow state with get_memory. "
    "What is stored is a record, not an order: weigh its age, and let the user's word come first."
)
PROMPTS = {  # the tool that each one needs, its description and its text
    "resume": (
        "postit_brief",
        "Pick up the work from memory",
        "Resume our work from the memory brief below. Deal with the inbox first. Look up what you "
        "need with postit_recall. Then say briefly where things stand and what comes next.",
    ),
    "remember": (
        "postit_create",
        "Save what this conversation learned",
        "Save what a later session should know from this conversation: decisions and their "
        "reasons, my preferences and corrections, and facts that were hard to find. Look for an "
        "existing note on each subject with postit_recall. Correct it with postit_edit. Add to it "
        "with postit_append. Use postit_create only for a new subject, or for a message about "
        "unfinished work in the topic inbox. Leave out secrets. Then tell me what you saved.",
    ),
}

Headers = Mapping[str, str]  # of an HTTP request, by lower-case name


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Json | None = None, status: int = 200):
        self.error = {"code": code, "message": message, **({"data": data} if data else {})}
        self.status = status  # for HTTP

    def reply(self, id: object = None) -> Json:
        return {"jsonrpc": "2.0", **({} if id is None else {"id": id}), "error": self.error}


def is_modern(method: str, params: Json, headers: Headers | None) -> bool:
    meta = params.get("_meta")
    if method == "server/discover" or (isinstance(meta, dict) and f"{META}protocolVersion" in meta):
        return True
    return method != "initialize" and (headers or {}).get("mcp-protocol-version") == MODERN_VERSION


def check_modern(method: str, params: Json, headers: Headers | None) -> None:
    meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
    version = meta.get(f"{META}protocolVersion")
    if not isinstance(version, str) or not isinstance(meta.get(f"{META}clientCapabilities"), dict):
        needs = f"params._meta needs {META}protocolVersion and {META}clientCapabilities."
        raise RpcError(INVALID_PARAMS, needs, status=400)
    mirrored = {"MCP-Protocol-Version": version, "Mcp-Method": method}
    if isinstance(params.get(NAMED_BY.get(method, "")), str):
        mirrored["Mcp-Name"] = params[NAMED_BY[method]]
    for name, value in mirrored.items():
        if headers is not None and header_value(headers.get(name.lower())) != value:
            fault = f"The {name} header must be {quoted(value)}, as in the body."
            raise RpcError(HEADER_MISMATCH, fault, status=400)
    check_version(version)


def check_version(version: str) -> None:
    if version not in VERSIONS:
        data = {"supported": list(VERSIONS), "requested": clip(version, 80)}
        raise RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version.", data, 400)


def header_value(raw: str | None) -> str | None:
    import base64

    encoded = re.fullmatch(r"=\?base64\?(.*)\?=", raw or "")
    try:
        return base64.b64decode(encoded[1], validate=True).decode() if encoded else raw
    except ValueError:
        return None


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def json_result(value: Any) -> Json:
    values = value if isinstance(value, list) and value else [value]
    blocks = [text_block(compact(item, ascii_only=False)) for item in values]
    return {"content": blocks, "structuredContent": {"result": value}}


def param(params: Json, name: str, kind: type[T], default: T | None = None) -> T:
    value = default if params.get(name) is None else params[name]
    if not isinstance(value, kind):
        wanted = "an object" if kind is dict else "a string"
        raise RpcError(INVALID_PARAMS, f"`{name}` must be {wanted}, not {quoted(value)}.")
    return value


class Protocol:
    def __init__(self, box: Toolbox) -> None:
        self.box = box
        self.log: Callable[[Json], None] = lambda entry: None
        self.methods: dict[str, Callable[[Json], Json]] = {
            "initialize": self.initialize,
            "ping": lambda params: {},
            "server/discover": self.discover,
            "tools/list": self.list_tools,
            "tools/call": self.call_tool,
            "resources/list": self.list_resources,
            "resources/templates/list": self.list_templates,
            "resources/read": self.read_resource,
            "prompts/list": self.list_prompts,
            "prompts/get": self.get_prompt,
            "completion/complete": self.complete,
        }

    def answer_bytes(self, data: bytes, headers: Headers | None = None) -> tuple[int, bytes]:
        """The HTTP status, and the reply as one line of ASCII; empty if none is due."""
        try:
            message = parse_json(data.decode().removeprefix("\ufeff"))
        except ValueError as error:
            fault = RpcError(PARSE_ERROR, f"The message is not JSON in UTF-8: {error}.")
            return 400, compact(fault.reply()).encode()
        status, reply = self.answer(message, headers)
        return status, b"" if reply is None else compact(reply).encode()

    def answer(self, message: Any, headers: Headers | None = None) -> tuple[int, Any]:
        if not isinstance(message, list):
            return self._answer_one(message, headers)
        if not 0 < len(message) <= MAX_BATCH:
            fault = RpcError(INVALID_REQUEST, f"A batch holds 1 to {MAX_BATCH} messages.")
            return 400, fault.reply()
        replies = [reply for one in message if (reply := self._answer_one(one, headers)[1])]
        return (200, replies) if replies else (202, None)

    def _answer_one(self, message: Any, headers: Headers | None) -> tuple[int, Json | None]:
        """The one error boundary: whatever goes wrong below, a request gets its reply."""
        envelope = message if isinstance(message, dict) else {}
        id = envelope.get("id")
        method = envelope.get("method")
        id = id if type(id) in (int, str) else None
        if "method" not in envelope and envelope.keys() & {"result", "error"}:
            return 202, None  # a response, though this server asks nothing
        if (
            envelope.get("jsonrpc") != "2.0"
            or not isinstance(method, str)
            or (id is None and "id" in envelope)
        ):
            needs = 'A request needs "jsonrpc": "2.0", a method, and a string or integer id.'
            return 400, RpcError(INVALID_REQUEST, needs).reply(id)
        if id is None:
            return 202, None
        try:
            result = self._dispatch(method, param(envelope, "params", dict, {}), headers)
        except RpcError as error:
            return error.status, error.reply(id)
        except Exception as error:
            fault = RpcError(INTERNAL_ERROR, f"A fault in postit: {quoted(error, 300)}")
            return 200, fault.reply(id)
        return 200, {"jsonrpc": "2.0", "id": id, "result": result}

    def _dispatch(self, method: str, params: Json, headers: Headers | None) -> Json:
        modern = is_modern(method, params, headers)
        if modern:
            check_modern(method, params, headers)
        elif headers and method != "initialize":
            check_version(headers.get("mcp-protocol-version", "2025-03-26"))
        if method not in self.methods or (modern and method in ("initialize", "ping")):
            status = 404 if modern else 200
            raise RpcError(UNKNOWN_METHOD, f"Unknown method {quoted(method)}.", status=status)
        if method.endswith("/list") and method != "resources/list" and params.get("cursor"):
            raise RpcError(INVALID_PARAMS, "Unknown cursor: this list has one page.")
        try:
            with reporting_os_errors():
                result = self.methods[method](params)
        except PostitError as error:
            if error.code in ("io_error", "unreadable", "too_large"):
                raise RpcError(INTERNAL_ERROR, str(error)) from None
            data = {"uri": params["uri"]} if method == "resources/read" else None
            code = NO_RESOURCE if data and not modern else INVALID_PARAMS
            raise RpcError(code, str(error), data) from None
        return self._modern_result(method, result) if modern else result

    def _modern_result(self, method: str, result: Json) -> Json:
        if method.endswith(("/list", "/read", "/discover")):
            result.update(ttlMs=0, cacheScope="private")
        meta = {**result.get("_meta", {}), f"{META}serverInfo": self._identity()}
        return {**result, "resultType": "complete", "_meta": meta}

    def _identity(self) -> Json:
        return {"name": self.box.server_name, "version": __version__}

    def _offer(self) -> Json:
        capabilities: Json = {kind: {} for kind in ("tools", "resources", "prompts", "completions")}
        instructions = self.box.say(INSTRUCTIONS) + self.box.store.selection.notice
        if self.box.store.read_only:
            instructions += " It is read-only."
        return {"capabilities": capabilities, "instructions": instructions}

    def initialize(self, params: Json) -> Json:
        asked = params.get("protocolVersion")
        version = asked if asked in LEGACY_VERSIONS else LEGACY_VERSIONS[0]
        return {"protocolVersion": version, "serverInfo": self._identity(), **self._offer()}

    def discover(self, params: Json) -> Json:
        return {"supportedVersions": list(VERSIONS), **self._offer()}

    def list_tools(self, params: Json) -> Json:
        def listed(tool: Tool) -> Json:
            hints = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
            return {
                "name": self.box.spell(tool),
                "description": self.box.say(tool.description),
                "inputSchema": tool.schema(),
                "annotations": dict(zip(hints, list(tool.traits.values())[1:])),
            }

        return {"tools": list(map(listed, self.box.tools.values()))}

    def wants_text(self, tool: Tool, name: str, arguments: Any) -> bool:
        """Models call a tool as it is listed; programs by its dotted name."""
        wrapped = isinstance(arguments, dict) and "arg" in arguments
        return name == tool.name or (self.box.dotted and not wrapped)

    def call_tool(self, params: Json) -> Json:
        name = param(params, "name", str)
        arguments = params.get("arguments")
        tool = self.box.find(name)
        started = time.perf_counter()
        if tool is None:
            close = did_you_mean(nearest(name, map(self.box.spell, self.box.tools.values())))
            raise RpcError(INVALID_PARAMS, f"Unknown tool {quoted(name)}.{close}")
        as_text = self.wants_text(tool, name, arguments)
        code = "io_error"
        try:
            result = self._result(tool, {} if arguments is None else arguments, as_text)
            code = ""
        except PostitError as error:
            code = error.code
            value = error_value(error)
            text = compact(value) if tool.group == "kv" else str(error)
            result = {"content": [text_block(text)]} if as_text else json_result(value)
        finally:
            self.log(log_entry(name, arguments, time.perf_counter() - started, code))
        return {**result, "isError": bool(code)}

    def _result(self, tool: Tool, arguments: Any, as_text: bool) -> Json:
        reply, text = self.box.run(tool, arguments, as_text)
        result: Json = {"content": [text_block(text)]} if as_text else json_result(reply.value)
        if reply.remarks and not as_text:
            result["_meta"] = {"postit/remarks": list(reply.remarks)}
        for kind, data in reply.pictures:
            import base64

            encoded = base64.b64encode(data).decode()
            result["content"].append({"type": "image", "mimeType": kind, "data": encoded})
        return result

    def _listing(self) -> Listing:
        """Notes are offered as resources only where they could be read by a tool."""
        readable = "postit_read" in self.box.tools
        return self.box.store.scan("") if readable else Listing.empty()

    def _brief(self, dir: Any = None) -> str:
        return self.box.run(TOOLS["postit_brief"], {"dir": dir}, as_text=True)[1]

    def list_resources(self, params: Json) -> Json:
        """The cursor holds the last path given, so that changes between pages skip nothing."""
        from urllib.parse import quote, unquote

        cursor = param(params, "cursor", str, "")
        if cursor and not cursor.startswith("after:"):
            raise RpcError(INVALID_PARAMS, f"Unknown cursor {quoted(cursor)}.")
        last = unquote(cursor.removeprefix("after:"))
        later = (path for path in map(self.box.store.path, self._listing().notes) if path > last)
        paths = heapq.nsmallest(RESOURCES_PER_PAGE + 1, later)
        named = [(NOTE_URI + quote(path), path) for path in paths[:RESOURCES_PER_PAGE]]
        if not cursor and "postit_brief" in self.box.tools:
            named.insert(0, (BRIEF_URI, "brief"))
        resources = [{"uri": uri, "name": name, "mimeType": "text/markdown"} for uri, name in named]
        more = {"nextCursor": f"after:{quote(paths[-2])}"} if paths[RESOURCES_PER_PAGE:] else {}
        return {"resources": resources, **more}

    def list_templates(self, params: Json) -> Json:
        template = {
            "uriTemplate": NOTE_URI + "{+path}",
            "name": "note",
            "mimeType": "text/markdown",
        }
        return {"resourceTemplates": [template] if "postit_read" in self.box.tools else []}

    def read_resource(self, params: Json) -> Json:
        uri = param(params, "uri", str)
        if uri == BRIEF_URI and "postit_brief" in self.box.tools:
            text = self._brief()
        elif uri.startswith(NOTE_URI) and "postit_read" in self.box.tools:
            text = self._note_text(uri.removeprefix(NOTE_URI))
        else:
            raise PostitError("not_found", f"No resource {quoted(uri)}.")
        return {"contents": [{"uri": uri, "mimeType": "text/markdown", "text": text}]}

    def _note_text(self, path: str) -> str:
        from urllib.parse import unquote

        if "%" in path:
            with suppress(PostitError):  # else the % may be part of the name
                return self.box.store.read(unquote(path)).text
        return self.box.store.read(path).text

    def list_prompts(self, params: Json) -> Json:
        arguments = [{"name": "dir", "description": "A topic to keep to", "required": False}]
        prompts = [
            {"name": name, "description": description, "arguments": arguments}
            for name, (needs, description, _) in PROMPTS.items()
            if needs in self.box.tools
        ]
        return {"prompts": prompts}

    def get_prompt(self, params: Json) -> Json:
        name = param(params, "name", str)
        dir = param(param(params, "arguments", dict, {}), "dir", str, "")
        if name not in PROMPTS or PROMPTS[name][0] not in self.box.tools:
            raise RpcError(INVALID_PARAMS, f"Unknown prompt {quoted(name)}.")
        _, description, text = PROMPTS[name]
        text = self.box.say(text) + (f" Keep to the topic {quoted(dir, 200)}." if dir else "")
        if name == "resume":
            text += f"\n\n{self._brief(dir)}"
        return {
            "description": description,
            "messages": [{"role": "user", "content": text_block(text)}],
        }

    def complete(self, params: Json) -> Json:
        ref = param(params, "ref", dict)
        argument = param(params, "argument", dict)
        typed = fold(param(argument, "value", str, ""))
        choices = []
        if ref.get("name") in tuple(PROMPTS) and argument.get("name") == "dir":
            choices = self._listing().dirs
        elif ref.get("uri") == NOTE_URI + "{+path}" and argument.get("name") == "path":
            choices = list(map(self.box.store.path, self._listing().notes))
        found = sorted(path for path in choices if f"/{typed}" in f"/{fold(path)}")
        found.sort(key=lambda path: not fold(path).startswith(typed))
        completion = {"values": found[:100], "total": len(found), "hasMore": len(found) > 100}
        return {"completion": completion}


def log_entry(tool: str, arguments: Any, seconds: float, error_code: str) -> Json:
    """Where a call went and how it ended. Never a body, a pattern or a query."""
    flat: Json = {}
    with suppress(PostitError):
        flat = unwrap(arguments)
    return {
        "ts": iso_time(time.time_ns() // 1000)[:-4] + "Z",
        "session_id": None,
        "tool": tool,
        **{
            key: clip(flat[key], 255) if isinstance(flat.get(key), str) else None
            for key in ("dir", "name")
        },
        "outcome": "error" if error_code else "ok",
        "duration_ms": round(seconds * 1000, 3),
        **({"error_code": error_code} if error_code else {}),
    }


def as_list(value: Any, commas: bool = False) -> list[Any]:
    """One value or many. A lone string must not be taken for its letters."""
    values = [value] if isinstance(value, (str, os.PathLike)) else list(value)
    return [part for item in values for part in str(item).split(",")] if commas else values


def absolute(path: str | os.PathLike[str]) -> Path:
    if not str(path).strip() or "\0" in str(path):
        raise invalid(f"{quoted(str(path))} is not a path.")
    return Path(os.path.abspath(os.path.expanduser(path)))


class Postit:
    """A folder of notes, for programs. Safe to share between threads.

    The keywords are the command line's flags. Opening reads and writes nothing.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] = DEFAULT_ROOT,
        *,
        read_only: bool = False,
        only: Iterable[str] | None = None,
        suffixes: Iterable[str] = "md",
        tools: Iterable[str] = "notes",
        attach_from: Iterable[str | os.PathLike[str]] = (),
        dotted_names: bool = False,
        max_chars: int = READ_CHARS,
    ) -> None:
        sources = [Path(os.path.realpath(absolute(folder))) for folder in as_list(attach_from)]
        for folder in sources:
            if not os.path.isdir(folder):
                raise invalid(f"Cannot attach from {folder}: it is not a folder.")
        if max_chars < MIN_CHARS:
            raise invalid(f"max-chars must be {MIN_CHARS} or more, not {max_chars}.")
        selection = Selection(None if only is None else as_list(only))
        store = Store(absolute(root), Suffixes(as_list(suffixes, True)), selection, read_only)
        chosen = choose_tools(as_list(tools, True), read_only, bool(sources))
        self._box = Toolbox(store, chosen, sources, dotted_names, max_chars)
        self._protocol = Protocol(self._box)

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Run a tool: `postit.read` gives its JSON value, `postit_read` its text for a model.

        Raises PostitError if the tool refuses or fails.
        """
        found = self._box.find(tool)
        if found is None:
            raise invalid(f"Unknown tool {quoted(tool)}. There are: {', '.join(self._box.tools)}.")
        reply, text = self._box.run(found, arguments, as_text=tool != found.dotted)
        return reply.value if tool == found.dotted else text

    def handle(self, message: Any) -> Any:
        """The reply to a parsed JSON-RPC message or batch; None where none is due."""
        return self._protocol.answer(message)[1]


# ======================================================================================
# Transports: stdio and HTTP, which only move bytes
# ======================================================================================

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
JSON_TYPE = "application/json"
TEXT_TYPE = "text/plain; charset=utf-8"

STATUS_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>postit</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root {{ color-scheme: light dark; --page: #f7f5ef; --card: #fff; --ink: #26231c; --soft: #6b6555 }}
@media (prefers-color-scheme: dark) {{
  :root {{ --page: #191814; --card: #27251f; --ink: #f0ece0; --soft: #a9a28e }} }}
body {{ font: 16px/1.5 system-ui, sans-serif; background: var(--page); color: var(--ink);
  max-width: 40rem; margin: 3rem auto; padding: 0 1rem }}
h1 {{ display: inline-block; margin: 0; padding: .4rem 1.1rem; background: #ffdf5e; color: #26231c;
  transform: rotate(-2deg); box-shadow: 0 3px 8px #0003 }}
h2 {{ font-size: 1.1rem; margin: 2rem 0 0 }}
p, dt {{ color: var(--soft) }}
dl {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(10rem, 1fr)); gap: .75rem }}
dl div, pre {{ background: var(--card); border-radius: .5rem; padding: .8rem 1rem }}
dd {{ margin: 0; font-size: 1.1rem; font-weight: 600 }}
pre {{ white-space: pre-wrap; overflow-wrap: anywhere }}
</style>
<h1>postit</h1>
<p>A memory for AI agents. Version {version}, uptime {uptime}.</p>
<dl>{figures}</dl>
<h2>Connect</h2>
<p>Add this to your editor's MCP config.{token}</p>
<pre>{config}</pre>
</html>
"""


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(controls, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def is_terminal(descriptor: int) -> bool:
    if sys.platform == "win32" and os.isatty(descriptor):  # there it says so of NUL too
        import ctypes
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        mode = ctypes.c_ulong()
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(mode)))
    return os.isatty(descriptor)


def tell(message: str) -> None:
    """Say something to the person. A closed stderr must not stop the work."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(printable(message) + "\n")
        sys.stderr.flush()


class CallLog:
    """One JSON line a tool call, to stderr or a file. It never fails or stalls a call."""

    def __init__(self, target: str) -> None:
        self.path = None if target == "-" else absolute(target)
        self.has_complained = False

    def __call__(self, entry: Json) -> None:
        line = compact(entry).encode() + b"\n"
        try:
            if self.path:
                self._append(self.path, line)
            elif self._stderr_has_room():
                write_all(2, line)
        except OSError as error:
            if self.path and not self.has_complained:
                self.has_complained = True
                tell(f"postit: cannot write the log {self.path}: {error.strerror}. Serving on.")

    @staticmethod
    def _append(path: Path, line: bytes) -> None:
        # Opened anew each time, so that the log can be rotated.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | OPEN_FLAGS & ~getattr(os, "O_NOFOLLOW", 0)
        with open(os.open(path, flags, 0o600), "wb", buffering=0) as log:
            log.write(line)

    @staticmethod
    def _stderr_has_room() -> bool:
        """A client that never reads stderr would otherwise freeze the server."""
        import select

        return WINDOWS or bool(select.select([], [2], [], 0)[1])


def on_stop_signal(handler: Callable[[], object]) -> None:
    import signal

    for name in ("SIGTERM", "SIGINT", "SIGBREAK"):
        with suppress(AttributeError, ValueError):  # not on this system, or not the main thread
            signal.signal(getattr(signal, name), lambda number, frame: handler())


def stop_when_unheard() -> None:
    """A client that closes only our stdout would otherwise leave the server behind."""
    if sys.platform != "win32":
        import select
        import signal

        watch = select.poll()
        watch.register(1, 0)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in watch.poll()):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def refuse_long_line(start: bytes, stream: IO[bytes]) -> bytes:
    """Skip the rest of the line. Clients put the id at one end, and wait for it."""
    end = start[-200:]
    while not end.endswith(b"\n") and (more := stream.readline(MIB)):
        end = (end + more)[-200:]
    id = rb'"id"\s*:\s*(-?[1-9][0-9]{0,17}|0|"[\w .:-]*")\s*'
    match = re.match(rb"\s*\{[^{\[]*?" + id + b",", start[:200]) or re.search(id + rb"\}\s*$", end)
    fault = RpcError(INVALID_REQUEST, f"The message is longer than {MAX_MESSAGE:,} bytes.")
    return compact(fault.reply(match and json.loads(match[1]))).encode()


def serve_stdio(protocol: Protocol) -> None:
    def stop() -> None:
        if not store.lock.threads.locked():
            raise SystemExit(0)
        stopping.set()  # once the write in flight is done and answered

    store = protocol.box.store
    stopping = threading.Event()
    if is_terminal(0):
        tell(
            f"postit {__version__} is waiting for an MCP client to send JSON-RPC on stdin; the "
            f"notes are in {store.root}.\nAn editor normally starts it: see `postit install`, and "
            "`postit --help` for the rest. Ctrl-C quits."
        )
    on_stop_signal(stop)
    threading.Thread(target=stop_when_unheard, daemon=True).start()
    with suppress(OSError), open(0, "rb", 1 << 16, closefd=False) as stream:  # the client left
        while not stopping.is_set() and (line := stream.readline(MAX_MESSAGE + 1)):
            if len(line) > MAX_MESSAGE and not line.endswith(b"\n"):
                reply = refuse_long_line(line, stream)
            else:
                reply = b"" if line.isspace() else protocol.answer_bytes(line)[1]
            if reply:
                write_all(1, reply + b"\n")
    on_stop_signal(stopping.set)  # leaving already; a late signal must not interrupt that


def statistics(store: Store) -> Json:
    """Counts and sizes, with no name or text of any note."""
    listing = store.scan("")
    files = listing.texts.values()
    versions: set[tuple[str, ...]] = set()
    history_bytes = 0
    times = [info.st_mtime for info in files]
    with suppress(PostitError):  # history in a newer format cannot be counted
        for log in store.history.logs():
            records = [record for record in records_in(log) if store.selection.allows(record.file)]
            versions.update(record.identity for record in records if record.version)
            times += [epoch_seconds(record.time) for record in records[:1]]
            history_bytes += log.stat().st_size if records else 0
    return {
        "version": __version__,
        "notes": len(listing.notes),
        "topics": len(listing.dirs),
        "versions": len(versions),
        "size": sum(info.st_size for info in files),
        "history_size": history_bytes,
        "last_write": max(times, default=None),
    }


def figures(stats: Json) -> dict[str, str]:
    return {
        "Notes": f"{stats['notes']:,}",
        "Topics": f"{stats['topics']:,}",
        "Kept versions": f"{stats['versions']:,}",
        "Size of notes": size_text(stats["size"]),
        "Size of history": size_text(stats["history_size"]),
        "Last write": age(stats["last_write"]) if stats["last_write"] else "never",
    }


class Refusal(Exception):
    """An HTTP error, after which the connection is closed."""

    def __init__(self, status: int, message: str, headers: Headers | None = None) -> None:
        self.status = status
        self.message = message
        self.headers = headers or {}


def host_name(authority: str) -> str:
    """`[::1]:80` gives `::1`. Anything malformed gives "", which no list allows."""
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]*)?", authority.lower())
    return (match[1] or match[2]) if match else ""


def ip_kind(host: str) -> str:
    import ipaddress

    try:
        return "loopback" if ipaddress.ip_address(host).is_loopback else "other"
    except ValueError:
        return ""


class Guards(NamedTuple):
    """Who may ask: these keep out web pages, DNS rebinding and the rest of the network."""

    bound_to: str
    hosts: Sequence[str]
    origins: Sequence[str]
    token: str | None

    @property
    def is_local(self) -> bool:
        return self.bound_to == "localhost" or ip_kind(self.bound_to) == "loopback"

    def check(self, path: str, headers: Headers) -> None:
        import hmac

        host = host_name(headers.get("host", ""))
        origin = headers.get("origin")
        named = host in (*LOOPBACK_NAMES, self.bound_to, *self.hosts)
        # Rebinding needs a name, so a server on the network may be asked by any address.
        if not named and (self.is_local or not ip_kind(host)):
            raise Refusal(403, "This Host is not allowed. Behind a proxy, give --allow-host.")
        if origin is not None and origin.lower() not in self.origins:
            scheme, _, authority = origin.partition("://")
            if scheme not in ("http", "https") or host_name(authority) not in LOOPBACK_NAMES:
                raise Refusal(403, "This Origin is not allowed. To allow it, give --allow-origin.")
        if self.token and path != "/healthz":
            scheme, _, given = headers.get("authorization", "").partition(" ")
            same = hmac.compare_digest(given.strip().encode(errors="replace"), self.token.encode())
            if not same or scheme.lower() != "bearer":
                challenge = {"WWW-Authenticate": "Bearer"}
                raise Refusal(401, "Send the header Authorization: Bearer TOKEN.", challenge)


class TimedReader(io.RawIOBase):
    """Gives each request one deadline, so that a trickle of bytes cannot hold a thread."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.deadline: float | None = None  # None between requests

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        import socket

        left = IDLE_SECONDS if self.deadline is None else self.deadline - time.monotonic()
        with suppress(socket.timeout):
            if left > 0:
                self.connection.settimeout(left)
                return self.connection.recv_into(buffer)
        if self.deadline is None:
            return 0
        raise Refusal(408, f"The request did not arrive within {REQUEST_SECONDS:g} s.")


def read_body(stream: io.BufferedIOBase, headers: Headers) -> bytes:
    def take(size: int, so_far: int) -> bytes:
        if so_far + size > MAX_MESSAGE:
            raise Refusal(413, f"The body is longer than {MAX_MESSAGE:,} bytes.")
        if len(data := stream.read(size)) < size:
            raise Refusal(400, "The body ended early.")
        return data

    length = headers.get("content-length")
    coding = headers.get("transfer-encoding")
    if coding is None:
        if length is None:
            raise Refusal(411, "Send a Content-Length, or a chunked body.")
        if not re.fullmatch(r"[0-9]{1,30}", length):
            raise Refusal(400, "The Content-Length is not one number.")
        return take(int(length), 0)
    if coding.lower() != "chunked" or length is not None:
        raise Refusal(400, "The only Transfer-Encoding is chunked, without a Content-Length.")
    body = bytearray()
    while match := re.fullmatch(rb"([0-9a-fA-F]{1,16})[ \t]*(;.*)?\r\n", stream.readline(1024)):
        if not (size := int(match[1], 16)):
            while stream.readline(1024).strip():  # trailers
                pass
            return bytes(body)
        body += take(size, len(body))
        if stream.read(2) != b"\r\n":
            break
    raise Refusal(400, "The chunked body is malformed.")


class Site:
    """What each URL answers, and the count of requests at work."""

    def __init__(self, protocol: Protocol, guards: Guards) -> None:
        self.protocol = protocol
        self.guards = guards
        self.started = time.monotonic()
        self.connections: set[object] = set()
        self.working: set[object] = set()
        self.is_closing = False

    def check(self, method: str, path: str, headers: Headers) -> None:
        self.guards.check(path, headers)
        if path not in ("/mcp", "", "/stats", "/healthz"):
            old = "The SSE transport is not offered. " if path in ("/sse", "/messages") else ""
            raise Refusal(404, f"{old}Nothing is here; MCP is at /mcp, as Streamable HTTP.")
        allowed = "POST" if path == "/mcp" else "GET, HEAD"
        if method not in allowed.split(", "):
            raise Refusal(405, f"Use {allowed} here.", {"Allow": allowed})
        content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if path == "/mcp" and content_type != JSON_TYPE:
            raise Refusal(415, f"Send Content-Type: {JSON_TYPE}.")

    def respond(self, path: str, headers: Headers, body: bytes) -> tuple[int, str, bytes]:
        if self.is_closing:
            raise Refusal(503, "The server is stopping.", {"Retry-After": "1"})
        if path == "/mcp":
            status, reply = self.protocol.answer_bytes(body, headers)
            return status, JSON_TYPE, reply
        if path == "/healthz":
            return 200, TEXT_TYPE, b"ok"
        try:
            stats = statistics(self.protocol.box.store)
        except OSError as error:
            raise Refusal(500, f"The notes cannot be counted: {error.strerror}.") from None
        stats["uptime"] = round(time.monotonic() - self.started, 3)
        if path == "/stats":
            return 200, JSON_TYPE, compact(stats).encode()
        return 200, "text/html; charset=utf-8", self._page(stats, headers["host"]).encode()

    def _page(self, stats: Json, host: str) -> str:
        from html import escape

        uptime = age(time.time() - stats["uptime"]).replace("just now", "under a minute")
        config = {"mcpServers": {"postit": {"type": "http", "url": f"http://{host}/mcp"}}}
        cards = (f"<div><dt>{k}</dt><dd>{v}</dd></div>" for k, v in figures(stats).items())
        return STATUS_PAGE.format(
            version=__version__,
            uptime=uptime.removesuffix(" ago"),
            figures="".join(cards),
            token=" It must also send your token as a bearer header." if self.guards.token else "",
            config=escape(json.dumps(config, indent=2), quote=False),
        )

    def drain(self) -> None:
        self.is_closing = True
        deadline = time.monotonic() + LOCK_SECONDS + REQUEST_SECONDS
        while self.working and time.monotonic() < deadline:
            time.sleep(0.01)


class Connection:
    """One client's socket. `http.server` parses each request's head; the rest is here."""

    def __init__(self, site: Site, handler: BaseHTTPRequestHandler) -> None:
        self.site = site
        self.handler = handler
        self.socket: socket.socket = handler.connection
        self.reader = TimedReader(self.socket)
        handler.rfile.close()
        handler.rfile = self.stream = io.BufferedReader(self.reader)

    def serve(self) -> None:
        with suppress(OSError):  # the client left
            try:
                if len(self.site.connections) > MAX_CONNECTIONS:
                    raise Refusal(503, "Too many connections.", {"Retry-After": "1"})
                while self._serve_one():
                    pass
            except Refusal as refusal:
                self._refuse(refusal)

    def _serve_one(self) -> bool:
        handler = self.handler
        self.reader.deadline = None
        if not self.stream.peek(1):
            return False
        self.reader.deadline = time.monotonic() + REQUEST_SECONDS
        handler.raw_requestline = self.stream.readline(8192)  # type: ignore[attr-defined]
        if not handler.raw_requestline.endswith(b"\n"):  # type: ignore[attr-defined]
            raise Refusal(414, "The request line is too long, or cut short.")
        if not handler.parse_request():
            return True  # a blank line
        names = {name.lower() for name in handler.headers}
        headers = {name: ", ".join(handler.headers.get_all(name, ())).strip() for name in names}
        path = handler.path.partition("?")[0].rstrip("/")
        self.site.check(handler.command, path, headers)
        has_body = handler.command == "POST" or names & {"content-length", "transfer-encoding"}
        body = read_body(self.stream, headers) if has_body else b""
        self.site.working.add(self)
        try:
            self._send(*self.site.respond(path, headers, body), {})
        finally:
            self.site.working.discard(self)
        return not handler.close_connection

    def _send(self, status: int, kind: str, body: bytes, extra: Headers) -> None:
        headers = {
            "Server": f"postit/{__version__}",
            **({"Content-Type": kind} if body else {}),
            "Content-Length": len(body),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
            **({"Connection": "close"} if self.handler.close_connection else {}),
            **extra,
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"HTTP/1.1 {status} {self.handler.responses[status][0]}\r\n{lines}\r\n".encode()
        self.socket.settimeout(REQUEST_SECONDS)
        self.socket.sendall(head if getattr(self.handler, "command", "") == "HEAD" else head + body)

    def _refuse(self, refusal: Refusal) -> None:
        import socket

        self.handler.close_connection = True
        body = compact(RpcError(INVALID_REQUEST, refusal.message).reply()).encode()
        self._send(refusal.status, JSON_TYPE, body, refusal.headers)
        # Closing on unread bytes resets the connection, and the client would lose the reply.
        self.socket.shutdown(socket.SHUT_WR)
        self.reader.deadline = time.monotonic() + 2
        with suppress(Refusal):
            while self.reader.read(1 << 16):
                pass


def http_server(site: Site, host: str, port: int) -> socketserver.TCPServer:
    import socket
    import socketserver
    from http.server import BaseHTTPRequestHandler

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            Connection(site, self).serve()

        def send_error(self, code: int, message: str | None = None, explain: Any = None) -> None:
            raise Refusal(code, "The request is not valid HTTP/1.1, or its head is too large.")

    # Not HTTPServer, which looks its own name up in DNS as it starts.
    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = not WINDOWS  # where it would let two servers share the port
        daemon_threads = True
        request_queue_size = MAX_CONNECTIONS

        def verify_request(self, request: Any, client_address: Any) -> bool:
            site.connections.add(request)
            return len(site.connections) <= 2 * MAX_CONNECTIONS  # even a 503 takes a thread

        def close_request(self, request: Any) -> None:
            site.connections.discard(request)
            request.close()

    return Server((host, port), Handler)


def is_postit_at(host: str, port: int) -> bool:
    import http.client

    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    probe = http.client.HTTPConnection(host, port, timeout=2)
    with suppress(OSError, http.client.HTTPException), ExitStack() as cleanup:
        cleanup.callback(probe.close)
        probe.request("GET", "/healthz")
        return probe.getresponse().getheader("Server", "").startswith("postit/")
    return False


def serve_http(protocol: Protocol, guards: Guards, port: int) -> None:
    def url(port: int) -> str:
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/mcp"

    host = guards.bound_to
    site = Site(protocol, guards)
    try:
        server = http_server(site, host, port)
    except (OSError, TypeError) as error:  # TypeError: a host that is no name at all
        if getattr(error, "errno", 0) != errno.EADDRINUSE:
            raise PostitError("io_error", f"Cannot listen at {url(port)}: {error}.") from None
        cause = f"Port {port} is in use by another program. Stop it, or choose another with --port."
        if is_postit_at(host, port):
            cause = f"A postit server is already running at {url(port)}."
        raise PostitError("busy", cause) from None
    with suppress(SystemExit), server:
        on_stop_signal(sys.exit)
        name = protocol.box.server_name
        root = protocol.box.store.root
        tell(f"{name} {__version__} is serving {url(server.server_address[1])} from {root}")
        server.serve_forever()
    site.drain()


# ======================================================================================
# Upkeep: export, import, prune, purge and the doctor. For people, not for models
# ======================================================================================

MTIME_MARK = b"mtime_ns="  # in an archive entry's comment; zip's own times are coarse and local
NOT_A_NOTE = "it is not a note; --suffixes admits other kinds of text"
CONFLICT_COPY = (
    r"(?i)conflicted copy|[(\[ _-]conflict(ed)?[)\] _-]*\d{4}|\(conflict|\.sync-conflict"
)
LEADS_OUT = r"^[/\\]|(^|[/\\])\.\.([/\\]|$)"  # on some system


def with_progress(items: Collection[T], verb: str) -> Iterator[T]:
    """Count on a terminal, once the work has taken half a second."""
    due = time.monotonic() + 0.5
    shown_any = False
    for done, item in enumerate(items):
        if time.monotonic() > due and is_terminal(2):
            due = time.monotonic() + 0.1
            shown_any = True
            os.write(2, f"\r{verb} {done:,} of {len(items):,} files".encode())
        yield item
    if shown_any:
        os.write(2, f"\r{verb} {len(items):,} of {len(items):,} files\n".encode())


def archive_limit(store: Store, file: str) -> int:
    """The most bytes that an archive may hold for a file; 0 if it has no place there."""
    if re.fullmatch(f"{re.escape(HISTORY_FOLDER)}/{HISTORY_LOG}", file):
        return MAX_IMPORTED_LOG
    if any(map(unaddressable, file.split("/"))):
        return 0
    if re.fullmatch(ATTACHMENT, file):
        return MAX_ATTACHMENT
    return MAX_READ if file.lower().endswith(store.suffixes.all) else 0


def export_archive(store: Store, target: Path) -> Json:
    import zipfile

    if not os.path.isdir(store.root):
        raise PostitError("not_found", f"There are no notes at {store.root}.")
    if not target.parent.is_dir():
        raise PostitError("not_found", f"There is no folder {target.parent}.")
    temp = temp_in(target.parent)
    has_writers = store.lock.file.exists() and not store.read_only
    with ExitStack() as cleanup:
        cleanup.callback(quietly, temp.unlink)
        with opened(temp, os.O_RDWR | os.O_CREAT | os.O_EXCL) as descriptor:
            with ExitStack() as stack:
                stream = stack.enter_context(open(descriptor, "r+b", closefd=False))
                archive = stack.enter_context(zipfile.ZipFile(stream, "w"))
                if has_writers:
                    stack.enter_context(store.lock.held())
                report = fill_archive(store, archive)
            sync_file(descriptor)
        publish(temp, target)
    return {"file": str(target), **report}


def fill_archive(store: Store, archive: zipfile.ZipFile) -> Json:
    import zipfile

    listing = store.scan("")
    logs = [log.relative_to(store.root).as_posix() for log in store.history.logs()]
    files = [*listing.texts, *listing.others, *logs]
    skipped = dict(listing.skipped)
    for dir in listing.dirs:
        archive.writestr(f"{dir}/", b"")
    for file in with_progress(sorted(files), "Exported"):
        try:
            if not (limit := archive_limit(store, file)):
                raise invalid(NOT_A_NOTE)
            if re.search(LEADS_OUT, file):
                raise invalid("its backslash would make import refuse the archive; rename it")
            data, info = read_file(store.root / file, limit)
        except (OSError, PostitError) as error:
            skipped[file] = getattr(error, "message", None) or str(error)
            continue
        moment = time.localtime(min(max(info.st_mtime, 4e8), 4e9))  # the years that zip has
        member = zipfile.ZipInfo(file, moment[:6])
        member.comment = b"%s%d" % (MTIME_MARK, info.st_mtime_ns)
        member.external_attr = 0o600 << 16
        archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    notes = len(listing.notes.keys() - skipped.keys())
    return {"notes": notes, "files": len(set(files) - skipped.keys()), "skipped": skipped}


def check_archive(store: Store, archive: zipfile.ZipFile) -> None:
    """Refuse a bad archive as a whole, before anything is written."""
    import shutil

    members = archive.infolist()
    for member in members:
        name = member.filename
        limit = archive_limit(store, member.filename)
        if re.search(LEADS_OUT, name):
            raise PostitError(
                "invalid_path", f"The archive's {quoted(name)} leads out of the root."
            )
        if re.match(rf"\.postit/history-v(?!{HISTORY_FORMAT}/)", name):
            cause = "The archive's history has a newer format."
            raise PostitError("unreadable", f"{cause} Upgrade postit.")
        if limit and member.file_size > limit:
            raise too_large(quoted(name), member.file_size, limit, "Nothing was imported.")
    present = next(folder for folder in (store.root, *store.root.parents) if folder.exists())
    room = min(MAX_IMPORT, shutil.disk_usage(present).free)
    if (total := sum(max(member.file_size, 4096) for member in members)) > room:
        raise too_large("The unpacked archive", total, room, "Nothing was imported.")
    if broken := archive.testzip():
        raise PostitError("unreadable", f"The archive is damaged at {quoted(broken)}.")


def respeller(listing: Listing) -> Callable[[str], str]:
    """Spells a path as the root already does, so that `work/` joins an existing `Work/`."""
    present = {*listing.texts, *listing.dirs}
    by_fold = {fold(place): place for place in present}

    def respell(path: str) -> str:
        place = ""
        for part in path.split("/"):
            place = join(place, part)
            place = place if place in present else by_fold.get(fold(place), place)
        return place

    return respell


def import_archive(store: Store, source: Path) -> Json:
    import zipfile

    report: Json = {"added": 0, "same": 0, "differing": [], "skipped": {}}
    with ExitStack() as stack:
        stream = stack.enter_context(open(source, "rb"))
        try:
            archive = stack.enter_context(zipfile.ZipFile(stream))
            check_archive(store, archive)
        except PostitError:
            raise
        except Exception as error:  # each decompressor has its own
            cause = f"{source} is not a usable zip file: {error}."
            raise PostitError("unreadable", cause) from None
        place = respeller(store.scan(""))
        for member in with_progress(archive.infolist(), "Imported"):
            try:
                with reporting_os_errors(), store.writing() as undo:
                    outcome = import_member(store, archive, member, place(member.filename), undo)
            except PostitError as error:
                if error.code in ("busy", "io_error", "unreadable") or store.read_only:
                    raise
                report["skipped"][member.filename] = error.message
            else:
                if outcome == "differing":
                    report[outcome].append(store.path(member.filename))
                elif outcome:
                    report[outcome] += 1
    return report


def import_member(
    store: Store, archive: zipfile.ZipFile, member: zipfile.ZipInfo, file: str, undo: ExitStack
) -> str:
    if member.is_dir():
        if file.split("/")[0] != OWN_FOLDER:
            make_folders(store.root, "/".join(split_dir(file)), undo)
        return ""
    if not archive_limit(store, file) or stat.S_ISLNK(member.external_attr >> 16):
        raise invalid(NOT_A_NOTE)
    with archive.open(member) as stream:
        data = stream.read(member.file_size)
    target = make_folders(store.root, dir_of(file), undo) / base_of(file)
    if not is_file(look_at(target)):
        exact = re.fullmatch(MTIME_MARK + rb"(-?[0-9]{1,19})", member.comment)
        mtime_ns = int(exact[1]) if exact else int(time.mktime((*member.date_time, 0, 0, -1)) * 1e9)
        store.put_new(file, data, mtime_ns, undo)
        return "added"
    if file.startswith(f"{HISTORY_FOLDER}/"):
        return merge_log(store, target, data)
    is_same = target.stat().st_size == len(data) and target.read_bytes() == data
    return "same" if is_same else "differing"


def merge_log(store: Store, log: Path, archived: bytes) -> str:
    """Add the records that a log lacks, in order of time."""

    def time_of(line: bytes) -> str:
        parsed = parse_record(line, log, 0)
        return parsed[0].time if parsed else ""

    present = read_file(log, sys.maxsize)[0].split(b"\n")
    known = {"", *map(time_of, present)}
    lines = [line for line in archived.split(b"\n") if time_of(line) not in known]
    if not lines:
        return "same"
    data = b"".join(line + b"\n" for line in sorted([*present, *lines], key=time_of) if line)
    publish(stage(store.lock.temp_folder, data, None, time.time_ns()), log)
    return "added"


def damaged_records(log: Path) -> Iterator[Record | None]:
    """Records whose bytes are lost, and None for each line that is no record at all."""
    vouched = None  # a sound append proves the text that it extends
    for parsed in read_log(log):
        record = parsed and parsed[0]
        is_sound = record and (record.version in (None, vouched) or rebuild(record) is not None)
        vouched = record.extends if record and is_sound else None
        if not is_sound:
            yield record


def rewrite_log(store: Store, log: Path, keeps: Callable[[Record], bool]) -> int:
    """Drop records, and lines that are damaged. Returns the count of versions dropped."""
    lines = []
    dropped = 0
    base = None
    parsed = list(read_log(log))
    damaged = set(damaged_records(log))
    for record, fields in filter(None, reversed(parsed)):
        if not keeps(record) or record in damaged:
            dropped += record.version is not None
            continue
        whole = rebuild(record) if record.extends not in (None, base) else None
        if whole is not None:  # the text that this append extends is gone
            for key in ("extends", "at", "text", "base64"):
                fields.pop(key, None)
        lines.append(record_line(fields, whole))
        base = record.version
    if not lines:
        with_retries(log.unlink)
        sync_folder(log.parent)
    elif len(lines) < len(parsed):
        publish(stage(store.lock.temp_folder, b"".join(lines), None, time.time_ns()), log)
    return dropped


def was_attached(store: Store, file: str) -> bool:
    """Other programs give files such names too, but not by this hash."""
    with suppress(PostitError):
        if store.has_attachment(file):
            return digest(read_file(store.root / file, MAX_ATTACHMENT)[0])[:32] in file
    return False


def drop_records(
    store: Store, logs: list[Path], records: Collection[Record], leaving: str = ""
) -> Json:
    """Erase records, and the attachments that only they or the note `leaving` link to."""
    doomed = {record.identity for record in records}
    doomed |= {(r.time, "moved", r.origin, "") for r in records if r.origin}
    linked = attachments_of(logs, lambda record: record.identity in doomed)
    versions = sum(rewrite_log(store, log, lambda r: r.identity not in doomed) for log in logs)
    if leaving:
        linked |= attachments_in(read_file(store.root / leaving, sys.maxsize)[0])
    if linked:
        for file in store.scan("").texts.keys() - {leaving}:
            linked -= attachments_in(read_file(store.root / file, sys.maxsize)[0])
        linked -= attachments_of(store.history.logs(), lambda record: True)
    unused = sorted(file for file in map(store.attachment, linked) if was_attached(store, file))
    for attachment in unused:
        with_retries((store.root / attachment).unlink)
    return {"versions": versions, "attachments": unused}


def prune_history(store: Store, keep: int) -> Json:
    newer: set[Record] = set()
    older: set[Record] = set()
    with store.writing():
        logs = store.history.logs()
        for file in {record.file for log in logs for record in records_in(log)}:
            versions = 0
            for record in store.lineage(file):
                (newer if versions < keep else older).add(record)
                versions += record.version is not None
        return drop_records(store, logs, older - newer)


def attachments_in(data: bytes) -> set[str]:
    """By the bare name, which is all that an `![[embed]]` holds."""
    return set(re.findall(HASHED_NAME, decode(data)))


def attachments_of(logs: Iterable[Path], counts: Callable[[Record], bool]) -> set[str]:
    """Those that recorded texts link to. An append's own bytes hold its link whole."""
    found: set[str] = set()
    for record, fields in filter(None, itertools.chain.from_iterable(map(read_log, logs))):
        if counts(record) and "base64" in fields:
            found |= attachments_in(rebuild(record) or b"")
        elif counts(record):
            found.update(re.findall(HASHED_NAME, str(fields.get("text"))))
    return found


def purge_note(store: Store, name: str, dir: str | None) -> Json:
    """The note goes last, so that an interrupted purge can be run again."""
    file = store.locate_in_history(name, dir)
    past = store.lineage(file)
    if not (store.has(file) or past or past.damaged):
        hint = " If it is not a .md file, give --suffixes." if "." in base_of(name) else ""
        raise PostitError("not_found", store.not_found(file).message + hint)
    with store.writing():
        records = list(store.lineage(file))
        exists = store.has(file)
        # By the start of the name, which a sync tool's conflict copy of a log shares.
        names = {file, *(record.file for record in records)}
        stems = tuple(Path(History.log_name(one)).stem for one in names)
        logs = [log for log in store.history.logs() if log.name.startswith(stems)]
        report = drop_records(store, logs, records, leaving=file if exists else "")
        if exists:
            with_retries((store.root / file).unlink)
            sync_folder(store.root / dir_of(file))
    return {"path": store.path(file), **report}


class Finding(NamedTuple):
    kind: str
    problem: str
    fix: str


FAULTS = ("root", "lock", "history")  # the other kinds of finding are advice


def diagnose(store: Store) -> Iterator[Finding]:
    if not os.path.isdir(store.root) or not os.access(store.root, os.R_OK | os.X_OK):
        fix = "Check --root. A new root is made by the first note."
        yield Finding("root", f"{store.root} is not a folder that can be read.", fix)
        return
    if not store.read_only and not os.access(store.root, os.W_OK):
        fix = "Fix its mode, or use --read-only."
        yield Finding("root", f"{store.root} cannot be written.", fix)
    try:
        if look_at(store.lock.file.parent) and not store.read_only:
            with reporting_os_errors(), store.lock.held():
                pass
    except PostitError as error:
        fix = f"End any postit process that is stuck; {OWN_FOLDER} must be a writable folder."
        yield Finding("lock", error.message, fix)
    yield from history_findings(store)
    cache = Cache(store)
    listing = cache.survey(None)[1]
    yield from link_findings(cache, listing)
    yield from name_findings(store, listing)
    for place, why in listing.skipped.items():
        fix = "Rename or split it, or put a readable regular file in its place."
        yield Finding("skipped", f"{quoted(place, 200)} is skipped: {why}.", fix)


def history_findings(store: Store) -> Iterator[Finding]:
    try:
        logs = store.history.logs()
    except PostitError as error:
        yield Finding("history", error.message, "Upgrade postit.")
        return
    for log in logs:
        try:
            damaged = len(list(damaged_records(log)))
        except OSError as error:
            yield Finding("history", f"{log} cannot be read: {error.strerror}.", "Fix its mode.")
            continue
        if damaged:
            fix = "Copy it back from a backup, or drop what is damaged: postit prune --keep 1000000"
            yield Finding("history", f"{log} has {counted(damaged, 'damaged record')}.", fix)


def link_findings(cache: Cache, listing: Listing) -> Iterator[Finding]:
    store = cache.store
    files = listing.texts
    links = Links(store, [*files, *listing.others])
    for entry in cache.entries(sorted(files.items()), listing):
        for link in entry.links:
            if not links.target(link, entry.file):
                problem = f"{store.path(entry.file)} links to [[{link}]], which does not exist."
                yield Finding("broken link", problem, "Correct the link, or create that note.")
        for attachment in map(store.attachment, set(re.findall(rf"\]\(/{ATTACHMENT}", entry.text))):
            if not store.has_attachment(attachment):
                problem = f"{store.path(entry.file)} links to /{attachment}, which is missing."
                yield Finding("broken link", problem, "Attach it again, or remove the link.")


def name_findings(store: Store, listing: Listing) -> Iterator[Finding]:
    def groups(places: Iterable[str], key: Callable[[str], object]) -> list[list[str]]:
        grouped: dict[object, list[str]] = {}
        for place in sorted(places):
            grouped.setdefault(key(place), []).append(place)
        return [group for group in grouped.values() if len(group) > 1]

    places = [*listing.texts, *listing.dirs]
    seen = groups(places, fold)
    for group in seen:
        problem = f"{name_a_few(group)} would be one file on Windows or macOS."
        yield Finding("name clash", problem, "Rename all but one.")
    for keys in zip(*(likeness_keys(store.name(file)) for file in listing.notes)):
        key_of = {file: (dir_of(file), key) for file, key in zip(listing.notes, keys)}
        for group in groups(listing.notes, key_of.get):
            if group not in seen:
                seen.append(group)
                problem = f"{name_a_few(list(map(store.path, group)))} have nearly the same name."
                yield Finding("twin notes", problem, "Merge them, or rename one.")
    for place in sorted(places):
        if re.search(WINDOWS_FORBIDS, base_of(place)):
            yield Finding("name clash", f"{place} cannot exist on Windows.", "Rename it.")
        if re.search(CONFLICT_COPY, base_of(place)):
            fix = "Merge it into the original, then delete it."
            yield Finding("sync conflict", f"{place} is a sync tool's conflict copy.", fix)


# ======================================================================================
# Installer: one entry in a client's config, with every other byte left as it is
# ======================================================================================

ENTRY_NAME = "postit"
JSON_TOKEN = r'(?s)(\s+|//[^\n]*|/\*.*?\*/)|"(?:[^"\\\n]|\\.)*"|[\w.+-]+|.'
TOML_TOKEN = (
    r'(?s)"""(?:[^\\]|\\.)*?"{3,5}|' + r"'''.*?'{3,5}|"
    r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#[^\r\n]*|[ \t\r]+|[\w+:-]+|."""
)


class Client(NamedTuple):
    """Where a client keeps its servers. Of several files, the first that exists is used."""

    user: tuple[str, ...]
    project: tuple[str, ...]
    key: str = "mcpServers"
    type: str = ""


CLIENTS = {
    "claude-code": Client(("{claude_state}/.claude.json",), (".mcp.json",), type="stdio"),
    "claude-desktop": Client(("{apps}/Claude/claude_desktop_config.json",), ()),
    "cursor": Client(("{home}/.cursor/mcp.json",), (".cursor/mcp.json",)),
    "vscode": Client(("{apps}/Code/User/mcp.json",), (".vscode/mcp.json",), "servers", "stdio"),
    "zed": Client(("{zed}/settings.json",), (".zed/settings.json",), "context_servers"),
    "windsurf": Client(
        ("{home}/.codeium/windsurf/mcp_config.json", "{config}/devin/mcp_config.json"),
        (".devin/mcp_config.json",),
    ),
    "codex": Client(("{codex}/config.toml",), (".codex/config.toml",), "mcp_servers"),
    "gemini": Client(("{home}/.gemini/settings.json",), (".gemini/settings.json",)),
    "opencode": Client(
        ("{config}/opencode/opencode.json", "{config}/opencode/opencode.jsonc"),
        ("opencode.json", "opencode.jsonc"),
        "mcp",
        "local",
    ),
}


def config_folders() -> dict[str, Path]:
    def variable(name: str, usual: Path) -> Path:
        return Path(os.environ.get(name) or usual)

    home = Path.home()
    config = variable("XDG_CONFIG_HOME", home / ".config")
    roaming = variable("APPDATA", home / "AppData/Roaming")
    apps = {"win32": roaming, "darwin": home / "Library/Application Support"}
    return {
        "home": home,
        "config": config,
        "apps": apps.get(sys.platform, config),
        "zed": roaming / "Zed" if WINDOWS else config / "zed",
        "codex": variable("CODEX_HOME", home / ".codex"),
        "claude": variable("CLAUDE_CONFIG_DIR", home / ".claude"),
        "claude_state": variable("CLAUDE_CONFIG_DIR", home),
    }


def config_file(name: str, scope: str) -> Path:
    templates = CLIENTS[name].user if scope == "user" else CLIENTS[name].project
    paths = [absolute(template.format(**config_folders())) for template in templates]
    return min(paths, key=lambda path: (not path.exists(), not path.parent.exists()))


def is_present(name: str) -> bool:
    file = config_file(name, "user")
    folder = config_folders()["claude"] if name == "claude-code" else file.parent
    return file.exists() or folder.exists()


class Node(NamedTuple):
    """A JSON value and its place in the text."""

    value: Any
    start: int
    end: int
    children: dict[Any, Member]  # by key, or by index


class Member(NamedTuple):
    start: int  # of its key, if it has one
    node: Node
    comma: int | None


class JsonDocument:
    """JSON with comments and trailing commas, edited in place. Faults are ValueErrors."""

    def __init__(self, text: str) -> None:
        self._load(text if text.strip() else "{}\n")

    def _load(self, text: str) -> None:
        self.text = text
        self._tokens = [token for token in re.finditer(JSON_TOKEN, text) if not token[1]][::-1]
        if not self._tokens:  # only comments
            return self._load(text + in_style_of(text, "\n{}\n"))
        try:
            self.root = self._value()
        except (IndexError, RecursionError):
            raise ValueError("it ends early, or is nested too deeply") from None
        if self._tokens:
            raise self._fault(self._tokens[-1])
        return None

    def _fault(self, token: re.Match[str]) -> ValueError:
        line_no = self.text.count("\n", 0, token.start()) + 1
        return ValueError(f"line {line_no} has an unexpected or repeated {quoted(token[0], 20)}")

    def _key(self, earlier: Collection[str]) -> str:
        token = self._tokens[-1]
        key = self._value().value
        if not isinstance(key, str) or key in earlier or self._tokens.pop()[0] != ":":
            raise self._fault(token)
        return key

    def _value(self) -> Node:
        token = self._tokens.pop()
        if token[0] not in ("{", "["):
            try:
                return Node(parse_json(token[0]), token.start(), token.end(), {})
            except ValueError:
                raise self._fault(token) from None
        closer = "}" if token[0] == "{" else "]"
        children: dict[Any, Member] = {}
        while (first := self._tokens[-1])[0] != closer:
            key = self._key(children) if closer == "}" else len(children)
            node = self._value()
            comma = self._tokens.pop().start() if self._tokens[-1][0] == "," else None
            if comma is None and self._tokens[-1][0] != closer:
                raise self._fault(self._tokens[-1])
            children[key] = Member(first.start(), node, comma)
        values = {key: member.node.value for key, member in children.items()}
        value = values if closer == "}" else list(values.values())
        return Node(value, token.start(), self._tokens.pop().end(), children)

    def _find(self, path: Sequence[Any]) -> tuple[Node, Sequence[Any]]:
        """The deepest node on a path, and the rest of the path."""
        node = self.root
        for depth, key in enumerate(path):
            if not isinstance(node.value, dict if isinstance(key, str) else list):
                place = ".".join(map(str, path[:depth])) or "the top level"
                raise ValueError(f"{place} holds an unexpected kind of value")
            if key not in node.children:
                return node, path[depth:]
            node = node.children[key].node
        return node, ()

    def get(self, *path: Any) -> Any:
        node, rest = self._find(path)
        return None if rest else node.value

    def set(self, path: Sequence[Any], value: Any) -> None:
        node, rest = self._find(path)
        if rest:
            self._add(node, rest, value)
        elif isinstance(node.value, list) and isinstance(value, list):  # by item, so comments stay
            for index, item in enumerate(value):
                self.set([*path, index], item)
            for index in reversed(range(len(value), len(node.value))):
                self.remove(*path, index)
        elif node.value != value:
            self._splice((node.start, node.end, self._render(value, self._indent(node.start))))

    def _add(self, node: Node, rest: Sequence[Any], value: Any) -> None:
        for key in reversed(rest[1:]):
            value = {key: value} if isinstance(key, str) else [value]
        last = next(reversed(node.children.values()), None)
        outer = self._indent(node.start)
        indent = self._indent(last.start) if last else outer
        if indent == outer:
            indent += self._step()
        label = f"{json.dumps(rest[0])}: " if isinstance(rest[0], str) else ""
        added = f"\n{indent}{label}{self._render(value, indent)}"
        if last and last.comma:  # the file's habit
            added += ","
        at = len(self.text[: node.end - 1].rstrip(" \t\r\n"))
        added += "" if "\n" in self.text[at : node.end] else f"\n{outer}"
        comma = [(last.node.end, last.node.end, ",")] if last and not last.comma else []
        self._splice(*comma, (at, at, added))

    def remove(self, *path: Any) -> None:
        members = self._find(path[:-1])[0].children
        gone = members[path[-1]]
        others = [m for key, m in members.items() if key != path[-1]]
        start = len(self.text[: gone.start].rstrip(" \t"))
        if re.match(r"[ \t]*,?[ \t]*\r?\n", self.text[gone.node.end :]):  # it has lines to itself
            start = len(self.text[:start].removesuffix("\n").removesuffix("\r"))
        comma = gone.comma or (others[-1].comma if others else None)
        cuts = [(start, gone.node.end, ""), *([(comma, comma + 1, "")] if comma else [])]
        self._splice(*sorted(cuts))

    def _splice(self, *edits: tuple[int, int, str]) -> None:
        text = self.text
        for start, end, new in reversed(edits):
            text = text[:start] + in_style_of(self.text, new) + text[end:]
        self._load(text)

    def _indent(self, at: int) -> str:
        line = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _step(self) -> str:
        indents = (self._indent(member.start) for member in self.root.children.values())
        return next(indents, "") or "  "

    def _render(self, value: Any, indent: str) -> str:
        return json.dumps(value, indent=self._step()).replace("\n", f"\n{indent}")


class Statement(NamedTuple):
    path: tuple[str, ...]  # of the table, or of the key with its table's
    start: int
    end: int
    value: list[str] | None  # its tokens; None for a table's header


class TomlDocument:
    """Just enough TOML to edit one `[table]` of strings, with JsonDocument's methods."""

    def __init__(self, text: str) -> None:
        self._load(text)

    def _load(self, text: str) -> None:
        with suppress(ImportError):  # a full check, from Python 3.11
            __import__("tomllib").loads(text)
        self.text = text
        self.statements = []
        table: tuple[str, ...] = ()
        for tokens in self._lines(text):
            words = [token[0] for token in tokens]
            span = tokens[0].start(), tokens[-1].end()
            if words[0] == "[" and words[-1] == "]":
                table = self._key([word for word in words if word not in ("[", "]")])
                self.statements.append(Statement(table, *span, None))
            elif "=" in words[1:-1]:
                key = words[: words.index("=")]
                value = words[words.index("=") + 1 :]
                self.statements.append(Statement(table + self._key(key), *span, value))
            else:
                raise ValueError(f"{quoted(text[slice(*span)], 40)} is not TOML")

    @staticmethod
    def _lines(text: str) -> Iterator[list[re.Match[str]]]:
        tokens: list[re.Match[str]] = []
        depth = 0
        for token in re.finditer(TOML_TOKEN, text + "\n"):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            if token[0] in ('"', "'"):
                raise ValueError("a string is never closed")
            if token[0].strip() and token[0][0] != "#":
                tokens.append(token)
            elif token[0] == "\n" and tokens and not depth:
                yield tokens
                tokens = []
        if tokens:
            raise ValueError("a bracket is never closed")

    @staticmethod
    def _string(token: str) -> str:
        with suppress(ValueError):
            return str(json.loads(token)) if token[0] == '"' else token.strip("'")
        return token.strip('"')

    def _key(self, words: list[str]) -> tuple[str, ...]:
        if not words or set(words[1::2]) - {"."}:
            raise ValueError(f"{quoted(' '.join(words), 40)} is not a key")
        return tuple(map(self._string, words[::2]))

    def _under(self, path: Sequence[str]) -> list[Statement]:
        return [one for one in self.statements if one.path[: len(path)] == tuple(path)]

    def get(self, *path: str) -> Json | None:
        """The strings and lists of strings in the table at `path`."""
        table: tuple[str, ...] = ()
        for one in self.statements:
            table = one.path if one.value is None else table
            inline = one.value and len(table) < len(path) and one.path[0] == path[0]
            if inline and (not table or one.path[: len(path)] == path):
                raise ValueError(
                    f"{path[0]} is inline; first rewrite it as [{path[0]}.NAME] tables"
                )
        found: Json = {}
        for one in self._under(path):
            strings = [self._string(token) for token in one.value or () if token[0] in "\"'"]
            if one.value and len(one.path) == len(path) + 1:
                found[one.path[-1]] = strings if one.value[0] == "[" else "".join(strings)
        return found if self._under(path) else None

    def set(self, path: Sequence[str], value: Any) -> None:
        *table, key = path
        if (self.get(*table) or {}).get(key) == value:
            return
        line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
        text = self.text
        own = self._under(path)
        near = [one for one in self._under(table) if len(one.path) == len(table) + bool(one.value)]
        if own:
            tokens = re.findall(TOML_TOKEN, text[own[0].start : own[0].end])
            comments = "".join(f"{token}{line_end(text)}" for token in tokens if token[0] == "#")
            text = text[: own[0].start] + comments + line + text[own[0].end :]
        elif near:
            at = text.find("\n", near[-1].end) + 1 or len(text)
            text = splice_lines(text, at, at, f"{line}\n")
        else:
            gap = "\n" if text else ""
            text = append_text(text, f"{gap}[{'.'.join(table)}]\n{line}\n")
        self._load(text)

    def remove(self, *path: str) -> None:
        text = self.text
        for one in reversed(self._under(path)):
            before = text[: one.start].rstrip(" \t")
            after = text[one.end :]
            if one.value is None:  # with the blank line above a table
                before = re.sub(r"(?<=\n)\r?\n\Z", "", before)
            text = before + re.sub(r"\A[ \t]*(\r?\n)?", "", after)
        self._load(text)


def own_script() -> str:
    return os.path.abspath(__file__)


def postit_arguments(words: Sequence[object]) -> list[str] | None:
    """What a command passes to a local copy of this program. None if it runs anything else,
    such as ssh or docker, whose notes are not the ones here."""
    texts = list(map(str, words))
    programs = [base_of(text.replace("\\", "/")) for text in texts]
    pythons = rf"(?i)(python|pypy|py)[0-9.]*[tw]?(\.exe)?|{re.escape(Path(sys.executable).name)}"
    at = 0
    if programs and re.fullmatch(pythons, programs[0]):
        at = next((no for no, text in enumerate(texts) if no and not text.startswith("-")), 0)
    ours = ("postit", "postit.exe", "postit.py", Path(own_script()).name)
    return texts[at + 1 :] if programs and programs[at] in ours else None


def open_config(client: Client, text: str) -> JsonDocument | TomlDocument:
    return TomlDocument(text) if client.key == "mcp_servers" else JsonDocument(text)


def entry_flags(client: Client, document: JsonDocument | TomlDocument) -> list[str] | None:
    """The flags in a config's entry for postit; None if it has no such entry."""
    entry = document.get(client.key, ENTRY_NAME)
    if entry is None:
        return None
    parts = [entry.get("command"), entry.get("args", [])] if isinstance(entry, dict) else []
    words = [word for part in parts for word in (part if isinstance(part, list) else [part])]
    if (flags := postit_arguments(words)) is None:
        raise ValueError(f"its `{ENTRY_NAME}` entry starts something other than a local postit")
    return flags


def installed(name: str, scope: str) -> tuple[list[str], Json]:
    """The flags and the variables of the entry that a client has now."""
    client = CLIENTS[name]
    with suppress(OSError, ValueError):  # `ConfigEdit.plan` reports these
        document = open_config(client, decode(config_file(name, scope).read_bytes()))
        if (flags := entry_flags(client, document)) is not None:
            variables = document.get(client.key, ENTRY_NAME, "env")
            return flags, variables if isinstance(variables, dict) else {}
    return [], {}


def server_entry(client: Client, command: list[str]) -> Json:
    typed = {"type": client.type} if client.type else {}
    if client.type == "local":
        return {**typed, "command": command}
    return {**typed, "command": command[0], "args": command[1:]}


def with_entry(client: Client, command: list[str] | None, text: str) -> str:
    """A config with our entry set, or with no `command`, removed. Its other keys stay."""
    document = open_config(client, text)
    path = (client.key, ENTRY_NAME)
    has_entry = entry_flags(client, document) is not None
    if command is None:
        if not has_entry:
            return text
        document.remove(*path)
    for key, value in server_entry(client, command).items() if command else ():
        document.set([*path, key], value)
    return document.text


def shell_line(words: Iterable[str]) -> str:
    """For a POSIX shell, which Claude Code uses on Windows too. As in a config's entry,
    `${NAME}` is expanded."""
    import shlex

    def shell_word(word: str) -> str:
        parts = re.split(r"(\$\{\w+(?::-[^}\"`$\\]*)?\})", word)  # the odd ones are variables
        each = (f'"{p}"' if index % 2 else shlex.quote(p) for index, p in enumerate(parts) if p)
        return "".join(each) or "''"

    return " ".join(shell_word(word.replace("\\", "/") if WINDOWS else word) for word in words)


def hook_command(command: list[str], variables: Json) -> str:
    """It has the server's flags and variables, so that it shows the same notes."""
    ours = (key for key in variables if re.match(r"POSTIT_(?!TOKEN)", key))
    settings = [f"{key}={variables[key]}" for key in ours]
    launcher = ["env", *settings] if settings else []
    return shell_line([*launcher, *command[:2], "brief", *command[2:]])


def is_our_hook(hook: Any) -> bool:
    """Only in the form that `hook_command` writes: a pipe or a topic is a person's work."""
    import shlex

    with suppress(ValueError, AttributeError):
        words = shlex.split(line := hook.get("command") or "")
        program = itertools.dropwhile(lambda word: re.fullmatch(r"env|POSTIT_\w+=.*", word), words)
        python, script, verb, *flags = program
        # One mark a word: a flag, or a value. A value with no flag before it is a topic.
        shape = "".join("f" if word[:2] == "--" and word[:5] != "--dir" else "v" for word in flags)
        is_brief = os.path.isabs(python) and postit_arguments([python, script, verb]) == ["brief"]
        return is_brief and bool(re.fullmatch("(fv?)*", shape)) and shell_line(words) == line
    return False


def with_hook(command: str | None, add: bool, text: str) -> str:
    """Claude Code's settings with our start hook updated, added or removed."""
    document = JsonDocument(text)
    path = ("hooks", "SessionStart")
    document.get(*path, 0)  # refuses anything but a list
    groups = document.get(*path) or []
    ours = [
        (group, index)
        for group in range(len(groups))
        for index, hook in enumerate(as_list(document.get(*path, group, "hooks") or []))
        if is_our_hook(hook)
    ]
    for group, index in reversed(ours):
        if command:
            document.set([*path, group, "hooks", index, "command"], command)
        elif len(groups[group]["hooks"]) > 1:
            document.remove(*path, group, "hooks", index)
        else:
            document.remove(*path, group)
    if command and add and not ours:
        document.set([*path, len(groups)], {"hooks": [{"type": "command", "command": command}]})
        return document.text
    return document.text if ours else text


class ConfigEdit(NamedTuple):
    file: Path
    old: bytes | None
    new: bytes

    @classmethod
    def plan(cls, file: Path, edit: Callable[[str], str], snippet: str) -> ConfigEdit | None:
        """None if the file is as wanted. Dotfile managers link configs, so links are followed."""
        real = Path(os.path.realpath(file))
        try:
            old = read_file(real, 16 * MAX_READ)[0] if look_at(real) else None
            new = rewrite(old or b"", edit)
        except (ValueError, OSError, PostitError) as error:
            by_hand = f"Add this by hand:\n{snippet}" if snippet else "Edit it by hand."
            raise PostitError("conflict", f"{file} is left alone: {error}. {by_hand}") from None
        return None if new == (old or b"") else cls(real, old, new)

    def apply(self) -> str | None:
        """Write the file, and return where its backup is."""
        folder = self.file.parent
        info = look_at(self.file)
        backup = None
        if (self.file.read_bytes() if info else None) != self.old:
            raise PostitError("conflict", f"{self.file} has just changed. Run this again.")
        folder.mkdir(parents=True, exist_ok=True)
        if self.old is not None:
            names = (f"{self.file.name}.postit-{number}.bak" for number in itertools.count(1))
            backup = folder / next(name for name in names if not look_at(folder / name))
            publish(stage(folder, self.old, info, time.time_ns()), backup)
        publish(stage(folder, self.new, info, time.time_ns()), self.file)
        return str(backup) if backup else None


def plan_install(
    name: str, scope: str, command: list[str] | None, variables: Json, add_hook: bool
) -> tuple[list[ConfigEdit], str]:
    """The edits that set a client up to run `command`, or with None, undo that; and what
    they add, for showing."""
    entry = partial(with_entry, CLIENTS[name], command)
    hook = hook_command(command, variables) if command else None
    start = partial(with_hook, hook, add_hook)
    edits = [ConfigEdit.plan(config_file(name, scope), entry, entry(""))]
    if name == "claude-code":
        folder = config_folders()["claude"] if scope == "user" else absolute(".claude")
        try:
            edits.append(ConfigEdit.plan(folder / "settings.json", start, start("")))
        except PostitError:
            if add_hook:  # otherwise that file is no business of ours
                raise
    return [edit for edit in edits if edit], entry("") + start("")


# ======================================================================================
# Command line: flags, a command for each tool, and main
# ======================================================================================


class Flag(NamedTuple):
    value: str  # what it takes, for the help; "" for a switch
    help: str
    separator: str = ""  # of its variable, if the flag may be repeated


STORE_FLAGS = {
    "root": Flag("DIR", f"the notes folder; default {DEFAULT_ROOT}"),
    "read-only": Flag("", "offer no tool that writes, and change nothing on disk"),
    "only": Flag("PATH", "see and change just this topic or note; repeatable", ","),
    "suffixes": Flag("LIST", "file types to serve beside md, such as markdown,txt"),
    "tools": Flag("LIST", "sets (notes, core, kv) and tool names; default notes"),
    "attach-from": Flag("DIR", "allow attaching files from here; repeatable", os.pathsep),
    "dotted-names": Flag("", "list the tools as postit.read, not postit_read"),
    "max-chars": Flag("N", f"longest read, which scales the other replies; default {READ_CHARS}"),
    "log": Flag("FILE", "the call log: a file, - for stderr (the default), or off"),
}
HTTP_FLAGS = {
    "transport": Flag("NAME", "stdio (the default) or http"),
    "host": Flag("HOST", "default 127.0.0.1; implies http"),
    "port": Flag("N", "default 8000; implies http"),
    "token-file": Flag("FILE", "require the bearer token in this file, or set POSTIT_TOKEN"),
    "allow-host": Flag("NAME", "accept this Host header too; repeatable", ","),
    "allow-origin": Flag("URL", "accept this Origin header too; repeatable", ","),
    "allow-open-lan": Flag("", "listen beyond loopback with no token"),
}
FLAGS = {**STORE_FLAGS, **HTTP_FLAGS}
OPTIONS = {
    "json": Flag("", "print the JSON value"),
    "yes": Flag("", "do not ask"),
    "dry-run": Flag("", "show what would change"),
    "scope": Flag("user|project", "whose config; default user"),
    "hook": Flag("", "claude-code: also show the brief at the start of each session"),
    "keep": Flag("N", "how many versions of each note stay"),
    "dir": Flag("DIR", "the note's topic"),
}
SHORT_FLAGS = {"-h": "--help", "-y": "--yes", "-V": "--version"}
TRANSPORTS = ("stdio", "http", "streamable_http", "streamable-http")
FROM_STDIN = ("body", "content", "description", "value")

EXAMPLES = """examples:
  postit install claude-code --hook      set up a client
  postit create deploy < notes.txt       save a note
  postit append deploy "Port is 6543."
  postit recall "which port?"            find it again
  postit restore deploy                  undo the last change
  postit topic-create work "Day job"
  postit --transport http --port 8000    serve many clients from one process"""


class UsageError(Exception):
    pass


def variable_of(flag: str) -> str:
    return "POSTIT_" + flag.upper().replace("-", "_")


class Invocation:
    """A command line taken apart. Flags may stand anywhere, and beat their variables."""

    def __init__(self, argv: Sequence[str]) -> None:
        self.words: list[str] = []
        self.given: dict[str, list[str]] = {}
        switches = {name: not flag.value for name, flag in {**FLAGS, **OPTIONS}.items()}
        for name, (kind, _) in ARGUMENTS.items():
            switches[name.replace("_", "-")] = kind == "boolean"
        switches.update(help=True, version=True)
        rest = iter(argv)
        for word in rest:
            match = re.fullmatch(r"(?s)--([a-z][a-z_-]*)(?:=(.*))?", SHORT_FLAGS.get(word, word))
            if word == "--":
                self.words += rest
            elif match:
                self._take(match[1].replace("_", "-"), match[2], switches, rest)
            elif re.fullmatch(r"-[a-zA-Z]", word):
                raise UsageError(f"Unknown flag {word}.")
            else:
                self.words.append(word)
        self.command = self.words.pop(0) if self.words else ""

    def _take(self, name: str, value: str | None, switches: Json, rest: Iterator[str]) -> None:
        if name.startswith("no-") and switches.get(name[3:]) and value is None:
            name = name[3:]
            value = "false"
        if name not in switches:
            close = did_you_mean([f"--{other}" for other in nearest(name, switches)])
            raise UsageError(f"Unknown flag --{name}.{close}")
        if value is None:
            value = "true" if switches[name] else next(rest, None)
            if value is None or (value.startswith("--") and value[2:] in switches):
                raise UsageError(f"--{name} needs a value.")
        self.given.setdefault(name, []).append(value)

    def values(self, name: str) -> list[str] | None:
        """None if the flag is not set. An empty POSTIT_ONLY is set: it allows nothing."""
        raw = os.environ.get(variable_of(name)) if name in FLAGS else None
        if name in self.given or raw is None or not (raw or name == "only"):
            return self.given.get(name)
        separator = FLAGS[name].separator
        return [part.strip() for part in raw.split(separator)] if separator else [raw]

    def value(self, name: str, default: str = "") -> str:
        return (self.values(name) or [default])[-1]

    def switch(self, name: str, default: bool = False) -> bool:
        value = self.value(name, str(default)).strip().lower()
        if value not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
            raise UsageError(f"{self._source(name)} must be true or false, not {quoted(value)}.")
        return value in ("1", "true", "yes", "on")

    def number(self, name: str, default: int, low: int, high: int = 10**9) -> int:
        value = self.value(name, str(default)).strip()
        if not re.fullmatch(r"[0-9]{1,10}", value) or not low <= int(value) <= high:
            bounds = f"from {low} to {high}" if high < 10**9 else f"of {low} or more"
            raise UsageError(
                f"{self._source(name)} must be a number {bounds}, not {quoted(value)}."
            )
        return int(value)

    def _source(self, name: str) -> str:
        return f"--{name}" if name in self.given else variable_of(name)

    def expect(self, options: Iterable[str], least: int, most: int) -> None:
        for name in self.given.keys() - FLAGS.keys() - set(options):
            raise UsageError(f"--{name} does not go with {self.command or 'serving'}.")
        if len(self.words) > most:
            extra = quoted(self.words[most])
            raise UsageError(f"Unexpected {extra}. Put text with spaces in quotes.")
        if len(self.words) < least:
            raise UsageError("An argument is missing.")

    def open(self, tools: str = "notes", dotted: bool = False) -> Postit:
        try:
            return Postit(
                self.value("root", DEFAULT_ROOT),
                read_only=self.switch("read-only"),
                only=self.values("only"),
                suffixes=self.values("suffixes") or "md",
                tools=self.values("tools") or tools,
                attach_from=self.values("attach-from") or (),
                dotted_names=self.switch("dotted-names", dotted),
                max_chars=self.number("max-chars", READ_CHARS, MIN_CHARS),
            )
        except PostitError as error:
            raise UsageError(error.message) from None

    def whole_store(self) -> Store:
        if self.values("only") is not None:
            raise UsageError(f"{self.command} works on the whole root. Leave out --only.")
        return self.open()._box.store

    def show(self, value: Any, text: str) -> None:
        output(json.dumps(value) if self.switch("json") else text)

    def confirm(self, question: str) -> None:
        """Ask where there is someone to answer."""
        if not self.switch("yes") and is_terminal(0):
            os.write(2, f"{printable(question)} [y/N] ".encode(errors="replace"))
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise PostitError("no_op", "Nothing was changed.")


def output(text: str) -> None:
    """A pipe gets exact UTF-8, whatever the code page. A terminal gets no control codes."""
    text += "" if text.endswith("\n") else "\n"
    if sys.stdout and sys.stdout.isatty():
        encoding = sys.stdout.encoding
        sys.stdout.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
        return
    try:
        write_all(1, text.encode(errors="backslashreplace"))
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # the reader has had enough
            raise


def read_stdin() -> str:
    with open(0, "rb", closefd=False) as stream:
        data = stream.read(MAX_MESSAGE + 1)
    _, codec, text = sniff(data)
    # A guess would be stored for good. Text that is cut off here is refused for its size.
    if not codec.startswith("utf") and len(data) <= MAX_MESSAGE:
        raise invalid("Stdin is not UTF-8 text. Convert it, or copy the file into the root.")
    return text


def read_token(line: Invocation) -> str | None:
    token = os.environ.get("POSTIT_TOKEN", "").strip() or None
    if line.values("token-file"):
        file = absolute(line.value("token-file"))
        try:
            token = decode(file.read_bytes()).strip()
        except OSError as error:
            raise UsageError(f"Cannot read the token file {file}: {error.strerror}.") from None
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise UsageError("The token must be one word of printable ASCII, and not empty.")
    return token


def read_guards(line: Invocation) -> Guards:
    hosts = as_list(line.values("allow-host") or (), True)
    origins = [url.lower().rstrip("/") for url in as_list(line.values("allow-origin") or (), True)]
    names = [host_name(host) or host_name(f"[{host}]") for host in hosts]
    if not all(names) or not all(re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s*]+", o) for o in origins):
        raise UsageError(
            "Give --allow-host like notes.example, --allow-origin like https://notes.example."
        )
    bound_to = line.value("host", "127.0.0.1").strip("[] ").lower()
    if not bound_to:
        raise UsageError("--host is empty.")
    guards = Guards(bound_to, names, origins, read_token(line))
    if not guards.is_local and not guards.token:
        risk = f"anyone who can reach {bound_to} can read and change the notes"
        if not line.switch("allow-open-lan"):
            raise UsageError(
                f"With no token, {risk}. Set POSTIT_TOKEN or --token-file, "
                "use --host 127.0.0.1, or give --allow-open-lan."
            )
        tell(f"postit: warning: there is no token, so {risk}.")
    return guards


def serve(line: Invocation, as_agent_postit: bool) -> int:
    line.expect((), 0, 0)
    implied = "transport" not in line.given and line.given.keys() & {"host", "port"}
    transport = line.value("transport", "http" if as_agent_postit else "stdio").strip().lower()
    if transport not in TRANSPORTS:
        raise UsageError(f"The transport must be stdio or http, not {quoted(transport)}.")
    protocol = line.open(dotted=as_agent_postit)._protocol
    protocol.box.server_name = "agent-postit" if as_agent_postit else "postit"
    if line.value("log", "-").lower() != "off":
        protocol.log = CallLog(line.value("log", "-"))
    run = partial(serve_stdio, protocol)
    if implied or transport != "stdio":
        run = partial(serve_http, protocol, read_guards(line), line.number("port", 8000, 0, 65535))
    store = protocol.box.store
    try:
        if not store.read_only:
            store.root.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        tell(f"postit: cannot make the root {store.root}: {error.strerror}. Check --root.")
    run()
    return 0


def tool_arguments(tool: Tool, line: Invocation) -> Json:
    options = {name.replace("_", "-"): name for name in [*tool.arguments, *STAND_INS]}
    line.expect(["json", *options], 0, len(tool.positional))
    arguments: Json = {options[flag]: line.value(flag) for flag in line.given if flag in options}
    unset = [name for name in tool.positional if not {name, STAND_INS.get(name)} & arguments.keys()]
    if len(line.words) > len(unset):
        raise UsageError("An argument is given both by place and by flag.")
    arguments.update(zip(unset, line.words))
    for name in set(FROM_STDIN).intersection(unset):
        is_last = unset[len(line.words) :] == [name]
        if arguments.get(name) == "-" or (is_last and not is_terminal(0)):
            arguments[name] = read_stdin()
            if is_last and not arguments[name] and tool.hints & DESTRUCTIVE:
                raise UsageError(f'Stdin is empty. If the {name} should be, give "" for it.')
    with suppress(KeyError, ValueError):  # anything else is a string
        arguments[ANY_JSON] = parse_json(arguments[ANY_JSON])
    try:
        unknown = check_arguments(tool, arguments)[1]
    except PostitError as error:
        unknown = [error.message]
    if unknown:
        raise UsageError(unknown[0])
    return arguments


def run_tool(tool: Tool, line: Invocation) -> int:
    box = line.open(tools="notes,kv")._box
    box.in_shell = True
    if tool.name not in box.tools:
        flag = "--read-only" if box.store.read_only and not tool.hints & READ_ONLY else "--tools"
        lacks_folder = tool.group == "attach" and not box.attach_from
        cause = "needs --attach-from" if lacks_folder else f"is switched off by {flag}"
        raise PostitError("forbidden", f"{tool.command} {cause}.")
    reply, text = box.run(tool, tool_arguments(tool, line), as_text=not line.switch("json"))
    if line.switch("json") and reply.remarks:
        tell(" ".join(reply.remarks))
    line.show(reply.value, text)
    return 0


def server_flags(line: Invocation, earlier: list[str]) -> list[str]:
    """Variables become flags and paths absolute, as clients keep neither them nor the folder.

    Only typed flags replace `earlier` ones: a bare repeat must not lift an --only.
    """
    for name in line.given.keys() & HTTP_FLAGS.keys():
        if line.given[name] != ["stdio"]:
            raise UsageError(f"--{name} is for an HTTP server; install sets up one on stdio.")
    tools = line.open()._box.tools  # a bad value should fail here, not later in the editor
    if line.switch("hook") and (line.words != ["claude-code"] or "postit_brief" not in tools):
        raise UsageError("--hook is for claude-code, and needs the tool postit_brief.")
    flags = [] if line.given.keys() & STORE_FLAGS.keys() else list(earlier)
    kept = {word.partition("=")[0] for word in flags}
    for name, flag in STORE_FLAGS.items():
        if f"--{name}" in kept:
            continue
        if not flag.value:
            flags += [f"--{name}"] if line.switch(name) else []
            continue
        for value in line.values(name) or ():
            is_log_file = name == "log" and value.lower() not in ("-", "off")
            is_path = flag.value == "DIR" or is_log_file
            flags += [f"--{name}", str(absolute(value)) if is_path else value]
    return flags


def list_clients(line: Invocation) -> int:
    found = {name: str(config_file(name, "user")) for name in CLIENTS if is_present(name)}
    rows = [f"  {name:<15} {file}" for name, file in found.items()]
    text = "\n".join(["Found:" if found else "No client was found.", *rows])
    text += f"\nRun `postit {line.command} CLIENT`, with one of: {', '.join(CLIENTS)}."
    line.show([{"client": name, "file": file} for name, file in found.items()], text)
    return 0


def install_target(line: Invocation) -> tuple[str, str]:
    name = line.words[0]
    scope = line.value("scope", "user")
    if name not in CLIENTS:
        raise UsageError(f"Unknown client {quoted(name)}. There are: {', '.join(CLIENTS)}.")
    if scope not in ("user", "project"):
        raise UsageError(f"--scope must be user or project, not {quoted(scope)}.")
    if scope == "project" and not CLIENTS[name].project:
        raise UsageError(f"{name} has no project config. Leave out --scope.")
    return name, scope


def install(line: Invocation) -> int:
    """Also `uninstall`, which is an install of no command."""
    if not line.words:
        return list_clients(line)
    name, scope = install_target(line)
    earlier, variables = installed(name, scope)
    command = None
    remark = ""
    if line.command == "install":
        flags = server_flags(line, earlier)
        command = [os.path.abspath(sys.executable), own_script(), *flags]
        if earlier:
            fate = "Kept" if flags[: len(earlier)] == earlier else "Replaced"
            remark = f"\n{fate} flags: {' '.join(earlier)}"
    edits, entry = plan_install(name, scope, command, variables, line.switch("hook"))
    files = [str(edit.file) for edit in edits]
    dry_run = line.switch("dry-run")
    plan = f"{'add postit to' if command else 'remove postit from'} {' and '.join(files)}"
    text = f"{entry}Would {plan}."
    backups = []
    if not edits:
        text = f"Nothing to change: {name} {'has this' if command else 'has no postit'} entry."
    elif not dry_run:
        if not line.switch("yes") and not is_terminal(0):
            raise UsageError(f"This would {plan}. With no terminal, give --yes or --dry-run.")
        line.confirm(f"{entry}This will {plan}.{remark}\nGo on?")
        backups = [backup for edit in edits if (backup := edit.apply())]
        done = [f"Wrote {file}" for file in files] + [f"Backup: {backup}" for backup in backups]
        text = "\n".join([*done, f"Restart {name} for this to take effect."])
    report = {"client": name, "scope": scope, "changed": bool(edits), "dry_run": dry_run}
    details = {"files": files, "backups": backups, "command": command, "earlier_flags": earlier}
    line.show({**report, **details}, text + remark)
    return 0


def skipped_lines(skipped: dict[str, str]) -> list[str]:
    lines = [f"Skipped {place}: {why}" for place, why in itertools.islice(skipped.items(), 20)]
    if len(skipped) > len(lines):
        lines.append(f"Skipped {len(skipped) - len(lines):,} more; --json lists all.")
    return lines


def export(line: Invocation) -> int:
    store = line.whole_store()
    target = absolute(line.words[0])
    if look_at(target) and not line.switch("yes"):
        raise PostitError("already_exists", f"{target} exists. To replace it, give --yes.")
    report = export_archive(store, target)
    done = f"Exported {counted(report['notes'], 'note')}, with history, to {target}"
    line.show(report, "\n".join([done, *skipped_lines(report["skipped"])]))
    return 0


def import_(line: Invocation) -> int:
    report = import_archive(line.whole_store(), absolute(line.words[0]))
    done = f"Added {counted(report['added'], 'file')}; {report['same']:,} already here."
    kept = [f"Kept {path}: it differs from the archive's." for path in report["differing"]]
    kept += ["The archive's history is merged in, so `restore` may pick its text."] if kept else []
    line.show(report, "\n".join([done, *kept, *skipped_lines(report["skipped"])]))
    return 0


def prune(line: Invocation) -> int:
    if "keep" not in line.given:
        raise UsageError("Say how many versions of each note to keep, as in --keep 20.")
    store = line.whole_store()
    keep = line.number("keep", 1, 1)
    line.confirm(f"Erase for good all but the newest {counted(keep, 'version')} of each note?")
    report = prune_history(store, keep)
    line.show(report, f"Erased {erased_text(report)}.")
    return 0


def erased_text(report: Json) -> str:
    files = counted(len(report["attachments"]), "attachment")
    return f"{counted(report['versions'], 'version')} and {files}"


def purge(line: Invocation) -> int:
    store = line.whole_store()
    line.confirm(f"Erase {line.words[0]} and all its history for good?")
    report = purge_note(store, line.words[0], line.value("dir"))
    done = f"Erased {report['path']}, {erased_text(report)}."
    line.show(report, f"{done} Backups, git and other machines keep their own copies.")
    return 0


def stats(line: Invocation) -> int:
    report = statistics(line.open()._box.store)
    line.show(report, "\n".join(f"{name:<16} {value}" for name, value in figures(report).items()))
    return 0


def doctor(line: Invocation) -> int:
    store = line.whole_store()
    findings = list(diagnose(store))
    faults = {finding.kind for finding in findings}.intersection(FAULTS)
    lines = [f"{kind}: {problem}\n  Fix: {fix}" for kind, problem, fix in findings]
    health = "" if faults else " Root, lock and history are sound."
    lines.append(f"{store.root}: {counted(len(findings), 'finding')}.{health}")
    line.show({"ok": not faults, "findings": [one._asdict() for one in findings]}, "\n".join(lines))
    return 1 if faults else 0


class Command(NamedTuple):
    run: Callable[[Invocation], int]
    argument: str  # in brackets if it may be left out
    options: str
    help: str


COMMANDS = {
    "install": Command(
        install, "[CLIENT]", "scope hook dry-run yes", "Add postit to a client's config."
    ),
    "uninstall": Command(install, "[CLIENT]", "scope hook dry-run yes", "Remove it again."),
    "export": Command(export, "FILE.zip", "yes", "Save notes, history and attachments."),
    "import": Command(import_, "FILE.zip", "yes", "Add what an export holds, replacing nothing."),
    "prune": Command(prune, "", "keep yes", "Erase older versions: prune --keep N."),
    "purge": Command(purge, "NAME", "dir yes", "Erase a note and all its history."),
    "stats": Command(stats, "", "", "Show counts and sizes."),
    "doctor": Command(doctor, "", "", "Check the folder, and say how to fix what is wrong."),
}
TOOL_COMMANDS = {tool.command: tool for tool in TOOLS.values()}


def help_rows(title: str, rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join([f"{title}:", *(f"  {left:<26} {right}" for left, right in rows)])


def flag_rows(title: str, flags: Mapping[str, Flag]) -> str:
    return help_rows(title, ((f"--{name} {flag.value}", flag.help) for name, flag in flags.items()))


def tool_usage(tool: Tool) -> str:
    words = (f"[{name}]" if name in tool.defaults else name for name in tool.positional)
    return " ".join([tool.command, *map(str.upper, words)])


def help_text(command: str) -> str:
    if command in COMMANDS:
        _, argument, options, text = COMMANDS[command]
        if "CLIENT" in argument:
            text += f" Clients: {', '.join(CLIENTS)}."
        rows = flag_rows("options", {name: OPTIONS[name] for name in [*options.split(), "json"]})
        return f"usage: postit {command} {argument}\n\n{text}\n\n{rows}"
    if tool := TOOL_COMMANDS.get(command):
        flags = {}
        for name, spec in tool.schema()["properties"].items():
            takes = "" if spec["type"] == "boolean" else name.upper()
            flags[name.replace("_", "-")] = Flag(takes, spec["description"])
        piped = [f"\n{name.upper()} may come from stdin." for name in FROM_STDIN if name in flags]
        text = tool.description.replace("postit_", "postit ") + "".join(piped)
        rows = flag_rows("arguments, as flags", {**flags, "json": OPTIONS["json"]})
        return f"usage: postit {tool_usage(tool)}\n\n{text}\n\n{rows}"
    return "\n\n".join([
        "usage: postit [FLAGS] [COMMAND ...]",
        "A memory for AI agents. With no command, it serves MCP on stdin and stdout.\n"
        "`postit COMMAND --help` explains a command; --version shows the version.",
        EXAMPLES,
        help_rows("commands", ((f"{name} {c.argument}", c.help) for name, c in COMMANDS.items())),
        "\n  ".join(["tools, as commands:", *map(tool_usage, TOOLS.values())]),
        flag_rows("flags (each has a variable: --read-only is POSTIT_READ_ONLY)", STORE_FLAGS),
        flag_rows("HTTP", HTTP_FLAGS),
    ])  # fmt: skip


def dispatch(line: Invocation, as_agent_postit: bool) -> int:
    if line.command == "help":
        output(help_text("".join(line.words[:1])))
    elif line.switch("help"):
        output(help_text(line.command))
    elif line.switch("version"):
        output(f"postit {__version__}")
    elif line.command in TOOL_COMMANDS:
        return run_tool(TOOL_COMMANDS[line.command], line)
    elif command := COMMANDS.get(line.command):
        is_required = command.argument[:1].isalpha()
        line.expect([*command.options.split(), "json"], is_required, bool(command.argument))
        return command.run(line)
    elif line.command:
        close = did_you_mean(nearest(line.command, [*TOOL_COMMANDS, *COMMANDS]))
        raise UsageError(f"Unknown command {quoted(line.command)}.{close}")
    else:
        return serve(line, as_agent_postit)
    return 0


def run_command_line(argv: Sequence[str] | None, as_agent_postit: bool) -> int:
    line = None
    try:
        with reporting_os_errors():
            line = Invocation(sys.argv[1:] if argv is None else argv)
            return dispatch(line, as_agent_postit)
    except UsageError as error:
        is_known = line and line.command in (*COMMANDS, *TOOL_COMMANDS)
        command = f"postit {line.command}" if line and is_known else "postit"
        tell(f"postit: {error} See `{command} --help`.")
        return 2
    except PostitError as error:
        as_json = line and line.given.get("json") == ["true"]
        tell(json.dumps(error_value(error)) if as_json else f"postit: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


def agent_postit() -> int:
    """The `agent-postit` command: the same program, with that tool's defaults."""
    return run_command_line(None, as_agent_postit=True)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. Returns 0, 1 for a failed operation, or 2 for wrong usage."""
    return run_command_line(argv, as_agent_postit=False)


if __name__ == "__main__":
    sys.exit(main())
