"""What a request says, checked against a type."""

from typing import Annotated, TypeVar

from pydantic import Field, ValidationError
from starlette.requests import Request

from appliance.errors import InputError
from appliance.settings import Settings

T = TypeVar("T", bound=Settings)
Id = Annotated[int, Field(ge=0, le=2**62)]
OneLine = Annotated[str, Field(pattern=r"^[^\p{Cc}]*$")]


class Signed(Settings):
    """`operator` is whatever name the token's holder gives. The audit trail adds where the request came from."""

    operator: OneLine = Field("", max_length=64)

    def actor(self, request: Request) -> str:
        place = f"page {request.client.host}" if request.client else "page"
        return f"{place} ({self.operator})" if self.operator else place


async def body(request: Request, shape: type[T]) -> T:
    try:
        return shape.model_validate_json(await request.body() or b"{}")
    except ValidationError as error:
        raise _explained(error) from None


def query(request: Request, shape: type[T]) -> T:
    """An empty term is no term, as a form sends it."""
    try:
        return shape.model_validate({key: value for key, value in request.query_params.items() if value})
    except ValidationError as error:
        raise _explained(error) from None


def _explained(error: ValidationError) -> InputError:
    slips = error.errors(include_input=False)[:5]
    return InputError("; ".join(f"{'.'.join(map(str, slip['loc'])) or 'body'}: {slip['msg']}" for slip in slips))
