"""Why a request was not served, as a status and an error that the client can raise."""

from recordio.errors import RecordIOError


class Refusal(Exception):
    def __init__(self, status: int, message: str, kind: type[Exception] = RecordIOError) -> None:
        super().__init__(message)
        self.status, self.error = status, kind(message)


def limit(what: str, value: float, most: int, advice: str = "") -> None:
    if not value <= most:
        message = f"{what} is {value:,}, over this server's limit of {most:,}"
        raise Refusal(413, f"{message}; {advice}" if advice else message, ValueError)


def status_of(error: Exception) -> int:
    """The HTTP status for an error. Clients try another server after 500, and give up after the others."""
    if isinstance(error, ValueError | TypeError):
        return 400
    if isinstance(error, FileNotFoundError):
        return 404
    return 422 if isinstance(error, RecordIOError) else 500
