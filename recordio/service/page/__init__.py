"""The page for browsing datasets: its files, and the JSON that it asks for."""

import json
from collections.abc import Callable
from functools import partial
from importlib import resources
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from recordio.service.folder import Folder
from recordio.service.page.views import Views
from recordio.service.scheduler import Scheduler

FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/cards.js": ("cards.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        # In ASCII, so that a file name that is not UTF-8 can be sent too.
        return json.dumps(content, allow_nan=False).encode()


def routes(folder: Folder, scheduler: Scheduler) -> list[Route]:
    views = Views(folder)

    async def show_file(name: str, media_type: str, request: Request) -> Response:
        return Response(resources.files(__name__).joinpath(name).read_bytes(), media_type=media_type)

    async def show_view(view: Callable[..., Any], request: Request) -> Response:
        return Json(await scheduler.run(partial(view, request.query_params)))

    return [Route(path, partial(show_file, *file)) for path, file in FILES.items()] + [
        Route(f"/browse/{view.__name__}", partial(show_view, view))
        for view in (views.datasets, views.summary, views.classes, views.samples, views.find, views.sample)
    ]
