"""The office system. It keeps one opinion for each opinion_id."""

from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Header, HTTPException

app = FastAPI()
opinions: dict[str, dict[str, Any]] = {}


@app.post("/opinions")
def file(opinion: dict[str, Any], authorization: Annotated[str, Header()]) -> dict[str, str]:
    if authorization != Path("stand_ins/secrets/office").read_text().strip():
        raise HTTPException(401)
    opinions[opinion["opinion_id"]] = opinion
    return {"id": opinion["opinion_id"]}


@app.get("/opinions")
def listing() -> list[dict[str, Any]]:
    return list(opinions.values())


uvicorn.run(app, port=9280, log_level="warning")
