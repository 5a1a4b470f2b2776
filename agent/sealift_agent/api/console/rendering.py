"""Render pages from the templates in `pages/`, and the headers that every answer of the console has."""

from typing import Any

from sealift_agent.api.console.language import Language

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def render(page: str, language: Language, /, **variables: Any) -> str:
    from sealift_agent.api.console import templates  # 0.03 s that only the console needs

    words = {"_": language.translate, "language": language}
    return templates.environment().get_template(f"{page}.html").render(variables | words)
