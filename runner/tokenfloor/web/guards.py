"""Authentication, cross-site checks and security headers for every request, and the static files in page/."""

import hmac
import time
from hashlib import sha256
from importlib.resources import files
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from tokenfloor.core.hosts import is_loopback
from tokenfloor.spec.secrets import TOKEN_VARIABLE
from tokenfloor.web.token import Token

_ASSETS = files("tokenfloor.web") / "page"
_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

MAX_BODY_BYTES = 8_000_000
MAX_SIGN_IN_BYTES = 4_000
COOKIE_PREFIX = "tokenfloor_session_"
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


def guard(app: web.Application, token: Token) -> None:
    """Add the middleware that checks every request, and the headers that every response carries."""
    auth = _TokenAuth(token)
    # A token that we made means a server on loopback. Its /metrics has no transcripts, and is open to a local scraper.
    public_paths = _PUBLIC_PATHS | {"/metrics"} if token.made else _PUBLIC_PATHS

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site can point its own name at this machine, and would read /metrics.
        if token.made and not _names_loopback(request.host):
            return error_response(
                403, f"ask for localhost or 127.0.0.1; any other name needs {TOKEN_VARIABLE} to be set"
            )
        if _from_another_site(request):
            return error_response(403, "requests from other web sites are refused")
        if request.method == "GET" and request.path == "/" and "token" in request.query:
            return auth.sign_in_by_address(request)
        if request.path not in public_paths and not auth.is_authenticated(request):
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
    app.router.add_post("/sign-in", auth.sign_in)
    app.router.add_post("/sign-out", auth.sign_out)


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

    def __init__(self, token: Token) -> None:
        self._token = token.value
        self._source = "the token that `tokenfloor serve` printed" if token.made else f"the server's {TOKEN_VARIABLE}"

    def is_authenticated(self, request: web.Request) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _equal_in_constant_time(given.strip(), self._token)
        session = request.cookies.get(self._cookie_name(request), "")
        expiry = session.partition(".")[0]
        return (
            session.isascii() and _equal_in_constant_time(session, self._session(expiry)) and int(expiry) > time.time()
        )

    def challenge(self, request: web.Request) -> web.Response:
        if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
            response = asset("sign-in.html", status=401)
        else:
            response = error_response(401, f"send the header Authorization: Bearer, with {self._source}")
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
        return self._with_session(request, web.json_response({}))

    def sign_in_by_address(self, request: web.Request) -> web.Response:
        """Sign in with the address that the server printed, and redirect so that the token leaves the address bar."""
        if not _equal_in_constant_time(request.query["token"], self._token):
            return self.challenge(request)
        return self._with_session(request, web.Response(status=303, headers={"Location": "./"}))

    async def sign_out(self, request: web.Request) -> web.Response:
        response = web.json_response({})
        response.del_cookie(self._cookie_name(request))
        return response

    def _cookie_name(self, request: web.Request) -> str:
        """Name the cookie after the server, because a browser keeps one set of cookies for all of a host's ports."""
        server = f"server {request.host}".encode(errors="backslashreplace")
        return COOKIE_PREFIX + hmac.new(self._token.encode(), server, sha256).hexdigest()[:12]

    def _with_session(self, request: web.Request, response: web.Response) -> web.Response:
        response.set_cookie(
            self._cookie_name(request),
            self._session(str(int(time.time()) + SESSION_SECONDS)),
            max_age=SESSION_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=request.headers.get("Origin", "").startswith("https:")
            or request.headers.get("X-Forwarded-Proto") == "https",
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
