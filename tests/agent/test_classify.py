"""The `classify` step and its corrections, on the real embedding model. A stand-in plays the chat model."""

import json
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents import Backend, Site, on_postgres
from doc_examples import blocks
from embedding_models import ENGLISH, MULTILINGUAL, embedding_config
from sealift_agent.classify.examples import Example, read_examples
from sealift_agent.classify.learner import Learner
from sealift_agent.errors import UsageError
from sealift_agent.model.embeddings import normalized
from support import write

slow = pytest.mark.slow

HISTORY = {
    "password": "I forgot my password|My account is locked|Cannot sign in, wrong password|Please reset my password"
    "|My password has expired|Login is refused|忘记密码了|账号被锁定，无法登录|请重置我的密码|密码过期了",
    "printer": "The printer is jammed|The printer is out of toner|Nothing comes out of the printer|Prints are blurry"
    "|Cannot print in colour|The printer has no paper|打印机卡纸了|打印机没有墨粉|打印出来是空白的|无法打印文件",
    "网络": "The Wi-Fi is down|No internet in my office|The network is very slow|The VPN keeps disconnecting"
    "|My network cable is broken|The wireless signal is weak|无线网络连不上|办公室断网了|网速非常慢|VPN连接总是断开",
}
CSV = "text,label\n" + "".join(f'"{text}",{label}\n' for label, texts in HISTORY.items() for text in texts.split("|"))
VAGUE = "Something is wrong, please come over"
STEP = "steps: [{classify: '{{user.text}}', examples: history.csv, output: team, %s}]\nresult: '{{team}}'"
GRAPH = """
from typing import TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    user: dict
    result: str

def decide(state, runtime):
    return {"result": runtime.context.classify("team", state["user"]["text"])["choice"]}

graph = StateGraph(State).add_node(decide).add_edge(START, "decide")
"""


def add_skill(site, name="triage", keys="", examples=CSV):
    site.skill(name, STEP % keys)
    write(site.folder / f"skills/{name}/history.csv", examples)


def correct(site, text, label, user="lead", classifier="triage.team"):
    site.as_user("lead", "triager")
    return site.post(f"/classifiers/{classifier}/corrections", {"text": text, "label": label}, user)


def chat_answers(letter, probability):
    token = {"token": letter, "logprob": math.log(probability)}
    choice = {"message": {"content": letter}, "logprobs": {"content": [token | {"top_logprobs": [token]}]}}
    return lambda _: {"choices": [choice]}


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("desk"))
    site.chat = Backend()
    site.configure(f"{embedding_config(MULTILINGUAL)}model_endpoints: {{url: {site.chat.url}, stream: false}}")
    add_skill(site, keys="ask_model: false, corrected_by: triager", examples=CSV.encode("gbk"))
    add_skill(site, "cascade", "ask_model: {instructions: Pick the team., nearest_examples: 2}")
    add_skill(site, "careful", "ask_model: {choices: 2, must_agree: true}")
    site.python_skill("graph", "classifiers: {team: {examples: ../triage/history.csv}}", GRAPH)
    write(site.folder / "skills/page/skill.yaml", blocks("docs/classify.md", "yaml")[0].replace("triage\n", "page\n"))
    write(site.folder / "skills/page/history.csv", CSV)
    yield site.start()
    site.stop()
    site.chat.close()


@slow
@pytest.mark.parametrize(
    ("text", "label"), [("三楼的打印机又卡纸", "printer"), ("I can't remember my password", "password")]
)
def test_a_clear_text_is_decided_by_the_examples_alone_and_audited(desk, text, label):
    asked = len(desk.chat.to("/v1/chat/completions"))
    answer = desk.execute("cascade", text=text)
    result = answer["result"]
    assert (result["choice"], result["sure"], result["decided_by"]) == (label, True, "examples")
    assert sum(result["probabilities"].values()) == pytest.approx(1, abs=0.001)
    assert ("classify:cascade.team", "success") in desk.steps(answer)
    assert text not in json.dumps(desk.audit(answer), ensure_ascii=False)
    assert len(desk.chat.to("/v1/chat/completions")) == asked
    assert desk.execute("graph", text=text)["result"] == label


@slow
@pytest.mark.parametrize("text", [VAGUE, "今天食堂吃什么", " "])
def test_a_vague_foreign_or_empty_text_is_left_for_a_person(desk, text):
    result = desk.execute("triage", text=text)["result"]
    assert (result["choice"], result["sure"], result["decided_by"]) == (None, False, None)


@slow
def test_the_skill_in_the_manual(desk):
    assert [desk.execute("page", text=text)["result"] for text in ("三楼的打印机又卡纸", " ")] == ["printer", "manual"]


@slow
def test_the_chat_model_decides_what_is_in_doubt_and_a_person_what_it_cannot(desk):
    desk.chat.routes["/v1/chat/completions"] = chat_answers("C", 0.95)
    result = desk.execute("cascade", text=VAGUE)["result"]
    assert (result["choice"], result["decided_by"], result["confidence"]) == ("网络", "model", 0.95)
    system, *shown, question = desk.chat.to("/v1/chat/completions")[-1].json["messages"]
    assert system["content"].startswith("Pick the team.") and question["content"] == VAGUE
    assert len(shown) == 4 and shown[0]["content"] in CSV

    desk.chat.routes["/v1/chat/completions"] = chat_answers("C", 0.6)
    assert not desk.execute("cascade", text=VAGUE)["result"]["sure"]
    desk.chat.routes["/v1/chat/completions"] = lambda _: (500, b"out of memory", {})
    answer = desk.execute("cascade", text=VAGUE)
    assert (answer["status"], answer["result"]["sure"]) == ("degraded", False)


@slow
def test_must_agree_takes_only_the_answer_that_the_examples_also_favour(desk):
    first, second, _ = desk.execute("triage", text=VAGUE)["result"]["probabilities"]
    found = set()
    for label in (first, second):
        word = "AB"[sorted([first, second]).index(label)] if "网络" in (first, second) else label
        desk.chat.routes["/v1/chat/completions"] = chat_answers(word, 0.99)
        found.add((label, desk.execute("careful", text=VAGUE)["result"]["choice"]))
    assert found == {(first, first), (second, None)}


@slow
def test_a_correction_teaches_similar_texts_until_it_is_removed(desk):
    def classified(text):
        return desk.execute("triage", text=text)["result"]

    similar, before = "My door badge does not open the gate", classified("My door badge does not open the gate")
    correct(desk, "The door badge does not open the door", "网络")
    added = correct(desk, "The door badge does not open the door", "printer").json()["id"]
    assert before["guess"] != "printer" == classified(similar)["guess"]
    assert classified("the door badge  does not open the DOOR")["decided_by"] == "correction"
    (listed,) = desk.get("/classifiers/triage.team/corrections", "lead").json()
    assert (listed["id"], listed["label"], listed["author"], listed["in_use"]) == (added, "printer", "lead", True)

    route = f"/classifiers/triage.team/corrections/{added}"
    assert desk.http.delete(route, headers=desk.as_user("ann")).status_code == 403
    assert [desk.http.delete(route, headers=desk.as_user("lead")).status_code for _ in range(2)] == [204, 404]
    assert classified(similar)["probabilities"] == pytest.approx(before["probabilities"], abs=0.01)
    lines = [line for line in desk.audit() if line["step_name"].startswith("correction:")]
    assert [(line["step_name"], line["user"], line["label"]) for line in lines] == [
        ("correction:added", "lead", "网络"),
        ("correction:added", "lead", "printer"),
        ("correction:removed", "lead", "printer"),
    ]
    assert "badge" not in json.dumps(lines)


@slow
def test_only_the_signed_roles_correct_and_only_with_the_signed_labels(desk):
    assert correct(desk, "text", "printer", "ann").status_code == 403
    assert correct(desk, "text", "printer", classifier="cascade.team").status_code == 403
    assert "did you mean `printer`" in correct(desk, "text", "printers").json()["message"]
    assert correct(desk, " ", "printer").status_code == 422
    assert desk.get("/classifiers/triage.team/corrections").status_code == 403
    assert desk.get("/classifiers").json() == []
    assert desk.get("/classifiers", "lead").json() == [
        {"id": each, "labels": sorted(HISTORY)} for each in ("page.team", "triage.team")
    ]


@slow
@on_postgres
def test_a_running_host_learns_what_a_command_imports_on_another(site, another_host):
    site.configure(embedding_config(ENGLISH))
    add_skill(site, keys="corrected_by: triager")
    other, text = another_host(), "My door badge does not open the gate"
    assert site.start().execute("triage", text=text)["result"]["guess"] != "printer"
    rows = write(
        other.folder / "more.csv", "内容;类别\r\nThe door badge does not open the door;printer\r\n".encode("gbk")
    )
    refusal = other.command("correction", "import", "triage.team", rows, "--role", "user", code=1)
    assert "one of these roles: triager" in refusal.stderr
    (added,) = other.command("correction", "import", "triage.team", rows, "--role", "triager", "--json").json["ids"]
    assert site.execute("triage", text=text)["result"]["guess"] == "printer"
    assert added in other.command("correction", "list", "triage.team", "--role", "triager").stdout
    other.command("correction", "remove", "triage.team", added, "--role", "triager")
    assert site.execute("triage", text=text)["result"]["guess"] != "printer"


def test_vectors_are_kept_between_starts_and_a_damaged_file_only_costs_time(site, backend):
    def embed(request):
        return {"data": [{"embedding": [len(text), text.count("e"), 9]} for text in request.json["input"]]}

    def texts_embedded():
        backend.requests.clear()
        site.command("run", "triage", "--params", '{"text": "new"}')
        return sum(len(each.json["input"]) - 1 for each in backend.to("/v1/embeddings"))

    backend.routes["/v1/embeddings"] = embed
    site.configure(f"embedding_endpoints: {backend.url}")
    add_skill(site)
    assert texts_embedded() == 31
    add_skill(site, examples=f"{CSV}One more,printer\n")
    assert texts_embedded() == 2
    (kept,) = site.state.glob("embeddings/*.npz")
    kept.write_bytes(kept.read_bytes()[:-100])
    assert texts_embedded() == 32


def test_mistakes_in_a_classifier_are_found_by_check(site):
    add_skill(site, "a", "ask_model: {examples: [{input: x, answer: printers}]}")
    add_skill(site, "b", examples="text,label\nx,only\n")
    site.skill("c", STEP % "")
    add_skill(site, "d", examples="text,label\nx,Printer\ny,printer\nz,\n")
    problems = site.problems()
    for expected in (
        "skills/a/skill.yaml:3: steps: classifying needs an embedding model",
        "history.csv has no label printers; did you mean `printer`?",
        "expected two labels or more",
        "skills/c/history.csv is not a file",
        "skills/d/history.csv:3: the label 'printer' is written 'Printer' on line 2",
        "skills/d/history.csv:4: expected a `text` and a `label`",
    ):
        assert expected in problems


@pytest.mark.parametrize(("labels", "noise"), [(2, 4), (5, 2.5), (60, 1.5)])
def test_confidence_is_calibrated_with_ten_examples_a_label(labels, noise):
    random, confidences, are_right = np.random.default_rng(0), [], []
    for _ in range(max(40 // labels, 1)):
        centres, names = random.normal(size=(labels, 48)), [str(number) for number in range(labels)]
        targets = [*range(labels)] * 10 + random.integers(labels, size=25 * labels).tolist()[:600]
        vectors = normalized(centres[targets] + noise * random.normal(size=(len(targets), 48)))
        learner = Learner([Example("", names[each]) for each in targets[: 10 * labels]], names, vectors[: 10 * labels])
        for target, vector in list(zip(targets, vectors, strict=True))[10 * labels :]:
            guess, confidence = next(iter(learner.predict("", vector).probabilities.items()))
            confidences.append(confidence), are_right.append(guess == names[target])
    assert 0.5 < np.mean(are_right) < 0.99 and np.mean(confidences) < np.mean(are_right) + 0.03
    assert np.mean(are_right, where=np.array(confidences) >= 0.9) >= 0.9


def test_one_or_two_examples_a_label_make_nothing_sure():
    vectors = np.eye(2, dtype=np.float32)
    for repeats in (1, 2):
        learner = Learner([Example("a", "a"), Example("b", "b")] * repeats, ["a", "b"], np.tile(vectors, (repeats, 1)))
        assert 0.5 < learner.predict("a", vectors[0]).probabilities["a"] < 0.9


JAM = "打印机卡纸了, 请派人来修"
OBJECTS = [f'{{"text": "{JAM}", "label": "硬件故障"}}', '{"text": "two\\nlines", "label": 1.10}']
ROWS = 'text,label\r\n"打印机卡纸了, 请派人来修",硬件故障\r\n"two\r\nlines",1.10\r\n'


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("a.csv", ROWS.encode("utf-8-sig")),
        ("a.csv", ROWS.encode("gbk")),
        ("a.txt", ROWS.replace('",', '"\t').replace("text,", "text\t").encode("utf-16")),
        ("a.csv", f'sep=;\rTickets;;\r;;\rID; Label ;Input\r1;硬件故障;{JAM}\r;;\r2;1.10;"two\rlines"'.encode()),
        ("a.json", "\n".join(OBJECTS).encode()),
        ("a.json", f"[{', '.join(OBJECTS)}]".encode()),
        ("a.yaml", '硬件故障:\n- 打印机卡纸了, 请派人来修\n1.10: ["two\\nlines"]'.encode("gbk")),
    ],
)
def test_examples_as_people_save_them(tmp_path, name, saved):
    expected = [("打印机卡纸了, 请派人来修", "硬件故障"), ("two\nlines", "1.10")]
    assert read_examples(write(tmp_path / name, saved)) == expected


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (b'text,label\n"no end,a\nnext,b\n', ":2: unexpected end of data"),
        (b"text,label,label\na,b,c", "two columns are named `label`"),
        (b"text,label\n\0a,access\nb,access.", "the label 'access.' is written 'access' on line 2"),
        (b"PK\x03\x04", "Save it as CSV"),
        (b"text,label\n", "no examples"),
    ],
)
def test_examples_that_cannot_be_read_say_why(tmp_path, saved, words):
    with pytest.raises(UsageError, match=words):
        read_examples(write(tmp_path / "a.csv", saved))


PARTS = [b"text", b"label", b",", b";", b'"', b"\n", b"\r", b"{", b"}", b"[", b"]", b": ", b"- ", b"\xff", b"\0", b"1"]


@given(st.sampled_from(["a.csv", "a.yaml"]), st.sampled_from([b"", b"text,label\n"]), st.lists(st.sampled_from(PARTS)))
def test_any_file_is_read_or_refused(tmp_path_factory, name, start, parts):
    with suppress(UsageError):
        examples = read_examples(write(tmp_path_factory.getbasetemp() / name, start + b"".join(parts)))
        assert examples and all(each.text and each.label for each in examples)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_json_list_as_programs_write_it(tmp_path, name):
    rows = [{"text": "𠮷 😀", "label": "a"}, {"text": "b", "label": "A"}]
    assert read_examples(write(tmp_path / name, json.dumps(rows[:1], indent="\t"))) == [("𠮷 😀", "a")]
    with pytest.raises(UsageError, match=r":6: the label 'A' is written 'a' on line 2"):
        read_examples(write(tmp_path / name, json.dumps(rows, indent="\t")))


def test_json_with_texts_under_each_label_may_have_escapes(tmp_path):
    assert read_examples(write(tmp_path / "a.json", json.dumps({"a": ["𠮷"]}))) == [("𠮷", "a")]
