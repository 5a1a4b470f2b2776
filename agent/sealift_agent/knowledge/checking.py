"""Check a model's answer against the passages that it was shown, sentence by sentence, so that it can be streamed.

A sentence is kept if a passage has its numbers and at least half of its other new words. It then cites that passage,
whichever one the model named. Words cannot be compared across languages, so there the model's own citation must name
a passage that has the sentence's numbers.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sealift_agent.knowledge.citations import NO_ANSWER, as_plain_markdown
from sealift_agent.knowledge.terms import terms
from sealift_agent.knowledge.text import is_chinese, sentences

_MIN_SHARE = 0.5
_YES_OR_NO = {*terms("yes no not cannot"), *terms("是的 不是 可以 不可以")}  # a document need not have these words
_MARK = r"[\[【]\^?\s*\d{1,3}(?:\s*[,，、]\s*\d{1,3})*\s*[\]】]"
_MARKS = re.compile(rf"(?<! )[ ]*{_MARK}")
_LEADING_MARKS = re.compile(rf"(?:\s*{_MARK})+[.。]?\s*")
_ATTRIBUTION = re.compile(
    rf"(?i)(?:according to|based on|as stated in) (?:the )?(?:source|document)?s? ?(?P<a>{_MARK})?,|"
    rf"根据(?:提供的)?(?:来源|资料|文档)? ?(?P<b>{_MARK})? ?，"
)
_LIST_NUMBER = re.compile(r"(?m)^[^\S\n]*\d{1,2}[.)、](?!\d)")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_ENGLISH_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_MONTHS = "january february march april may june july august september october november december"
_NUMBER_WORDS = {word: number for number, word in enumerate(_ENGLISH_NUMBERS.split())}
_NUMBER_WORDS |= {word: number for number, word in enumerate(_MONTHS.split(), 1)} | {"twenty": 20, "thirty": 30}
_CHINESE_DIGITS = {digit: number for number, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_CHINESE_UNITS = {"十": 10, "百": 100, "千": 1000}


class Checked(NamedTuple):
    text: str  # with a mark such as [1] after each stretch that one source supports
    cited: list[int]  # the index of the passage that each mark's number stands for
    has_left_out: bool


class _Evidence(NamedTuple):
    terms: set[str]
    numbers: set[float]
    is_chinese: bool


class Checker:
    def __init__(self, question: str, passages: Sequence[str]) -> None:
        self._question, self._passages = _evidence(question), [_evidence(each) for each in passages]

    def check(self, answer: str, *, is_complete: bool = True) -> Checked:
        """What it returns for the start of an answer is the start of what it returns for the whole."""
        text, held, space, has_left_out = "", "", "", False
        cited: list[int] = []
        unmarked: list[int] = []  # the sources of the last sentence, whose marks are not written yet

        def marks() -> str:
            return "".join(f" [{cited.index(each) + 1}]" for each in unmarked)

        for sentence in _sentences_with_marks(answer, is_complete):
            if NO_ANSWER in sentence:
                break
            held += sentence  # "Yes." means nothing by itself, so it waits for the next sentence
            claim = _MARKS.sub("", _ATTRIBUTION.sub("", held)).strip()
            named = [int(number) - 1 for mark in _MARKS.findall(held) for number in re.findall(r"\d+", mark)]
            if sources := self._sources(claim, named):
                if sources != unmarked:
                    text += marks()
                cited += [each for each in sources if each not in cited]
                text += space + as_plain_markdown(claim)
                held, space, unmarked = "", held[len(held.rstrip()) :], sources
            elif named:
                held, has_left_out = "", has_left_out or _says_something(claim)
        if is_complete:
            text += marks()
        return Checked(text, cited, has_left_out or _says_something(held))

    def _sources(self, claim: str, named: list[int]) -> list[int]:
        said, named = _evidence(claim), [each for each in dict.fromkeys(named) if 0 <= each < len(self._passages)]
        numbers = _digits(_LIST_NUMBER.sub("", claim)) - self._question.numbers
        words = said.terms - self._question.terms - _YES_OR_NO or said.terms - _YES_OR_NO
        if not words or not _says_something(claim) or claim.endswith(("?", "？")):  # small models repeat the question
            return []

        def support(chosen: list[int]) -> float:
            passages = [self._passages[each] for each in chosen]
            if not numbers <= set().union(*(each.numbers for each in passages)):
                return 0
            share = len(words & set().union(*(each.terms for each in passages))) / len(words)
            is_translated = all(each.is_chinese != said.is_chinese for each in passages)
            return max(share, _MIN_SHARE) if is_translated and set(chosen) <= set(named) else share

        others = [each for each in range(len(self._passages)) if each not in named]
        best = max([*([each] for each in [*named, *others]), *([named] if named else [])], key=support)
        return best if support(best) >= _MIN_SHARE else []


def _sentences_with_marks(answer: str, is_complete: bool) -> Iterator[str]:
    """Marks that follow a full stop belong to the sentence before. The last sentence may still grow."""
    found: list[str] = []
    for sentence in sentences(re.sub(rf"(?<=[.!?])(?={_MARK})", " ", answer.lstrip())):
        if found and not found[-1].endswith("\n") and (marks := _LEADING_MARKS.match(sentence)):
            found[-1] = found[-1].rstrip() + marks[0].replace(".", "").replace("。", "")
            sentence = sentence[marks.end() :]
        found += [sentence] if sentence else []
    if not is_complete and found and re.fullmatch(r"[\[【][\s\d^,，、]*", found.pop()):  # a mark is being written
        found = found[:-1]
    return iter(found)


def _says_something(text: str) -> bool:
    """The model may end with a list of sources of its own, which is replaced."""
    return bool(re.sub(r"(?i)\W|sources?|来源|(?<!\d)\d+[\]】]", "", text))


def _evidence(text: str) -> _Evidence:
    text = unicodedata.normalize("NFKC", text)
    words = {_NUMBER_WORDS[word] for word in re.findall("[a-z]+", text.lower()) if word in _NUMBER_WORDS}
    chinese = set(map(_chinese_number, re.findall(f"[{''.join(_CHINESE_DIGITS | _CHINESE_UNITS)}]+", text)))
    spelled = {str(number) for number in words | chinese}
    return _Evidence(set(terms(text)) | spelled, _digits(text) | words | chinese, is_chinese(text))


def _digits(text: str) -> set[float]:
    return {float(number.replace(",", "")) for number in _NUMBER.findall(unicodedata.normalize("NFKC", text))}


def _chinese_number(text: str) -> int:
    total = digits = 0
    for character in text[:12]:
        if character in _CHINESE_UNITS:
            total, digits = total + (digits or 1) * _CHINESE_UNITS[character], 0
        else:
            digits = 10 * digits + _CHINESE_DIGITS[character]
    return total + digits
