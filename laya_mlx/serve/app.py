"""The routes. Each parses, calls the service, and formats."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from .. import __version__
from ..decisions import jev
from ..types import Result
from . import playground, wire
from .guard import OPEN, Guard, route_path
from .replies import Refusal, failure, reply
from .service import Service

_SIDECAR = {"contractVersion": 1}
_SIDECAR_BODY = 256 * 1024
routes = APIRouter()


def _described(ask: type[wire.Ask], answered: type, failed: type = wire.Failed) -> dict[str, Any]:
    """Routes read their own bodies, within bounds, so the description has to be told their shape."""
    schema = {"$ref": f"#/components/schemas/{ask.__name__}"}
    return {
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}
        },
        "responses": {200: {"model": answered}, "4XX": {"model": failed}, 503: {"model": failed}},
    }


@routes.post("/v1/systemone", **_described(wire.AskOne, wire.Answered))
async def system_one(request: Request) -> Response:
    """Answer questions about one state, as Jev does."""
    service: Service = request.app.state.service
    limit, strict = service.settings.max_body, service.settings.jev_strict
    return await service.answer(request, wire.AskOne, limit, lambda results: jev.response(results[0], strict))


@routes.post("/v1/systemone/batch", **_described(wire.AskMany, wire.AnsweredMany))
async def system_one_batch(request: Request) -> Response:
    """Ask the same questions of many states. Results keep their order."""
    service: Service = request.app.state.service

    def together(results: list[Result]) -> dict[str, Any]:
        found = [jev.response(result, service.settings.jev_strict) for result in results]
        total = {name: sum(one["usage"][name] for one in found) for name in jev.TOKENS}
        return {"results": found, "total_usage": total}

    return await service.answer(request, wire.AskMany, service.settings.max_body, together)


@routes.post("/v1/route", **_described(wire.AskRoute, wire.Routed))
async def route(request: Request) -> Response:
    """Say which checkpoint would answer, and why, without running it."""
    return reply(await request.app.state.service.route(request))


@routes.get("/v1/models")
async def list_models(request: Request) -> Response:
    """The names that a request's `model` can take, with students' questions and the weights' dates."""
    service: Service = request.app.state.service
    models: list[dict[str, Any]] = []
    for name, agent in service.ready().agents.items():
        date = datetime.fromtimestamp(agent.model_runner.embeddings.file.opened.st_mtime, UTC)
        description = f"The Laya checkpoint {agent.name}, on this machine."
        models.append({"name": name, "description": description, "release_date": f"{date:%Y-%m-%d}"})
        if agent.questions and not service.settings.jev_strict:
            models[-1]["x_questions"] = agent.questions
    latest = {"name": "jev-latest", "description": "Whichever of this server's checkpoints suits the state."}
    return reply({"models": [latest | {"release_date": max(one["release_date"] for one in models)}, *models]})


@routes.post("/predict", **_described(wire.AskOne, wire.Answered, wire.SidecarFailed))
async def predict(request: Request) -> Response:
    """The abmind sidecar's route: the library's own result, with Laya's confidence."""
    service: Service = request.app.state.service
    if request.headers.get("content-length") == "0":
        raise Refusal(413, "invalid_request", "the body is empty")
    limit = min(_SIDECAR_BODY, service.settings.max_body)
    return await service.answer(request, wire.AskOne, limit, lambda results: {**results[0], **_SIDECAR})


@routes.get("/health")
async def health(request: Request) -> Response:
    """200 and `ready` once the models are warm. 503 until then, and while requests would fail."""
    models = request.app.state.service.models
    if models is None:
        return reply({"status": "warming", **_SIDECAR}, 503, {"retry-after": "1"})
    if fault := request.app.state.service.fault():
        reason = {"reason": fault} if request.state.trusted else {}
        return reply({"status": "failing", **_SIDECAR, **reason}, 503, {"retry-after": "1"})
    facts = {
        "model": ", ".join(models.agents),
        "loaded": list(models.agents),
        "device": next(iter(models.agents.values())).device,
        "layaVersion": __version__,
    }
    return reply({"status": "ready", **_SIDECAR, **(facts if request.state.trusted else {})})


@routes.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(
        generate_latest(request.app.state.service.metrics.registry), media_type=CONTENT_TYPE_LATEST
    )


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="laya-mlx",
        version=__version__,
        redirect_slashes=False,
        docs_url=None,  # these two pages load their scripts from the internet
        redoc_url=None,
        telemetry={"auto_configure": False},  # which a variable meant for another program could turn on
    )
    app.state.service = service
    app.include_router(routes)
    app.include_router(playground.routes, include_in_schema=False)
    app.add_middleware(Guard, service.settings, service.metrics, service.budgets)
    app.add_exception_handler(HTTPException, lambda request, error: failure(error, route_path(request.scope)))
    _finish_description(app.openapi(), bool(service.settings.api_key))
    return app


def _finish_description(spec: dict[str, Any], keyed: bool) -> None:
    asks = [(ask, "validation") for ask in (wire.AskOne, wire.AskMany, wire.AskRoute)]
    _, found = models_json_schema(asks, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
    spec["components"]["schemas"] |= found["$defs"]
    if keyed:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path in spec["paths"].keys() - OPEN:
            for operation in spec["paths"][path].values():
                operation["security"] = [{"key": []}]
