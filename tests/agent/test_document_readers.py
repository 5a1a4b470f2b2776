"""Files as people save them, read into passages. test_knowledge.py runs the readers in their own process."""

import datetime
import io
from pathlib import Path

import fpdf
import pypdfium2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sample_documents import archive, excel, pdf, scan, word
from sealift_agent.knowledge.problems import UnreadableError
from sealift_agent.knowledge.readers import formats, ocr
from sealift_agent.knowledge.readers.blocks import Heading, Paragraph
from sealift_agent.knowledge.readers.passages import MAX_TOKENS, passages
from sealift_agent.knowledge.text import sentences, tokens

LONG = "The boiler must be drained before the first frost, and its valves must be left half open until the spring. "
CHINESE = "差旅费标准：每天 200 元。"
# Saved by LibreOffice, with a tracked change, hidden text and a hyperlink field.
WORD_97 = Path(__file__).with_name("word97.doc").read_bytes()


def read(name, content):
    return list(passages(each for each in formats.read(name, content) if isinstance(each, Heading | Paragraph)))


def texts(name, content):
    return [(each.heading, each.text) for each in read(name, content)]


def word_xml(body, **parts):
    space = 'xmlns:w="http://purl.oclc.org/ooxml/wordprocessingml/main" xmlns:mc="mc"'
    parts["document"] = f"<w:body>{body}</w:body>"
    return archive({f"word/{name}.xml": f"<w:{name} {space}>{xml}</w:{name}>" for name, xml in parts.items()})


def with_stream_renamed(name):
    def entry(text):
        return (encoded := f"{text}\0".encode("utf-16-le")).ljust(64, b"\0") + bytes([len(encoded)])

    return WORD_97.replace(entry("WordDocument"), entry(name))


def with_the_encryption_flag():
    at = WORD_97.index(b"\xec\xa5") + 11
    return WORD_97[:at] + bytes([WORD_97[at] | 1]) + WORD_97[at + 1 :]


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def test_word_headings_and_merged_table_cells():
    cells = "城市 级别 上限 北京 经理 600 . 职员 400"

    def add_table(document):
        table = document.add_table(3, 3)
        for cell, text in zip(table._cells, cells.split(), strict=True):
            cell.text = text.strip(".")
        table.cell(1, 0).merge(table.cell(2, 0))

    content = word("# 差旅", "## 交通", "乘坐高铁。", "## 空的一节", "## 住宿", edit=add_table)
    assert texts("a.DOC", content) == [
        ("差旅 > 交通", "乘坐高铁。"),
        ("差旅", "空的一节"),
        ("差旅 > 住宿", "城市 | 级别 | 上限\n北京 | 经理 | 600\n北京 | 职员 | 400"),
    ]


def test_word_is_read_as_shown_with_its_changes_accepted():
    box = f"<w:txbxContent><w:p>{run('In a box.')}</w:p></w:txbxContent>"
    body = f"""<w:sdt><w:sdtContent><w:p>{run("The limit is ")}
        <w:del><w:r><w:delText>100</w:delText></w:r></w:del><w:ins>{run("250")}</w:ins>
        <w:r><w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t></w:r><w:r><w:instrText>PAGEREF</w:instrText></w:r>
        <w:r><w:footnoteReference w:id="2"/></w:r><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>
        </w:p></w:sdtContent></w:sdt>"""
    content = word_xml(body, footnotes=f'<w:footnote w:id="2"><w:p>{run("Before tax.")}</w:p></w:footnote>')
    assert texts("a.docx", content) == [("", "The limit is 250 (Before tax.) In a box.")]


def test_word_97():
    assert texts("a.doc", WORD_97) == [
        ("差旅 > 交通", "乘坐高铁。"),
        ("差旅 > 住宿", "城市 | 级别 | 上限\n北京 | 经理 | 600\n上海 |  | 400"),
        ("差旅 > Meals", "The limit is 250. See the rules 𠮷."),
    ]


def test_word_shows_automatic_numbers():
    levels = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="{start}"/><w:numFmt w:val="{style}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for at, (start, style, text) in enumerate([(10, "chineseCounting", "第%1条"), (3, "lowerRoman", "(%2)")])
    )
    numbering = f'<w:abstractNum w:abstractNumId="4">{levels}</w:abstractNum>'
    numbering += '<w:num w:numId="1"><w:abstractNumId w:val="4"/></w:num>'
    body = "".join(
        f'<w:p><w:pPr><w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="1"/></w:numPr></w:pPr>{run("x")}</w:p>'
        for level in (0, 1, 1, 0, 1)
    )
    [(_, text)] = texts("a.docx", word_xml(body, numbering=numbering))
    assert text.splitlines() == ["第十条 x", "(iii) x", "(iv) x", "第十一条 x", "(iii) x"]


def test_a_pdf_has_whole_paragraphs_with_their_pages_and_no_running_lines():
    class Manual(fpdf.FPDF):
        def header(self):
            self.set_font("helvetica", size=11)
            self.cell(0, 12, "Plant manual", new_x="LMARGIN", new_y="NEXT")

        def footer(self):
            self.text(70, 95, f"Page {self.page_no()} of 2")

    document = Manual(format=(148, 100))
    document.add_page()
    for size, text in [(16, "Winter"), (11, LONG * 3), (11, LONG * 5)]:
        document.set_font("helvetica", size=size)
        document.multi_cell(0, 6, text.strip(), align="L")
        document.ln(3)
    assert [tuple(each) for each in read("a.pdf", bytes(document.output()))] == [
        ("Plant manual", "", 1, 1),
        ((LONG * 3).strip(), "Winter", 1, 1),
        ((LONG * 5).strip(), "Winter", 1, 2),
    ]


def test_a_paragraph_runs_on_into_the_next_column():
    document = fpdf.FPDF(format=(210, 80))
    document.add_page()
    document.set_font("helvetica", size=11)
    with document.text_columns(ncols=2, text_align="J") as columns:
        columns.write((LONG * 9).strip())
    assert texts("a.pdf", bytes(document.output())) == [("", (LONG * 9).strip())]


@pytest.mark.parametrize("degrees", [90, 270])
def test_a_page_that_is_stored_on_its_side(degrees):
    document = pypdfium2.PdfDocument(pdf(["# Winter", (LONG * 3).strip()]))
    page = document[0]
    for each in page.get_objects():
        each.transform(pypdfium2.PdfMatrix().translate(-210, -400).rotate(degrees, ccw=True).translate(210, 300))
    page.gen_content()
    page.set_rotation(degrees)
    document.save(file := io.BytesIO())
    assert texts("a.pdf", file.getvalue()) == [("Winter", (LONG * 3).strip())]


def test_an_opendocument_spreadsheet():
    row = '<table:table-row><table:table-cell office:value-type="float" office:value="12"/></table:table-row>'
    content = f'<office:spreadsheet><table:table table:name="Limits">{row}</table:table></office:spreadsheet>'
    parts = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "META-INF/manifest.xml": "<manifest/>"}
    assert texts("a.ods", archive(parts | {"content.xml": content})) == [("Limits", "12")]


def test_chinese_lines_are_joined_with_no_space_and_a_scanned_page_is_recognised():
    text = "锅炉必须在初霜之前排空，阀门保持半开直到春天。" * 4
    first, second = read("a.pdf", pdf([text], scan("备用钥匙存放在三楼值班室。", "The spare key is in room 312.")))
    assert (first.text, first.page, second.page) == (text, 1, 2)
    assert "备用钥匙存放在三楼" in second.text
    assert "room 312" in second.text


def test_without_ocr_a_scanned_page_is_named_and_the_others_are_read(monkeypatch):
    monkeypatch.setattr(ocr, "_command", lambda: None)
    blocks = list(formats.read("a.pdf", pdf([LONG], scan("x"), [], scan("y"))))
    [problem] = [each for each in blocks if isinstance(each, UnreadableError)]
    assert (problem.code, problem.cause[:28]) == ("needs_ocr", "Page 2, 4 could not be read.")
    assert blocks[-1].text == LONG.strip()


def test_each_passage_of_a_sheet_has_its_header_and_hidden_sheets_are_left_out():
    def fill(workbook):
        sheet = workbook.add_worksheet("价格")
        sheet.merge_range("B2:E2", "Price list")
        sheet.write_row("B4", ["Group", "Part", "Price", "Since"])
        sheet.merge_range("B5:B104", "valves")
        for row in range(4, 104):
            sheet.write_row(row, 2, [f"V-{row}", 0.1 + 0.2 if row == 103 else 12])
            sheet.write(row, 4, datetime.date(2026, 3, 1), workbook.add_format({"num_format": "d/m/yy"}))
        workbook.add_worksheet("secret").write("A1", "hidden")
        workbook.get_worksheet_by_name("secret").hide()

    first, *others = read("a.xlsx", excel(fill))
    assert first.text.startswith("Price list\nGroup | Part | Price | Since\nvalves | V-4 | 12 | 2026-03-01\n")
    assert {(each.heading, each.text.partition("\n")[0]) for each in others} == {
        ("价格", "Group | Part | Price | Since")
    }
    assert others[-1].text.endswith("\nvalves | V-103 | 0.3 | 2026-03-01")


def test_html_and_markdown_keep_headings_and_tables_and_lose_what_is_not_shown():
    html = """<title>t</title><nav>Home</nav><script>x()</script><h1>Tra<b>vel</b></h1><p hidden>no</p><!-- no -->
        <p>Book &amp; <i>pay</i>.<h2>Hotels</h2><table><tr><th>City<th>Limit<tr><td rowspan=2>Oslo<td>90<tr><td>70"""
    markdown = "Travel\n===\nBook & *pay*.\n## Hotels\n|City|Limit|\n|-|-|\n|Oslo|90|\n|Oslo|70|\n<!-- no -->"
    expected = [("Travel", "Book & pay."), ("Travel > Hotels", "City | Limit\nOslo | 90\nOslo | 70")]
    assert texts("a.html", html.encode()) == texts("a.md", markdown.encode()) == expected
    assert texts("exported.xls", html.encode()) == expected


def test_a_list_keeps_its_numbers_and_stays_in_one_passage():
    steps = "".join(f"{number}. {LONG * 2}\n" for number in (3, 4, 5))
    assert texts("a.md", steps.encode()) == [("", steps.replace(" \n", "\n").strip())]


def test_a_header_of_two_rows_is_repeated_whole():
    html = "<table><tr><td>City<td colspan=2>Limit<tr><td><td>Staff<td>Chief" + "<tr><td>Oslo<td>70<td>90" * 99
    assert read("a.html", html.encode())[-1].text.startswith("City | Limit | Limit\n| Staff | Chief\nOslo | 70 | 90")


def test_valid_utf8_is_never_taken_for_another_encoding():
    assert texts("a.txt", b"a." * 400) == [("", "a." * 400)]


def test_padding_and_colour_codes_are_no_part_of_the_text():
    assert texts("a.txt", f"\x1b[32m{CHINESE}\x1b[0m\0".encode()) == [("", CHINESE)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_text_in_each_encoding_with_typed_headings(encoding):
    content = f"第一章 总则\r\n\r\n　　{CHINESE}\r\n".encode(encoding)
    assert texts("规定.TXT", content) == texts("规定.md", content) == [("第一章 总则", CHINESE)]
    assert texts("a.csv", '项目;标准\r\n"住宿;餐饮";200,5'.encode(encoding)) == [("", "项目 | 标准\n住宿;餐饮 | 200,5")]


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("a.pdf", pdf(["secret"], password="p"), "encrypted"),
        ("a.docx", with_stream_renamed("EncryptedPackage"), "encrypted"),
        ("a.doc", with_the_encryption_flag(), "encrypted"),
        ("a.ppt", with_stream_renamed("PowerPoint Document"), "unsupported"),
        ("a.pptx", archive({"ppt/presentation.xml": ""}), "unsupported"),
        ("a.exe", b"MZ", "unsupported"),
        ("a.docx", b"%TSD-Header-###%" + bytes(range(256)), "damaged"),
        ("a.txt", bytes(range(256)) * 9, "damaged"),
    ],
    ids=range(8),
)
def test_an_unreadable_file_has_its_cause(name, content, code):
    with pytest.raises(UnreadableError) as raised:
        read(name, content)
    assert raised.value.code == code


def test_a_picture_is_recognised():
    scan("The spare key is in room 312.").save(file := io.BytesIO(), "PNG")
    assert "room 312" in read("a.png", file.getvalue())[0].text


PARTS = st.sampled_from(["word ", "字", "。", ". ", "Dr. ", "\n", "x" * 500, "长" * 200, "3.5", "A"])


@settings(max_examples=60)
@given(st.lists(st.lists(PARTS, max_size=30).map("".join).map(str.strip), max_size=5))
def test_passages_lose_no_text_and_stay_small(paragraphs):
    found = list(passages(map(Paragraph, paragraphs)))
    assert "".join("".join(each.text for each in found).split()) == "".join("".join(paragraphs).split())
    assert all(0 < tokens(each.text) <= MAX_TOKENS + 1 for each in found)
    assert all("".join(sentences(each)) == each for each in paragraphs)


def test_accents_as_a_mac_saves_them():
    assert texts("a.txt", "Zu\u0308rich".encode()) == [("", "Zürich")]


def test_a_page_that_never_closes_its_tags():
    assert texts("a.html", b"<font><div>" * 2000 + b"The end.") == [("", "The end.")]
