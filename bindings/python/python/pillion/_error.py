"""The package's one exception."""

from typing import Any


class Error(Exception):
    """Why a call failed. A handler raises it to choose the code that its caller gets.

    `code` is `AGENT_TIMEOUT`, `AGENT_UNAVAILABLE`, `TRANSPORT_FAILURE`, `BACKPRESSURE_DROP`,
    `CODEC_FAILURE`, `AUTH_FAILURE`, `INVALID_REQUEST` or `NO_HANDLER`. Where a handler leaves
    `retryable` out, the caller gets what is usual for the code.
    """

    def __init__(
        self,
        message: str,
        code: str = "AGENT_UNAVAILABLE",
        retryable: bool | None = None,
        cause: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message, code, retryable, cause)
        self.message = message
        self.code = code
        self.retryable = retryable
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


Error.__module__ = "pillion"
