"""Serves the dashboard's files."""

from pathlib import Path

from fastapi import APIRouter, Response

from headstart.schemas.errors import NotFound

FOLDER = Path(__file__).parents[1] / "dashboard"
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
HEADERS = {
    # The page writes users' text only as text. Were it ever to slip, nothing in that text could load or run.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def dashboard_routes() -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    files = {path.name: path for path in FOLDER.iterdir() if path.suffix in TYPES}

    @routes.get("/dashboard/{name}")
    def file(name: str) -> Response:
        if name not in files:
            raise NotFound("the dashboard has no such file")
        return Response(files[name].read_bytes(), media_type=TYPES[files[name].suffix], headers=HEADERS)

    @routes.get("/")
    def page() -> Response:
        return file("index.html")

    return routes
