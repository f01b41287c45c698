from enum import Enum
from typing import get_args

import pytest

from otel_deadline.contract import endings
from otel_deadline.contract.endings import ending_of_error, ending_of_reason
from otel_deadline.contract.vocabulary import STOP_CAUSES

Numbered = Enum("Numbered", ["SAFETY"])


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("end_turn", ("natural_finish", None, False)),
        ("FinishReason.STOP", ("natural_finish", None, False)),
        ("tool-calls", (None, None, True)),
        ("MAX_TOKENS", ("token_limit", "max_output_tokens", False)),
        ("model_context_window_exceeded", ("token_limit", "context_overflow", False)),
        (Numbered.SAFETY, ("error", "content_filter", False)),
        ("guardrail_intervened", ("error", "guardrail", False)),
        ("MALFORMED_FUNCTION_CALL", ("error", "malformed_tool_call", False)),
        *((reason, (None, None, False)) for reason in ("pause_turn", "OTHER", "new", "", None, 3, ["stop"])),
    ],
)
def test_a_finish_reason(reason, expected):
    assert ending_of_reason(reason) == expected


def test_every_cause_is_in_the_vocabulary():
    assert {ending.cause for ending in endings.FINISH_REASONS} <= {None, *STOP_CAUSES}


def test_the_reasons_of_the_installed_clients_are_known():
    chat = pytest.importorskip("openai.types.chat.chat_completion")
    responses = pytest.importorskip("openai.types.responses.response")
    anthropic = pytest.importorskip("anthropic.types.beta")
    reasons = {
        *get_args(chat.Choice.model_fields["finish_reason"].annotation),
        *get_args(get_args(responses.IncompleteDetails.model_fields["reason"].annotation)[0]),
        *get_args(anthropic.BetaStopReason),
    }
    unknown = {reason for reason in reasons if ending_of_reason(reason) == endings.UNKNOWN}
    assert unknown == {"pause_turn", "compaction", "steered"}


def refused(status, code=None):
    openai, httpx = pytest.importorskip("openai"), pytest.importorskip("httpx2")
    response = httpx.Response(status, request=httpx.Request("POST", "http://127.0.0.1"))
    return openai.APIStatusError("maximum context length", response=response, body={"code": code})


def test_an_overflow_is_told_by_code_status_or_class():
    subclass = type("Mine", (type("ContextWindowExceededError", (Exception,), {}),), {})
    wrapper = RuntimeError()
    wrapper.__cause__ = refused(400, "context_length_exceeded")
    for error in (wrapper.__cause__, wrapper, refused(413), subclass()):
        assert ending_of_error(error) == endings.CONTEXT_OVERFLOW


def test_other_errors_accuse_nobody():
    upload, circle = OSError(), ValueError()
    upload.status_code, circle.__cause__ = 413, circle
    for error in (refused(400), refused(429, "rate_limit_exceeded"), upload, circle, OverflowError()):
        assert ending_of_error(error) == endings.UNKNOWN
