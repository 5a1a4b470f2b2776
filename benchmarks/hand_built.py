"""The peer of tickets.py: FastAPI and LangGraph before llama-cpp-python's server, with labels read from free text."""

import json
import os
import re
from typing import TypedDict

import httpx
from fastapi import FastAPI
from langgraph.graph import START, StateGraph

MODEL, TICKETS, PROMPT = os.environ["MODEL"], os.environ["TICKETS"], json.loads(os.environ["PROMPT"])
http = httpx.Client(trust_env=False, timeout=None)


class Ticket(TypedDict, total=False):
    id: str
    text: str
    label: str


def classify(ticket):
    request = {"messages": [*PROMPT, {"role": "user", "content": ticket["text"]}], "temperature": 0, "max_tokens": 16}
    text = http.post(f"{MODEL}/v1/chat/completions", json=request).json()["choices"][0]["message"]["content"]
    found = re.search("network|database|application|access|other", text.lower())
    return {"label": found[0] if found else "other"}


def dispatch(ticket):
    change = {"id": ticket["id"], "group": ticket["label"], "note": f"guess: {ticket['label']}."}
    http.post(f"{TICKETS}/assign", json=change).raise_for_status()


graph = StateGraph(Ticket).add_sequence([classify, dispatch]).add_edge(START, "classify").compile()
app = FastAPI()


@app.post("/triage")
def triage(ticket: dict):
    return graph.invoke(ticket)
