"""Errors whose text is meant for the user, and is shown without a traceback."""


class GputallyError(Exception):
    """One clear message that names what is wrong. The command exits 2 on it."""


class InputError(GputallyError, ValueError):
    """A flag, setting, parameter or file is wrong."""


class NotFoundError(InputError):
    """No source or node has the name that was asked for."""


class UnreachableError(GputallyError):
    """A scheduler, NATS or a service did not answer, or refused."""
