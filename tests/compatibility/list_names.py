"""A program that prints, as JSON, the Python names and the flags of the gputally that it imports.

`offers` is what a caller may use, and `needs` what each function or command must be given. With the argument `own`, it
leaves out the names that a module only imports.
"""

import ast
import inspect
import json
import pkgutil
import sys
from importlib import import_module

import click
from pydantic import BaseModel

import gputally
from gputally_cli.main import cli

offers, needs = set(), {}


def own_names(module):
    yield from getattr(module, "__all__", ())
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            for target in getattr(statement, "targets", None) or [statement.target]:
                yield from (node.id for node in ast.walk(target) if isinstance(node, ast.Name))


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "gputally"


def describe(name, thing):
    offers.add(name)
    if name.startswith("gputally.subjects.") and isinstance(thing, str):
        offers.add(f"{name} = {thing}")
    if inspect.isclass(thing) and is_ours(thing):
        describe_class(name, thing)
    elif inspect.isroutine(inspect.unwrap(thing)) and is_ours(thing):
        describe_function(name, thing)


def describe_class(name, cls):
    for base in filter(is_ours, cls.__mro__):
        for member in vars(base):
            if member == "__init__" or not member.startswith("_"):
                describe(f"{name}.{member}", getattr(cls, member, None))
    if issubclass(cls, BaseException):
        offers.update(f"{name} is caught as {base.__name__}" for base in cls.__mro__)
    if issubclass(cls, BaseModel):
        offers.update(f"{name}.{field}" for field in cls.model_fields)
        needs[name] = [field for field, about in cls.model_fields.items() if about.is_required()]


def describe_function(name, function):
    offers.add(f"{name} is {'awaited' if inspect.iscoroutinefunction(function) else 'called'}")
    needs[name] = []
    for position, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            offers.add(f"{name} takes {argument.kind.description} arguments")
            continue
        if argument.kind != argument.POSITIONAL_ONLY:
            offers.add(f"{name}({argument.name}=)")
        if argument.kind != argument.KEYWORD_ONLY:
            offers.add(f"{name}({argument.name} at {position})")
        if argument.default is argument.empty:
            needs[name].append(argument.name)


def describe_command(name, command):
    offers.add(name)
    needs[name] = []
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        spellings = [f"<argument {arguments.index(each)}>"] if each in arguments else each.opts + each.secondary_opts
        for spelling in spellings:
            offers.add(f"{name} {spelling}")
            offers.update(f"{name} {spelling} {choice}" for choice in getattr(each.type, "choices", ()))
        needs[name] += spellings[:1] * each.required
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            describe_command(f"{name} {word}", command.get_command(context, word))


if __name__ == "__main__":
    for module in [gputally, *(import_module(m.name) for m in pkgutil.walk_packages(gputally.__path__, "gputally."))]:
        offers.add(module.__name__)
        for word in own_names(module) if "own" in sys.argv else dir(module):
            if not word.startswith("_"):
                describe(f"{module.__name__}.{word}", getattr(module, word))
    describe_command("gputally", cli)
    print(json.dumps({"offers": sorted(offers), "needs": needs}))
