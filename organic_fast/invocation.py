"""The command line that is being run, if there is one, so that a result can say how to repeat it."""

from contextvars import ContextVar

COMMAND: ContextVar[str] = ContextVar("command", default="")
