"""Failures that a person or a caller can act on."""


class AgentError(Exception):
    """Ends a command with this message and no traceback."""

    exit_code = 1


class UsageError(AgentError):
    """A bad command line or config."""

    exit_code = 2


class RequestError(Exception):
    """Ends one request with a structured error."""

    def __init__(self, status: int, code: str, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"status": "error", "error_code": code, "message": message, "retryable": retryable}
