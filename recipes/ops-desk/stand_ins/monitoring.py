"""A monitoring API with two alerts."""

import uvicorn
from fastapi import FastAPI

app = FastAPI(docs_url=None, redoc_url=None)


@app.get("/alerts")
async def alerts():
    return [
        {"host": "db-02", "severity": "critical", "summary": "磁盘使用率 96%"},
        {"host": "gw-01", "severity": "warning", "summary": "The certificate ends in 9 days"},
    ]


uvicorn.run(app, port=9102, log_level="warning")
