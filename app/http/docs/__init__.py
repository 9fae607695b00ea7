"""The /docs page: Swagger UI, with no file from another host."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

_FOLDER = Path(__file__).parent


def add_docs(application: FastAPI) -> None:
    """Add `/`, `/docs` and its assets. Every URL in them is relative, so they work under any path prefix."""
    page = (_FOLDER / "page.html").read_bytes()
    application.add_route("/", lambda _: RedirectResponse("docs"), include_in_schema=False)
    application.add_route("/docs", lambda _: HTMLResponse(page), include_in_schema=False)
    assets = StaticFiles(directory=_FOLDER / "static", packages=[("fastapi_swagger", "resources")])
    application.mount("/docs/assets", assets)
