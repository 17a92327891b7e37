"""The error and the warning that are addressed to users."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_muted = ContextVar("muted", default=False)


class NicaError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class NicaWarning(UserWarning):
    """Something about the data or the fit that the user should know."""


def missing_extra(module: str, extra: str) -> NicaError:
    """For a `module` of an optional `extra`. The package installs from its clone, not by name."""
    return NicaError(f'This needs {module}. In the clone, run: pip install ".[{extra}]"')


def warn(message: str) -> None:
    """Issue a `NicaWarning`; the command line prints it as one line."""
    if not _muted.get():
        warnings.warn(message, NicaWarning, stacklevel=2)


@contextmanager
def muted() -> Iterator[None]:
    """Without `warn`, in this thread alone. A warning filter would hold for every thread."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def require(condition: bool, message: str) -> None:
    """Raise `NicaError` unless `condition` holds."""
    if not condition:
        raise NicaError(message)
