"""A ticket system whose records hold personal data. Users reach their own tickets, and the role `desk` all of them."""

import time
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import uvicorn
import yaml
from fastapi import Depends, FastAPI, Header, HTTPException

PRIVATE = {"phone": "555-0142", "id_number": "000000199001010000"}
tickets, changes = {}, []
app = FastAPI(docs_url=None, redoc_url=None)


def add(by, **ticket):
    tickets[ticket["id"]] = ticket | {"requester": {"name": by} | PRIVATE, "notes": "Temporary password: Plum-77"}
    return tickets[ticket["id"]]


class Caller:
    def __init__(self, x_sealift_user: Annotated[str, Header()], x_sealift_roles: Annotated[str, Header()]):
        self.name, is_staff = unquote(x_sealift_user), "desk" in unquote(x_sealift_roles).split(",")
        self.tickets = {
            key: each for key, each in tickets.items() if is_staff or each["requester"]["name"] == self.name
        }

    def ticket(self, key):
        if key not in self.tickets:
            raise HTTPException(404, "you have no such ticket")
        return self.tickets[key]

    def change(self, key, **fields):
        self.ticket(key).update(fields)
        changes.append({"id": key, "by": self.name} | fields)
        return tickets[key]


Calling = Annotated[Caller, Depends()]


@app.get("/ticket")
async def one(id: str, caller: Calling):
    return caller.ticket(id)


@app.get("/unhandled")
async def unhandled(caller: Calling):
    return [ticket for ticket in caller.tickets.values() if ticket["status"] == "new"]


@app.post("/open")
async def open_one(given: dict, caller: Calling):
    facts = {"title": given["title"], "status": "new", "priority": 3, "opened": time.strftime("%F %R")}
    return add(caller.name, id=f"T-{2001 + len(tickets)}", **facts)


@app.post("/close")
async def close(given: dict, caller: Calling):
    return caller.change(given["id"], status="closed")


@app.post("/priority")
async def set_priority(given: dict, caller: Calling):
    return caller.change(given["id"], priority=given["priority"])


@app.get("/seen")
async def seen():
    """For the demo: what was changed here, and in whose name."""
    return changes


for each in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()):
    add(**each)
uvicorn.run(app, port=9201, log_level="warning")
