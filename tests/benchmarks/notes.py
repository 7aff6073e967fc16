"""The folder of invented notes that the speed benchmarks run on."""

import itertools
import random

FILLERS = ["the", "of", "and", "to", "a", "in", "is", "for", "that", "we", "with", "on"]


def generate(root, count):
    """Notes of 2 KB, 100 to a topic, in invented words with a Zipf distribution."""
    rng = random.Random(count)
    syllables = [c + v for c in "bcdfghklmnprstvw" for v in ("a", "e", "i", "o", "u", "an", "er")]
    words = list(
        dict.fromkeys("".join(rng.choices(syllables, k=rng.randint(2, 4))) for _ in range(30_000))
    )
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(FILLERS + words) + 1)))
    lines = [
        " ".join(rng.choices(FILLERS + words, cum_weights=weights, k=12)).capitalize() + ".\n"
        for _ in range(max(20_000, count * 2))
    ]
    for number in range(count):
        topic = root / f"t{number // 100}"
        if not topic.exists():
            topic.mkdir()
            (topic / "TOPIC.md").write_text(rng.choice(lines))
        ticket = f"Ticket OPS-{number} is open.\n" * (number % (count // 10) == 7)
        body = f"# {rng.choice(words)}\n{ticket}{''.join(rng.choices(lines, k=40))}"
        (topic / f"n{number}.md").write_text(body[:2000])
    return f"what did we do about the {words[40]} {words[300]} for {words[2000]} {words[900]}?"
