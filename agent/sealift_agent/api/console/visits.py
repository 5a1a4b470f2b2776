"""Who is at the console, which parts are theirs, and that a form came from one of its own pages."""

import hashlib
import hmac
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from sealift_agent.agent import Agent
from sealift_agent.api.console import rendering
from sealift_agent.api.door import Door, validated
from sealift_agent.errors import Failure
from sealift_agent.users import User

Form = TypeVar("Form", bound=BaseModel)

HOME = "/console"
PAGE = 50
_LOGIN, _LANGUAGE = "sealift_login", "sealift_language"
_LOGIN_SECONDS = 8 * 3600
_LOGIN_BYTES = 32 << 10
_STAFF = ("approver", "auditor", "admin")
# By the first word of their paths. No roles stands for any but the staff's, since a site names its own.
_PARTS = {
    "ask": (),
    "tasks": (),
    "approvals": ("approver",),
    "unknowns": ("approver",),
    "tools": ("admin",),
    "audit": ("auditor",),
    "release": ("admin", "auditor"),
}


@dataclass
class Visit:
    request: Request
    user: User | None = None
    seal: str = ""  # in each form. Another site cannot know it.
    form: dict[str, str] = field(default_factory=dict)

    @property
    def visitor(self) -> User:
        assert self.user
        return self.user

    @property
    def parts(self) -> list[str]:
        mine = self.user.roles if self.user else []
        return [part for part, roles in _PARTS.items() if set(mine) & set(roles or set(mine) - set(_STAFF))]

    @property
    def language(self) -> str:
        request = self.request
        chosen = request.query_params.get("lang") or request.cookies.get(_LANGUAGE)
        return "zh" if (chosen or request.headers.get("Accept-Language", "")).lower().startswith("zh") else "en"

    @property
    def offset(self) -> int:
        given = self.request.query_params.get("offset", "")
        return int(given) if given.isdecimal() and len(given) < 10 else 0

    def read(self, form: type[Form]) -> Form:
        return validated(form, self.form)

    def link(self, **changes: Any) -> str:
        """To this page, with other parameters."""
        if self.request.method != "GET":
            return f"{HOME}?{urlencode(changes)}"
        return "?" + urlencode(
            {key: each for key, each in self.request.query_params.items() if key != "lang"} | changes
        )

    def show(self, page: str, status: int = 200, **facts: Any) -> Response:
        text = rendering.render(page, self.language, visit=self, page_size=PAGE, **facts)
        response = HTMLResponse(text, status, rendering.HEADERS)
        if "lang" in self.request.query_params:
            response.set_cookie(_LANGUAGE, self.language, 365 * 86400, path=HOME, samesite="strict")
        return response


Handler = Callable[..., Response]


def go_to(path: str) -> Response:
    return RedirectResponse(f"{HOME}/{path}", 303)


class Console:
    def __init__(self, app: FastAPI, door: Door, agent: Agent) -> None:
        self._app, self._door, self._agent = app, door, agent
        self.page("", open_to=None)(self._home)
        self.page("/logout", "POST", open_to=None)(self._log_out)
        app.add_route(f"{HOME}/login", self._log_in, ["POST"])

    def page(
        self, path: str, method: str = "GET", *, open_to: tuple[str, ...] | None = ()
    ) -> Callable[[Handler], None]:
        """For those whose part the path names, or who have one of the parts in `open_to`. With none, for any user."""
        parts = open_to if open_to is None else (*open_to, path.split("/")[1])

        def add(handler: Handler) -> None:
            async def serve(request: Request) -> Response:
                visit = Visit(request)
                try:
                    await run_in_threadpool(self._admit, visit, parts)
                    if method == "POST":
                        visit.form = await self._form(request)
                        if not hmac.compare_digest(visit.form.pop("seal", "").encode(), visit.seal.encode()):
                            raise Failure("forbidden", "this form is not from the console; load its page again")
                    return await run_in_threadpool(handler, visit, **request.path_params)
                except Failure as failure:
                    return await self._refuse(visit, failure)

            self._app.add_route(HOME + path, serve, [method])

        return add

    def _admit(self, visit: Visit, parts: tuple[str, ...] | None) -> None:
        """A proxy that signs people in may send their token itself."""
        scheme, _, token = visit.request.headers.get("Authorization", "").partition(" ")
        if is_bearer := scheme.lower() == "bearer":
            visit.user, _ = self._door.known_by(token)
        elif token := visit.request.cookies.get(_LOGIN, ""):
            visit.user = self._agent.users.with_cookie(token)
        if visit.user is None:
            raise Failure("unauthorized", "")
        visit.seal = hashlib.sha256(f"seal {is_bearer} {token}".encode()).hexdigest()
        visit.request.state.user = visit.user.name
        if parts and not set(parts) & set(visit.parts):
            raise Failure("forbidden", "this part of the console is for another role")

    async def _form(self, request: Request, limit: int | None = None) -> dict[str, str]:
        if request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none"):
            raise Failure("forbidden", "this form was sent from another site")
        with suppress(ValueError):
            fields = parse_qsl((await self._door.content(request, limit)).decode(), errors="strict", max_num_fields=500)
            if len(dict(fields)) == len(fields):
                return {name: text.replace("\r\n", "\n") for name, text in fields}
        raise Failure("invalid_request", "expected a UTF-8 form with each field once")

    async def _refuse(self, visit: Visit, failure: Failure) -> Response:
        if failure.code == "unauthorized":
            status = await run_in_threadpool(self._door.note, visit.request, failure) if failure.message else 401
            return visit.show("login", status, failure=failure.message)
        return visit.show("refusal", await run_in_threadpool(self._door.note, visit.request, failure), failure=failure)

    async def _log_in(self, request: Request) -> Response:
        def log_in(token: str) -> str:
            user, expires = self._door.known_by(token)
            self._agent.audit.record("console:login", "success", None, user.name)
            return self._agent.users.log_in(user, min(_LOGIN_SECONDS, expires - time.time()))

        try:
            cookie = await run_in_threadpool(log_in, (await self._form(request, _LOGIN_BYTES)).get("token", ""))
        except Failure as failure:
            return await self._refuse(Visit(request), failure)
        is_secure = request.url.scheme == "https" or request.headers.get("Origin", "").startswith("https:")
        response = RedirectResponse(HOME, 303)
        response.set_cookie(_LOGIN, cookie, path=HOME, secure=is_secure, httponly=True, samesite="lax")
        return response

    def _log_out(self, visit: Visit) -> Response:
        self._agent.users.log_out(visit.request.cookies.get(_LOGIN, ""))
        response = RedirectResponse(HOME, 303)
        response.delete_cookie(_LOGIN, HOME)
        return response

    def _home(self, visit: Visit) -> Response:
        if not visit.parts:
            raise Failure("forbidden", "you have no role")
        return go_to(visit.parts[0] + f"?lang={visit.language}" * ("lang" in visit.request.query_params))
