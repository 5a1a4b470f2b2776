"""Eight people in conversation, and a cited answer: the agent against Ollama and a stock llama-server, on one GGUF.

Each of the eight asks questions of their own, and sends the next as soon as the last is answered. For a
cited answer, the agent's time includes its search and its check, and the peers are given the prompt that it makes.
Every round has new questions, and decoding is greedy. Answers may still differ in length, so the agent goes first, and
a peer is stopped after as many tokens as the agent wrote. A peer that writes fewer has the advantage.

An agent with documents tunes its engine for long prompts, so it runs the conversations too, after one without.

The texts are XQuAD if the variable XQUAD names its folder. See chat_texts.py.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import chat_servers
import chat_texts
from chat_servers import ChatServer
from figures import TOP, record_ratio
from race import WORK
from sealift.cache import Cache
from sealift_agent import config
from sealift_agent.knowledge import answering
from sealift_agent.model.prompts import chat_message, fit_to_window

sys.path.insert(0, str(TOP / "tests"))
from chat_models import THINKING
from embedding_models import MULTILINGUAL, pipeline_for, prepared
from support import wait_for

PEOPLE = 8
OURS, WITH_DOCUMENTS = "sealift", "with documents"
TARGETS = {"Ollama": 2, "llama-server": 1}


class Run(NamedTuple):
    seconds: float
    answers: list[chat_servers.Answer]


def timed(function, *arguments):
    started = time.perf_counter()
    answers = function(*arguments)
    return Run(time.perf_counter() - started, answers)


def converse(server, scripts, limits, users=(None,) * PEOPLE):
    """`limits` has the most tokens for each answer, in the order of the answers that are returned."""

    def talk(person):
        messages, answers, turns = [], [], len(scripts[person])
        for question, limit in zip(scripts[person], limits[person * turns :], strict=False):
            messages.append(chat_message("user", question))
            answers.append(server.ask(messages, limit, users[person]))
            messages.append(chat_message("assistant", answers[-1].text))
        return answers

    with ThreadPoolExecutor(PEOPLE) as pool:
        return [answer for answers in pool.map(talk, range(PEOPLE)) for answer in answers]


def conversation_round(sites, peers, scripts, max_tokens):
    def run(site, limits):
        users = [site.as_user(f"person-{number}") for number in range(PEOPLE)]
        return timed(converse, ChatServer(site.http, {"model": "agent-chat"}), scripts, limits, users)

    runs = {OURS: run(sites[OURS], [max_tokens] * sum(map(len, scripts)))}
    limits = [answer.tokens for answer in runs[OURS].answers]
    runs[WITH_DOCUMENTS] = run(sites[WITH_DOCUMENTS], limits)
    return runs | {name: timed(converse, server, scripts, limits) for name, server in peers.items()}


def complete_search(site, question):
    """None while the articles are being indexed."""
    found = site.call("search_documents", question=question)["data"]
    return None if found["warning"] else found


def cited_round(site, peers, question):
    settings = config.load(site.config)
    found = wait_for(lambda: complete_search(site, question), 300)
    prompt = answering.prompt_for(answering.worth_reading(found["passages"], settings.model_n_ctx), question)
    messages = fit_to_window(prompt, sys.maxsize, len)

    def run(server, messages, limit):
        return timed(lambda: [server.ask(messages, limit)])

    ours = run(ChatServer(site.http, {"model": "agent"}), [chat_message("user", question)], settings.model_max_tokens)
    return {OURS: ours} | {name: run(server, messages, ours.answers[0].tokens) for name, server in peers.items()}


def shown(title, runs):
    print(f"\n{title}")
    for name, (seconds, answers) in runs.items():
        prompts, written = sum(each.prompt_tokens for each in answers), sum(each.tokens for each in answers)
        print(f"  {name:<16}{seconds:6.1f} s{prompts:6} prompt and{written:4} answer tokens  {answers[-1].text[:70]!r}")
    sys.stdout.flush()
    return runs


def record_rounds(job, rounds, note, ours=OURS):
    seconds = {name: [runs[name].seconds for runs in rounds] for name in rounds[0]}
    for name in filter(seconds.__contains__, TARGETS):
        record_ratio(f"{job} ({name})", seconds[ours], {name: seconds[name]}, least=TARGETS[name], note=note)
        print(f"{job}: {median(seconds[name]) / median(seconds[ours]):.2f}x {name}")


def conversations(sites, peers, texts, arguments):
    turns = arguments.turns
    scripts = [asked[:turns] for asked in texts.topics if len(asked) >= turns]
    if len(scripts) < PEOPLE * arguments.rounds:
        sys.exit("There are too few questions for so many rounds and turns.")
    for start in (0, PEOPLE):  # as on a server in use, every slot has the chat template's own system prompt
        conversation_round(sites, peers, [[str(start + number)] for number in range(PEOPLE)], 2)
    rounds = [
        shown(f"{PEOPLE} people", conversation_round(sites, peers, scripts[at : at + PEOPLE], arguments.tokens))
        for at in range(0, PEOPLE * arguments.rounds, PEOPLE)
    ]
    note = f"{texts.name}, {turns} turns each, answers of at most {arguments.tokens} tokens"
    record_rounds("Eight conversations", rounds, note)
    record_rounds("The same, on an agent with documents", rounds, note, ours=WITH_DOCUMENTS)


def cited_answers(site, peers, texts):
    """The first question is not counted. After it, each server has the instructions and examples in its cache."""
    _, *rounds = (shown(question, cited_round(site, peers, question)) for question in texts.cited)
    record_rounds("A cited answer", rounds, f"{texts.name}, one question a round")


def agent_keys(folder, arguments):
    """The model and the config's lines. The default engine and model are those that the example recipes ship."""
    entry = {"name": "chat", "source": f"hf:{THINKING}", "quantize": "Q4_K_M", "quality": False}
    (engine := folder / "engine").mkdir()
    model = arguments.model
    if not (model and arguments.engine):
        pipeline, locked = pipeline_for(engine, entry, Cache())
        model = model or pipeline.prepare(locked.models[0], []).files.members["models/chat.gguf"].source
        for path in locked.llama_cpp().files("x86-64-v3", "avx512-vnni"):
            (engine / path.name).write_bytes(path.read_bytes())
            (engine / path.name).chmod(0o755)
    keys = {
        "engine_path": arguments.engine or engine / "llama-server",
        "model_path": model,
        "model_n_threads": arguments.threads,
        "log_level": "error",
    }
    return Path(model), "".join(f"{key}: {value}\n" for key, value in keys.items() if value)


def collection_keys(folder, documents):
    (articles := folder / "articles").mkdir()
    for number, text in enumerate(documents):
        (articles / f"{number}.md").write_text(text)
    embedding = prepared(MULTILINGUAL, "embedding") / "model.gguf"
    return f"embedding_model_path: {embedding}\ncollections: {{articles: {{folder: {articles}}}}}\n"


def main():
    def absolute(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turns", type=int, default=2, help="of each conversation")
    parser.add_argument("--tokens", type=int, default=48, help="the longest answer in a conversation")
    parser.add_argument("--model", type=absolute, metavar="GGUF", help="default: SmolLM3-3B as Q4_K_M")
    parser.add_argument("--engine", type=absolute, metavar="LLAMA_SERVER", help="for the agent")
    parser.add_argument("--threads", type=int, help="default: each server's own choice")
    parser.add_argument("--only", choices=["conversation", "cited"])
    parser.add_argument("--peers", nargs="*", choices=list(TARGETS), default=list(TARGETS))
    arguments = parser.parse_args()
    texts = chat_texts.load(arguments.rounds + 1, arguments.turns)

    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch, ExitStack() as stack:
        model, keys = agent_keys(folder := Path(scratch), arguments)
        agents = {OURS: keys, WITH_DOCUMENTS: keys + collection_keys(folder, texts.documents)}
        sites = {name: stack.enter_context(chat_servers.agent(folder / name, each)) for name, each in agents.items()}
        peers = {}
        if "llama-server" in arguments.peers:
            peers["llama-server"] = stack.enter_context(chat_servers.llama_server(model, arguments.threads))
        if "Ollama" in arguments.peers:
            peers["Ollama"] = stack.enter_context(chat_servers.ollama(folder / "ollama", model, arguments.threads))
        if arguments.only != "conversation":
            cited_answers(sites[WITH_DOCUMENTS], peers, texts)
        if arguments.only != "cited":
            conversations(sites, peers, texts, arguments)


if __name__ == "__main__":
    main()
