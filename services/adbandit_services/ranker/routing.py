"""What the routes that take an id or a query have in common."""

from collections import Counter
from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.convertors import PathConvertor, register_url_convertor

from adbandit.core.errors import InvalidRequest, Problem
from adbandit.core.wire.problems import MOST_PROBLEMS
from adbandit.core.wire.schema import MAX_ID_LENGTH
from adbandit_services.ranker import answers

_METHODS = {"GET", "HEAD", "PUT", "POST", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY"}
PathId = Annotated[str, Path(min_length=1, max_length=MAX_ID_LENGTH)]
"""For `{id:anything}`."""


class _Anything(PathConvertor):
    regex = "(?s:.*)"  # `path` drops a last line break, and so would name another id


register_url_convertor("anything", _Anything())


async def refuse_query(_: Request, error: RequestValidationError) -> Response:
    """In the one shape of all errors, which echoes no values."""
    problems = [
        Problem(loc=[str(x)[:MAX_ID_LENGTH] for x in one["loc"]], msg=one["msg"], type=one["type"])
        for one in error.errors()[:MOST_PROBLEMS]
    ]
    return answers.invalid(InvalidRequest(problems)).response()


async def unambiguous(request: Request) -> None:
    """The framework would keep the last of two values, and replace bytes that are not UTF-8."""
    counts = Counter(name for name, _ in request.query_params.multi_items())
    problems = [
        Problem(loc=["query", name], msg="The parameter is repeated", type="repeated")
        for name, count in counts.items()
        if count > 1
    ]
    for part, key in (("path", "raw_path"), ("query", "query_string")):
        try:
            unquote_to_bytes(request.scope[key]).decode()
        except UnicodeDecodeError:
            problems.append(Problem(loc=[part], msg="The URL should be UTF-8", type="encoding"))
    if problems:
        raise RequestValidationError(problems)


def refuse_other_methods(routes: APIRouter, path: str, methods: list[str]) -> None:
    allow = (b"allow", ", ".join(methods).encode())
    answer = answers.error(
        405, ["method"], "method_not_allowed", f"Use {' or '.join(methods)}", allow
    )
    others = sorted(_METHODS.difference(methods))
    routes.add_route(path, lambda _: answer.response(), others, include_in_schema=False)
