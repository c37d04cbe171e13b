"""What the routes' bodies have in common."""

from functools import cache
from itertools import islice
from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, model_validator, with_config
from typing_extensions import TypedDict

from planner_client import ActionState, Result, Status
from planner_client.core.calls import MOST_SUBJECTS

from ..access.waits import LONGEST_WAIT

USUAL_WAIT = 25

Json = dict[str, Any]
Label = Annotated[str, Field(min_length=1, max_length=512)]
Reason = Annotated[str | None, Field(max_length=1000, description="Why, for the record.")]
Tenant = Annotated[Label | None, Field(description="It may be left out if the token is bound to just one tenant.")]
_Labels = Annotated[list[Label], Field(max_length=MOST_SUBJECTS, fail_fast=True)]
Subject = Annotated[Label | _Labels | None, Field(description="What a call is about, such as order:A1.")]
Wait = Annotated[float, Field(ge=0, le=LONGEST_WAIT, description="The most seconds to wait for the end.")]

described = with_config(ConfigDict(use_attribute_docstrings=True))


class Query(BaseModel):
    """A misspelt option is refused, since passing over it could lift a limit."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Body(Query):
    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _few_unknown_fields(cls, given: Any) -> Any:
        """Each would become an error of its own, and a few are enough to refuse the body."""
        most = len(cls.model_fields) + 8
        return dict(islice(given.items(), most)) if isinstance(given, dict) and len(given) > most else given

    @model_validator(mode="before")
    @classmethod
    def _null_means_the_default(cls, given: Any) -> Any:
        """Many languages write an option that was not set as null."""
        if not (isinstance(given, dict) and None in given.values()):
            return given
        return {name: value for name, value in given.items() if value is not None or name not in cls._with_defaults()}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> Json:
        whole = handler(schema)
        fields = handler.resolve_ref_schema(whole).get("properties", {})
        for name in cls._with_defaults() & fields.keys():
            about = {key: fields[name].pop(key) for key in ("title", "description", "default") if key in fields[name]}
            fields[name] = {"anyOf": [fields[name], {"type": "null"}], **about}
        return whole

    @classmethod
    @cache
    def _with_defaults(cls) -> frozenset[str]:
        """The fields whose default is something other than null."""
        fields = cls.model_fields.items()
        return frozenset(name for name, field in fields if not field.is_required() and field.default is not None)


class ForUser(Body):
    user: Label
    """Who is logged in to your app. Never take it from a URL or from a model."""
    tenant: Tenant = None


class CallError(TypedDict):
    code: str
    message: str


class CallProgress(TypedDict):
    message: str
    done: float | None
    total: float | None


@described
class Call(TypedDict):
    """Where a call stands. It has `output` if it succeeded, `error` if it ended otherwise, and else `waiting`."""

    id: str
    status: Status
    duplicate: bool
    """This request joined an action that its key already led to."""
    attempts: int
    in_doubt: bool
    """It did not succeed, and yet may have taken effect."""
    output: NotRequired[Any]
    output_lost: NotRequired[bool]
    """The output is not all that the tool returned."""
    error: NotRequired[CallError]
    waiting: NotRequired[str]
    """Why it has not ended, in words."""
    progress: NotRequired[CallProgress]
    request: NotRequired[int]
    """While it awaits approval: the number of that request."""
    summary: NotRequired[str]
    """What a person is asked to approve."""
    role: NotRequired[str]
    """Who may decide that request. For "user", pass their answer to this call's approve or deny."""
    account: NotRequired[str]
    """The account that its user has yet to connect."""
    connect_url: NotRequired[str]
    """Where to send that user, unless the account takes an API key."""
    changed_arguments: NotRequired[Json]
    """Those that an approver changed before it ran, with their new values."""


def call_of(call_id: str, outcome: Result | ActionState, duplicate: bool) -> Call:
    call = Call(id=call_id, status=outcome.status, duplicate=duplicate, attempts=outcome.attempts, in_doubt=False)
    if isinstance(outcome, Result) and outcome.changed_arguments is not None:
        call["changed_arguments"] = outcome.changed_arguments
    if isinstance(outcome, ActionState):
        call["waiting"] = outcome.waiting or ""
        if outcome.request:
            call["request"] = outcome.request
        for name in ("summary", "role", "account", "connect_url"):
            if text := getattr(outcome, name):
                call[name] = text
        if progress := outcome.progress:
            call["progress"] = CallProgress(message=progress.message, done=progress.done, total=progress.total)
    elif outcome.ok:
        call["output"] = outcome.output
        if outcome.output_lost:
            call["output_lost"] = True
    elif not outcome.status.ended:  # as a turn reports it
        call["waiting"] = outcome.error.message if outcome.error else ""
    elif outcome.error:
        call["error"] = CallError(code=outcome.error.code, message=outcome.error.message)
        call["in_doubt"] = outcome.in_doubt
    return call
