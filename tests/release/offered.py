"""Lists what today's code offers, as lines like those of data/interface.txt."""

import argparse
import inspect
import pkgutil
import tomllib
import typing
from unittest import mock

import msgspec

import edge
from edge.daemon.config import Config
from edge.daemon.server import serve  # noqa: F401 (importing the daemon defines all of its errors)
from tests.conftest import ROOT


def python(model):
    yield from (f"edge.{name}" for name in edge.__all__ if hasattr(edge, name))
    if isinstance(edge.__version__, str):
        yield "edge.__version__"
    # Some attributes are set only on instances.
    with model.stream("Hello") as stream:
        instances = {"Model": model, "Conversation": model.conversation("any"), "Stream": stream}
    # A stream's class is not exported, but `Model.stream` hands one out.
    for name, value in (
        {name: getattr(edge, name) for name in edge.__all__} | {"Stream": type(stream)}
    ).items():
        yield from _parameters(name, value)
        if inspect.isclass(value):
            yield from (f"{name} inherits from {base.__name__}" for base in value.__mro__[1:-1])
            for member in dir(instances.get(name, value)):
                if member in ("__enter__", "__exit__", "__iter__", "__next__") or not member.startswith("_"):
                    yield f"{name}.{member}"
                    yield from _parameters(f"{name}.{member}", getattr(value, member, None))


def _parameters(name, function):
    """A line for each way to pass each parameter, so that a new way is only an addition."""
    function = function.__init__ if inspect.isclass(function) else function
    if not inspect.isfunction(function):
        return
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters, 1):
        if each.kind is each.VAR_KEYWORD:
            yield f"{name}(**keywords)"
            if typing.get_origin(each.annotation) is typing.Unpack:
                yield from (f"{name}({key}=)" for key in _keywords(*typing.get_args(each.annotation)))
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"{name}({each.name}=)"
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.POSITIONAL_ONLY):
            yield f"{name}({each.name}) is argument {position}"
        if each.default is not each.empty:
            yield f"{name}({each.name}) defaults to {each.default!r}"


def _keywords(typed_dict):
    for key, hint in typing.get_type_hints(typed_dict).items():
        yield key
        for inner in filter(typing.is_typeddict, (hint, *typing.get_args(hint))):
            yield from (f"{key}.{each}" for each in _keywords(inner))


def commands():
    for name, target in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"].items():
        # Each command is stopped where it would parse its arguments, which hands over its finished parser.
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True) as parse:
            parse.side_effect = SystemExit
            try:
                pkgutil.resolve_name(target)()
            except SystemExit:
                yield from _arguments(name, parse.call_args.args[0])


def _arguments(command, parser):
    yield command
    position = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _arguments(f"{command} {name}", subparser)
            continue
        position += not action.option_strings
        for name in action.option_strings or [f"argument {position}"]:
            if action.nargs in (0, "?", "*"):
                yield f"{command} {name}" if action.option_strings else f"{command} without {name}"
            if action.nargs != 0:
                yield from (f"{command} {name} {value}" for value in action.choices or ["VALUE"])


def config_keys():
    return _keys(msgspec.inspect.type_info(Config), "")


def _keys(kind, prefix):
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            yield prefix + field.encode_name
            yield from _keys(field.type, f"{prefix}{field.encode_name}.")
    elif isinstance(kind, msgspec.inspect.DictType):
        yield from _keys(kind.value_type, f"{prefix}NAME.")
    elif isinstance(kind, msgspec.inspect.UnionType):
        for each in kind.types:
            yield from _keys(each, prefix)


def error_codes(kind=edge.EdgeError):
    yield kind.code
    if kind.__name__ in edge.__all__:
        yield f"{kind.code} is the code of {kind.__name__}"
    for subclass in kind.__subclasses__():
        yield from error_codes(subclass)
