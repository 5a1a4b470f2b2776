"""A ticket system with 200 tickets. It answers 429 to a sixth request within a second, unless it is --unlimited."""

import sys
import time
from collections import Counter, deque
from pathlib import Path

import uvicorn
import yaml
from fastapi import Depends, FastAPI, HTTPException

cases = yaml.safe_load(Path("cases/held-out.yaml").read_bytes())["cases"]
tickets = {f"T-{n}": {"id": f"T-{n}", "text": case["params"]["text"]} for n, case in enumerate(cases, 1001)}
recent, refused = deque(maxlen=5), []


async def limit():
    now = time.monotonic()
    if len(recent) == recent.maxlen and now - recent[0] < 1:
        refused.append(now)
        raise HTTPException(429)
    recent.append(now)


app, limited = FastAPI(docs_url=None, redoc_url=None), [] if "--unlimited" in sys.argv else [Depends(limit)]


@app.get("/tickets", dependencies=limited)
async def waiting(limit: int = 200):
    return [ticket for ticket in tickets.values() if "group" not in ticket][:limit]


@app.get("/counts", dependencies=limited)
async def counts():
    groups = Counter(ticket.get("group") for ticket in tickets.values())
    return {"waiting": groups.pop(None, 0), "groups": [{"group": g, "tickets": n} for g, n in sorted(groups.items())]}


@app.post("/assign", dependencies=limited)
async def assign(change: dict):
    if change["id"] not in tickets:
        raise HTTPException(404, "no such ticket")
    tickets[change["id"]] |= change
    return {"id": change["id"]}


@app.get("/seen")
async def seen():
    """For the demo: what the agent did here."""
    return {"refused": len(refused), "assigned": [ticket for ticket in tickets.values() if "group" in ticket]}


uvicorn.run(app, port=9101, log_level="warning")
