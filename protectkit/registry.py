"""Names to classes. Plugins announce `"module:Class"` strings, so listing them imports no method."""

import inspect
import pkgutil
import warnings
from collections import ChainMap
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import Any
from uuid import uuid4

import pluggy

from protectkit.interfaces.errors import InputError, require_known
from protectkit.interfaces.method import Method
from protectkit.interfaces.obstruction import FSCLearner, Obstructor
from protectkit.interfaces.removal import Removal
from protectkit.interfaces.verifier import Verifier
from protectkit.interfaces.watermark import Watermark

_BASES = {
    "watermarks": Watermark,
    "verifiers": Verifier,
    "obstructors": Obstructor,
    "learners": FSCLearner,
    "removals": Removal,
}
KINDS = tuple(_BASES)

hookimpl = pluggy.HookimplMarker("protectkit")


class _Hooks:
    @pluggy.HookspecMarker("protectkit")
    def protectkit_methods(self) -> dict[str, dict[str, str]]:
        """Return `{kind: {name: "module:Class"}}`, where a kind is one of `KINDS`."""
        raise NotImplementedError

    @pluggy.HookspecMarker("protectkit")
    def protectkit_unusable(self) -> dict[str, str]:
        """Optional. Return `{name: reason}` for the methods that cannot run here, without importing them."""
        raise NotImplementedError

    @pluggy.HookspecMarker("protectkit")
    def protectkit_architectures(self) -> dict[str, str]:
        """Optional. Return `{library: "module:function"}` for `--arch library:name`; docs/plugins.md has more."""
        raise NotImplementedError


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    plugin: str
    target: str | type[Method[Any]]
    registration: str = field(default_factory=lambda: uuid4().hex)


_registered: dict[tuple[str, str], Entry] = {}


@cache
def _installed() -> tuple[list[Entry], pluggy.PluginManager]:
    manager = pluggy.PluginManager("protectkit")
    manager.add_hookspecs(_Hooks)
    found = []
    # pluggy's own loader, and a call of the whole hook, would stop at the first broken plugin.
    for point in entry_points(group="protectkit"):
        others = manager.get_plugins()
        try:
            manager.register(point.load(), point.value)
            (methods,) = manager.subset_hook_caller("protectkit_methods", others)()
            found += [
                Entry(require_known("kind", kind, KINDS), name, point.name, target)
                for kind, targets in methods.items()
                for name, target in targets.items()
            ]
        except Exception as error:
            warnings.warn(f"Skipped the broken plugin '{point.name}': {error}", stacklevel=2)
    return found, manager


def unusable() -> dict[str, str]:
    return dict(ChainMap(*_installed()[1].hook.protectkit_unusable()))


def architectures() -> dict[str, str]:
    return dict(ChainMap(*_installed()[1].hook.protectkit_architectures()))


def _refuse_duplicate(first: Entry | None, second: Entry) -> None:
    if first:
        raise InputError(f"The {second.kind[:-1]} '{second.name}' comes from both {first.plugin} and {second.plugin}.")


def entries(kind: str) -> dict[str, Entry]:
    named: dict[str, Entry] = {}
    for entry in (*_installed()[0], *_registered.values()):
        if entry.kind == kind:
            _refuse_duplicate(named.get(entry.name.lower()), entry)
            named[entry.name.lower()] = entry
    return dict(sorted(named.items()))


def register(method: type[Method[Any]]) -> type[Method[Any]]:
    """Add a class from a script or notebook. Running its definition again replaces it. Works as a decorator."""
    kind = next((kind for kind, base in _BASES.items() if inspect.isclass(method) and issubclass(method, base)), None)
    if kind is None or not getattr(method, "name", None):
        raise InputError("Register a subclass of Watermark, Verifier, Removal, Obstructor or FSCLearner with a `name`.")
    entry = Entry(kind, method.name, f"{method.__module__}.{method.__qualname__}", method)
    existing = entries(kind).get(entry.name.lower())
    if existing and existing.plugin != entry.plugin:
        _refuse_duplicate(existing, entry)
    _registered[kind, entry.name.lower()] = entry
    return method


def registered() -> dict[tuple[str, str], Entry]:
    """What scripts have added. Another process that works for them must update its own with it."""
    return _registered


def version_of(method: type[Method[Any]]) -> int | str:
    """What cached cells are filed under. A script's class changes unannounced, unless it sets its own `version`."""
    if "version" in vars(method):
        return method.version
    return next((entry.registration for entry in _registered.values() if entry.target is method), method.version)


def identity(method: Method[Any]) -> list[Any]:
    """All of a method that its results depend on."""
    origin = f"{type(method).__module__}.{type(method).__name__}"
    return [method.name, origin, version_of(type(method)), method.options.model_dump(mode="json")]


def load(kind: str, name: str) -> type[Method[Any]]:
    known = entries(kind)
    entry = known[require_known(kind[:-1], name, known)]
    if reason := unusable().get(entry.name):
        raise InputError(f"'{entry.name}' is not usable: {reason}")
    try:
        method: Any = pkgutil.resolve_name(entry.target) if isinstance(entry.target, str) else entry.target
    except Exception as error:
        raise InputError(f"The plugin {entry.plugin} cannot load '{entry.name}': {error}") from error
    if getattr(method, "name", None) != entry.name:
        raise InputError(f"The plugin {entry.plugin} announces '{entry.name}', but that class has another `name`.")
    if missing := getattr(method, "__abstractmethods__", ()):
        raise InputError(f"'{entry.name}' does not define {', '.join(sorted(missing))}.")
    return method
