"""The files in page/."""

from importlib.resources import files

from aiohttp import web

_FOLDER = files("tokenfloor.web") / "page"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def asset(name: str, status: int = 200) -> web.Response:
    text = (_FOLDER / name).read_text(encoding="utf-8")
    return web.Response(text=text, status=status, content_type=_TYPES[name.rpartition(".")[2]])


def add_assets(app: web.Application) -> None:
    async def serve(request: web.Request) -> web.Response:
        return asset(request.path[1:] or "index.html")

    app.router.add_get("/", serve)
    for file in _FOLDER.iterdir():
        if file.name.endswith((".css", ".js", ".svg")):
            app.router.add_get(f"/{file.name}", serve)
