"""The manual's links lead somewhere, and its Chinese pages keep up with the English ones."""

import re

import pytest

from support import REPOSITORY

CHINESE = sorted(path for path in REPOSITORY.glob("docs/zh/*.md") if path.name != "README.md")
PAGES = [path for pattern in ("*.md", "docs/**/*.md", "recipes/**/README.md") for path in REPOSITORY.glob(pattern)]
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in re.findall(r"(?m)^#+ (.*)", prose(page))}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if not link.startswith("http")]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def untranslatable(page):
    """What must be the same in every language. A code block that names no language is a diagram, or sample output."""
    text = prose(page)
    blocks = [code for language, code in BLOCK.findall(page.read_text("utf-8")) if language]
    return {
        "code": [re.sub(r"(?m)(^| +)# .*", "", code) for code in blocks],
        "headings": re.findall(r"(?m)^#+(?= )", text),
        "table rows": len(re.findall(r"(?m)^\|", text)),
        "names": {" ".join(name.split()) for name in re.findall(r"`([^`]+)`", text)},
    }


def test_every_link_leads_somewhere():
    broken = [(page, link) for page in PAGES for link in links(page) if not leads_somewhere(page, link)]
    assert broken == []


def test_every_page_is_in_an_index():
    for index, folder in (("README.md", "docs"), ("README.zh.md", "docs"), ("docs/zh/README.md", "docs/zh")):
        listed = {link.partition("#")[0].rpartition("/")[2] for link in links(REPOSITORY / index)}
        assert {page.name for page in (REPOSITORY / folder).glob("*.md")} - listed <= {"README.md"}, index


@pytest.mark.parametrize("chinese", CHINESE, ids=lambda page: page.stem)
def test_a_chinese_page_matches_the_english_one(chinese):
    english = REPOSITORY / "docs" / chinese.name
    assert untranslatable(chinese) == untranslatable(english)
    assert f"zh/{chinese.name}" in links(english) and f"../{chinese.name}" in links(chinese)
