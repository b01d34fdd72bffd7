"""HTCondor's ClassAd library, which exists only for Linux with glibc."""

import os
from functools import cache, lru_cache
from typing import Any


class CannotEvaluate(Exception):
    """Its message says why, and quotes nothing from the ad."""


class InvalidExpression(CannotEvaluate):
    pass


@cache
def library() -> Any:
    """The module `classad2`, with the functions that HTCondor adds to it, such as `stringListMember`."""
    # Loading them reads HTCondor's configuration, and ends the process if that is broken. Only the worker needs it.
    os.putenv("CONDOR_CONFIG", "ONLY_ENV")
    try:
        import htcondor2
    except ImportError:
        raise CannotEvaluate("needs the htcondor package, which exists only for Linux") from None
    finally:
        if (usual := os.environ.get("CONDOR_CONFIG")) is None:
            os.unsetenv("CONDOR_CONFIG")
        else:
            os.putenv("CONDOR_CONFIG", usual)
    return htcondor2.classad


@lru_cache(maxsize=2048)
def parsed(source: str) -> Any:
    classad = library()
    try:
        return classad.ExprTree(source.replace("\0", " ").encode(errors="replace").decode())
    except (ValueError, RuntimeError, classad.ClassAdException):
        raise InvalidExpression("is not a valid ClassAd expression") from None


@lru_cache(maxsize=256)
def has_function(name: str) -> bool:
    """A site can add its own. The library takes a call to one that it lacks for an error, whatever the arguments."""
    return library().ClassAd().flatten(parsed(f"isError({name}(unbound))")) is not True
