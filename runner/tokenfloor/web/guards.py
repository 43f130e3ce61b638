"""Authentication, cross-site checks and security headers for every request, and the static files in page/."""

import hmac
import os
import time
from hashlib import sha256
from importlib.resources import files
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from tokenfloor.core.errors import InputError
from tokenfloor.spec.secrets import TOKEN_VARIABLE

_ASSETS = files("tokenfloor.web") / "page"
_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

MIN_TOKEN_LENGTH = 16
MAX_BODY_BYTES = 8_000_000
MAX_SIGN_IN_BYTES = 4_000
COOKIE = "tokenfloor_session"
SESSION_SECONDS = 7 * 86_400

_PUBLIC_PATHS = {"/healthz", "/sign-in", "/sign-in.js", "/base.css", "/icon.svg"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def token_for(host: str) -> str | None:
    """Return the token that a server on this address requires. Only loopback may go without one."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    advice = f"Set {TOKEN_VARIABLE}, for example to the output of `openssl rand -hex 24`."
    if not token and not is_loopback(host):
        raise InputError(f"Other machines could reach {host or 'every address'}, so serving needs a token. {advice}")
    if token and len(token) < MIN_TOKEN_LENGTH:
        raise InputError(f"A token of under {MIN_TOKEN_LENGTH} characters can be guessed. {advice}")
    return token or None


def guard(app: web.Application, token: str | None) -> None:
    """Add the middleware that checks every request, and the headers that every response carries."""
    auth = _TokenAuth(token) if token else None

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site can point its own name at this machine. With a token, that name has no cookie and gains nothing.
        if auth is None and not _names_loopback(request.host):
            return error_response(
                403, f"ask for localhost or 127.0.0.1; any other name needs {TOKEN_VARIABLE} to be set"
            )
        if _from_another_site(request):
            return error_response(403, "requests from other web sites are refused")
        if auth and request.path not in _PUBLIC_PATHS and not auth.is_authenticated(request):
            return auth.challenge(request)
        if request.method not in ("GET", "HEAD") and request.content_type != "application/json":
            return error_response(415, "send Content-Type: application/json")
        if (request.content_length or 0) > MAX_BODY_BYTES:
            return _too_large(MAX_BODY_BYTES)
        try:
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            return _too_large(MAX_BODY_BYTES)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app.middlewares.append(check)
    app.on_response_prepare.append(add_headers)
    if auth:
        app.router.add_post("/sign-in", auth.sign_in)


def _too_large(limit: int) -> web.Response:
    return error_response(413, f"the request is larger than the limit of {limit:,} bytes")


def _names_loopback(authority: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{authority}").hostname or "")
    except ValueError:
        return False


def _from_another_site(request: web.Request) -> bool:
    """Return whether another web site sent the request. Following a link is harmless, and does not count."""
    if site := request.headers.get("Sec-Fetch-Site"):
        followed_a_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        return site not in ("same-origin", "none") and not followed_a_link
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host


def _equal_in_constant_time(given: str, right: str) -> bool:
    return hmac.compare_digest(*(text.encode(errors="backslashreplace") for text in (given, right)))


class _TokenAuth:
    """Authenticates requests by bearer token or session cookie.

    A cookie is its expiry time, signed with the token. So it survives a restart, and ends when the token changes.
    """

    def __init__(self, token: str) -> None:
        self._token = token

    def is_authenticated(self, request: web.Request) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _equal_in_constant_time(given.strip(), self._token)
        session = request.cookies.get(COOKIE, "")
        expiry = session.partition(".")[0]
        return (
            session.isascii() and _equal_in_constant_time(session, self._session(expiry)) and int(expiry) > time.time()
        )

    def challenge(self, request: web.Request) -> web.Response:
        if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
            response = asset("sign-in.html", status=401)
        else:
            response = error_response(401, f"send the header Authorization: Bearer, with the server's {TOKEN_VARIABLE}")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def sign_in(self, request: web.Request) -> web.Response:
        try:
            given = (await request.clone(client_max_size=MAX_SIGN_IN_BYTES).json())["token"].strip()
        except web.HTTPRequestEntityTooLarge:
            return _too_large(MAX_SIGN_IN_BYTES)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return error_response(400, "send a JSON object with token, as text")
        if not _equal_in_constant_time(given, self._token):
            return error_response(401, "That is not this server's token.")
        response = web.json_response({})
        response.set_cookie(
            COOKIE,
            self._session(str(int(time.time()) + SESSION_SECONDS)),
            max_age=SESSION_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=request.headers.get("Origin", "").startswith("https:"),
        )
        return response

    def _session(self, expiry: str) -> str:
        return f"{expiry}.{hmac.new(self._token.encode(), expiry.encode(), sha256).hexdigest()}"


def asset(name: str, status: int = 200) -> web.Response:
    text = (_ASSETS / name).read_text(encoding="utf-8")
    return web.Response(text=text, status=status, content_type=_CONTENT_TYPES[name.rpartition(".")[2]])


def add_assets(app: web.Application) -> None:
    async def serve(request: web.Request) -> web.Response:
        return asset(request.path[1:] or "index.html")

    app.router.add_get("/", serve)
    for file in _ASSETS.iterdir():
        if file.name.endswith((".css", ".js", ".svg")):
            app.router.add_get(f"/{file.name}", serve)
