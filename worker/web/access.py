"""Who may ask the server for what, and what its page may load.

Snapshots hold personal data. So every request passes `AccessControl`, and the page's security
policy lets it reach no other host than that of the street tiles.
"""

import hmac
import ipaddress
import re
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from worker import logs
from worker.config.settings import tile_origins

# The files that the page is made of.
STATIC = Path(__file__).with_name("static")
PAGE = STATIC / "index.html"
LAND_FILE = STATIC / "vendor" / "land.json"


_HEADERS = {
    # Centres are personal data, and a cached one would outlive its deletion.
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; img-src 'self'"
)
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="shoal"'}


class Basemap(NamedTuple):
    """The street tiles that the page may load."""

    url: str
    credit: str | None = None
    credit_url: str | None = None
    needs_consent: bool = False  # The page loads no tile until its user presses a button.


OPENSTREETMAP = Basemap(
    "https://tile.openstreetmap.org/{z}/{x}/{y}.png",
    "© OpenStreetMap contributors",
    "https://www.openstreetmap.org/copyright",
    needs_consent=True,
)


def error_response(status: int, cause: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": cause}, status, headers)


@dataclass(frozen=True)
class AccessControl:
    """Middleware that checks the host and the token, and adds the security headers."""

    token: str = field(repr=False)  # Empty if none is needed.
    loopback_name: str | None  # The host in `listen`, if it is a loopback address.
    basemap: Basemap = field(repr=False)

    async def __call__(self, request: Request, answer: RequestResponseEndpoint) -> Response:
        try:
            response = self._refusal(request) or await answer(request)
        except ClientDisconnect:
            response = error_response(400, "the request was cut short")
        except Exception as error:
            # The error's own message could quote an id or a point.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logs.error("a request failed", error=type(error).__name__, frames=frames)
            response = error_response(500, "the server failed; see its log")
        response.headers.update(_HEADERS)
        response.headers["Content-Security-Policy"] = self._policy(request)
        return response

    def _policy(self, request: Request) -> str:
        """The content security policy of a response."""
        # The page's button for street tiles gives consent by loading it again as `/?streets`.
        if self.basemap.needs_consent and "streets" not in request.query_params:
            return _POLICY
        origins = tile_origins(self.basemap.url)
        # Leaflet cancels a tile's request by giving it a data: URL.
        return " ".join([_POLICY, "data:", *origins]) if origins else _POLICY

    def _refusal(self, request: Request) -> Response | None:
        if not self._is_own_host(request.headers.get("host", "")):
            return error_response(
                403, "on loopback, the Host header must be localhost or a loopback IP"
            )
        path = request.scope["path"]
        if path.startswith("/static/") or self._has_token(request):
            return None
        if path == "/":
            # The page holds no data, and asks for the token.
            return HTMLResponse(PAGE.read_bytes(), 401, _CHALLENGE)
        return error_response(401, "send the token as `Authorization: Bearer TOKEN`", _CHALLENGE)

    def _is_own_host(self, header: str) -> bool:
        """Whether the Host header names this server. On loopback, that stops DNS rebinding, in
        which the name of another site's page resolves to loopback."""
        if self.loopback_name is None:
            return True
        name = re.sub(r":\d+$", "", header.lower()).strip("[]")
        try:
            return (
                name in ("localhost", self.loopback_name) or ipaddress.ip_address(name).is_loopback
            )
        except ValueError:
            return False

    def _has_token(self, request: Request) -> bool:
        if not self.token:
            return True
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            given.strip().encode(), self.token.encode()
        )


def is_from_another_site(request: Request) -> bool:
    """Whether a page of another origin may have made the browser send this.

    Such a page can't send JSON without a CORS preflight, which this server never grants.
    """
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    origin = request.headers.get("origin")
    is_own_origin = origin is None or origin.partition("://")[2] == request.headers.get("host")
    return media_type != "application/json" or not is_own_origin
