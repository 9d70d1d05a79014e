"""Finding out whether a module has a Python layer, without running any of it.

A model file names the module, and an import runs it and the packages round it. So the class is
first traced to its base through their source, and through what is already imported.
"""

import ast
import importlib.util
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from hybridnet.errors import ModelError, did_you_mean

_MOST_STEPS = 64  # From a name to what it stands for. Modules may import each other in a circle.


def vet(module: str, name: str, base: type) -> None:
    """Raise unless ``module.name`` is a class derived from ``base``."""
    tracer = _Tracer(base)
    if module not in sys.modules and _find(module) is None:
        raise ModelError(f"cannot import {module!r}. Add its folder to sys.path or PYTHONPATH.")
    if tracer.leads_to_base(module, [name], is_derived=False, steps=0):
        return
    if module in sys.modules:
        names, advice = list(_attributes(module)), ""
    else:
        names = [x.name for x in tracer.statements(module) if isinstance(x, ast.ClassDef)]
        advice = (
            " That is as far as its source shows, so it was not imported. If the class is compiled"
            " or made at run time, import the module before you load the net."
        )
    hint = "" if name in names else did_you_mean(name, names)
    raise ModelError(f"{module}.{name} is not a class derived from caffe.Layer.{hint or advice}")


class _Tracer:
    def __init__(self, base: type) -> None:
        self._base = base
        self._statements: dict[str, list[ast.AST]] = {}
        self._tried: set[tuple[object, ...]] = set()

    def leads_to_base(self, module: str, path: Sequence[str], is_derived: bool, steps: int) -> bool:
        """Follow a dotted name in a module. The base itself counts only once `is_derived`."""
        if not path or steps > _MOST_STEPS or (key := (module, *path, is_derived)) in self._tried:
            return False
        self._tried.add(key)
        name, *rest = path
        meanings = [(f"{module}.{name}", rest, False)]
        if module not in sys.modules:
            meanings[:0] = self._meanings(module, name, rest)
        # Not getattr, which lazy modules answer with an import.
        elif isinstance(found := _attributes(module).get(name), ModuleType):
            meanings = [(found.__name__, rest, False)]
        elif isinstance(found, type):
            return not rest and self._base in found.__mro__[0 if is_derived else 1 :]
        return any(self.leads_to_base(x, y, is_derived or z, steps + 1) for x, y, z in meanings)

    def statements(self, module: str) -> list[ast.AST]:
        if module not in self._statements:
            loader = getattr(_find(module), "loader", None)
            try:
                source = loader.get_source(module) if hasattr(loader, "get_source") else None  # type: ignore[union-attr]
                self._statements[module] = list(_top_level(ast.parse(source or "", module)))
            except (ImportError, SyntaxError, ValueError) as error:
                raise ModelError(f"cannot import {module!r}: {error}.") from error
        return self._statements[module]

    def _meanings(
        self, module: str, name: str, rest: list[str]
    ) -> Iterator[tuple[str, list[str], bool]]:
        """Yield a module and a name for all that it may stand for, and whether that is its base."""
        for statement in reversed(self.statements(module)):
            match statement:
                case ast.ClassDef(bases=bases) if statement.name == name and not rest:
                    # Also within a call, such as six.with_metaclass(Meta, caffe.Layer).
                    parts = (part for base in bases for part in ast.walk(base))
                    yield from ((module, _dotted(part), True) for part in parts)
                case ast.Assign(targets, value) if [name] in map(_dotted, targets):
                    yield module, _dotted(value) and _dotted(value) + rest, False
                case ast.Import(aliases):
                    for alias in aliases:
                        target = alias.name if alias.asname else alias.name.partition(".")[0]
                        if (alias.asname or target) == name:
                            yield target, rest, False
                case ast.ImportFrom(origin, aliases, level):
                    package = getattr(_find(module), "parent", "").split(".")
                    outer = package[: len(package) + 1 - level] if level else []
                    origin = ".".join(filter(None, [*outer, origin]))
                    for alias in aliases:
                        if alias.name == "*" or (alias.asname or alias.name) == name:
                            yield origin, [name if alias.name == "*" else alias.name, *rest], False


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


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    """Yield what a module runs in its own scope, under any ``if`` or ``try``."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler):
            yield child
            if not isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                yield from _top_level(child)


def _dotted(node: ast.AST) -> list[str]:
    """Return the parts of ``a.b.c``, or none for any other expression."""
    if isinstance(node, ast.Attribute) and (outer := _dotted(node.value)):
        return [*outer, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []
