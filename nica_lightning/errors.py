"""The error and the warning that are addressed to users."""

import warnings


class NicaError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class NicaWarning(UserWarning):
    """Something about the data or the fit that the user should know."""


def warn(message: str) -> None:
    """Issue a `NicaWarning`; the command line prints it as one line."""
    warnings.warn(message, NicaWarning, stacklevel=2)


def require(condition: bool, message: str) -> None:
    """Raise `NicaError` unless `condition` holds."""
    if not condition:
        raise NicaError(message)
