"""Finding out whether a module has a Python layer, without running any of it.

A model file names the module, and an import runs it and the packages round it. So the class is
first traced to its base through their source, and through what is already imported.
"""

import ast
import importlib.util
import pkgutil
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NamedTuple

from hybridnet.errors import ModelError, did_you_mean

_MOST_STEPS = 64  # From a name to what it stands for. Modules may import each other in a circle.


def vet(module: str, name: str, base: type) -> None:
    """Raise unless ``module.name`` is a class derived from ``base``."""
    tracer = _Tracer(base)
    if module not in sys.modules and _find(module) is None:
        raise ModelError(f"cannot import {module!r}. Add its folder to sys.path or PYTHONPATH.")
    if tracer.leads_to_base(_Name(module, (name,))):
        return
    if module in sys.modules:
        names, advice = list(_attributes(module)), ""
    else:
        names = [x.name for x, _ in tracer.statements(module) if isinstance(x, ast.ClassDef)]
        advice = (
            " That is as far as its source shows, so it was not imported. Any module that has its"
            " base must be on sys.path or PYTHONPATH already. If the class is compiled or made at"
            " run time, import the module before you load the net."
        )
    hint = "" if name in names else did_you_mean(name, names)
    raise ModelError(f"{module}.{name} is not a class derived from caffe.Layer.{hint or advice}")


class _Name(NamedTuple):
    """A dotted name in a module."""

    module: str
    path: tuple[str, ...]
    is_base: bool = False  # Whether the class that was asked for derives from it.
    before: int | None = None  # The index of the statement that uses it, if it is in that module.


class _Statement(NamedTuple):
    node: ast.AST
    is_certain: bool  # It is under no ``if`` or ``try``.


class _Tracer:
    def __init__(self, base: type) -> None:
        self._base = base
        self._statements: dict[str, list[_Statement]] = {}
        self._tried: set[_Name] = set()

    def leads_to_base(self, name: _Name, steps: int = 0) -> bool:
        if not name.path or steps > _MOST_STEPS or name in self._tried:
            return False
        self._tried.add(name)
        first, rest = name.path[0], name.path[1:]
        meanings = [_Name(f"{name.module}.{first}", rest, name.is_base)]
        if name.module not in sys.modules:
            meanings[:0] = self._meanings(name)
        # Not getattr, which lazy modules answer with an import.
        elif isinstance(found := _attributes(name.module).get(first), ModuleType):
            meanings = [_Name(found.__name__, rest, name.is_base)]
        elif isinstance(found, type):
            return not rest and self._base in found.__mro__[0 if name.is_base else 1 :]
        return any(self.leads_to_base(meaning, steps + 1) for meaning in meanings)

    def statements(self, module: str) -> list[_Statement]:
        if module not in self._statements:
            loader = getattr(_find(module), "loader", None)
            try:
                source = loader.get_source(module) if hasattr(loader, "get_source") else None  # type: ignore[union-attr]
                tree = ast.parse(source or "", module)
            except (ImportError, SyntaxError, ValueError) as error:
                raise ModelError(f"cannot import {module!r}: {error}.") from error
            self._statements[module] = list(_top_level(tree))
        return self._statements[module]

    def _meanings(self, name: _Name) -> Iterator[_Name]:
        """Yield all that it may stand for, back to the last statement that surely binds it."""
        statements = list(enumerate(self.statements(name.module)[: name.before]))
        for index, (node, is_certain) in reversed(statements):
            is_bound = False
            for bound, meanings in _bindings(node, name._replace(before=index)):
                if bound in (name.path[0], "*"):
                    yield from meanings
                    is_bound |= bound != "*"
            if is_bound and is_certain:
                return


def _bindings(node: ast.AST, name: _Name) -> Iterator[tuple[str, list[_Name]]]:
    """Yield each name that a statement binds, and what `name` would stand for if it were that."""
    rest = name.path[1:]
    match node:
        case ast.ClassDef(bound, bases) if not rest:
            paths = [path for base in bases for path in _classes_in(base)]
            yield bound, [name._replace(path=path, is_base=True) for path in paths]
        case ast.ClassDef(bound) | ast.FunctionDef(bound) | ast.AsyncFunctionDef(bound):
            yield bound, []
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            meanings = [name._replace(path=path + rest) for path in _classes_in(value)]
            for target in ast.iter_child_nodes(node):
                if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store):
                    yield target.id, meanings
        case ast.Import(aliases):
            for alias in aliases:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                yield alias.asname or module, [_Name(module, rest, name.is_base)]
        case ast.ImportFrom(origin, aliases, level):
            package = getattr(_find(name.module), "parent", "").split(".") if level else []
            origin = ".".join(filter(None, [*package[: len(package) + 1 - level], origin]))
            for alias in aliases:
                path = name.path if alias.name == "*" else (alias.name, *rest)
                yield alias.asname or alias.name, [_Name(origin, path, name.is_base)]


def _attributes(module: str) -> dict[str, object]:
    return getattr(sys.modules[module], "__dict__", {})


def _find(module: str) -> ModuleSpec | None:
    """As ``importlib.util.find_spec``, which would import the packages round the module."""
    package, _, last = module.rpartition(".")
    if not last or last == "__main__" or module.count(".") > _MOST_STEPS:
        return None  # A __main__ is a program, whatever it defines.
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    if not package:
        return importlib.util.find_spec(module)
    if package in sys.modules:
        folders = getattr(sys.modules[package], "__path__", None)
    else:
        folders = getattr(_find(package), "submodule_search_locations", None)
    # Not sys.meta_path: for a folder without __init__.py, it needs the package to be imported.
    finders = filter(None, map(pkgutil.get_importer, folders or ()))
    specs = [spec for finder in finders if (spec := finder.find_spec(module))]
    return next((spec for spec in specs if spec.loader), specs[0] if specs else None)


def _top_level(node: ast.AST) -> Iterator[_Statement]:
    """Yield what an import runs in the module's own scope, under any ``if`` or ``try``."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        children = [*node.orelse]
    for child in children:
        if isinstance(child, ast.stmt | ast.ExceptHandler):
            yield _Statement(child, is_certain=isinstance(node, ast.Module))
            if not isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                yield from _top_level(child)


def _classes_in(node: ast.AST) -> list[tuple[str, ...]]:
    """Return the dotted names that an expression may give, or derive from."""
    match node:
        case ast.Name(name):
            return [(name,)]
        case ast.Attribute(outer, name):
            return [(*path, name) for path in _classes_in(outer)]
        case ast.Subscript(generic):
            return _classes_in(generic)
        case ast.IfExp(_, one, other):
            return _classes_in(one) + _classes_in(other)
        case ast.Call(_, arguments):  # Such as six.with_metaclass(Meta, caffe.Layer).
            return [path for argument in arguments for path in _classes_in(argument)]
    return []
