"""What conversation.py asks: XQuAD if the variable XQUAD names its folder, and otherwise this repository's own texts.

XQuAD is by Artetxe, Ruder and Yogatama (2019), under CC BY-SA 4.0.
"""

import csv
import os
from pathlib import Path
from typing import NamedTuple

from documents import read_lines, sample
from figures import TOP
from sealift.models import datasets

_HELP_DESK_MESSAGES = TOP / "recipes/it-helpdesk/skills/understand/history.csv"
_QUESTIONS_ON_THE_SAMPLE = [
    "When did the night shift at the substation begin?",
    "Why could the parking permit application not be completed?",
    "What does a difference that divides evenly by nine point to?",
    "How long should the pump run after the filter is replaced?",
    "What did the committee agree about the roof?",
    "How much notice ends the agreement?",
    "Why do many bakers leave dough in a cold room overnight?",
    "How did the old ferryman steer?",
]


class Texts(NamedTuple):
    name: str
    documents: list[str]
    cited: list[str]  # questions that the documents answer
    topics: list[list[str]]  # the questions of one conversation come from one topic


def load(cited_count, turns):
    return _xquad(Path(folder), cited_count) if (folder := os.environ.get("XQUAD")) else _own(cited_count, turns)


def _xquad(folder, cited_count):
    articles, questions = (read_lines(folder / f"{name}.en.jsonl") for name in ("articles", "questions"))
    cited = sample(questions, cited_count, seed=1)[0]
    documents = [
        "\n\n".join([f"# {each['title'].replace('_', ' ')}", *each["paragraphs"]])
        for each in articles
        if any(question["title"] == each["title"] for question in cited)
    ]
    topics = [[each["question"] for each in questions if each["title"] == article["title"]] for article in articles]
    return Texts("XQuAD", documents, [each["question"] for each in cited], topics)


def _own(cited_count, turns):
    with _HELP_DESK_MESSAGES.open(encoding="utf-8-sig", newline="") as file:
        messages = [row["text"] for row in csv.DictReader(file)]
    topics = [messages[at : at + turns] for at in range(0, len(messages), turns)]
    return Texts("sealift's own texts", [datasets.DEFAULT.read_text()], _QUESTIONS_ON_THE_SAMPLE[:cited_count], topics)
