"""Watermarks for image datasets, obstruction of pretrained backbones, and honest measures of what they are worth.

The names below load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from protectkit.api.auditing import audit as audit
    from protectkit.api.benchmarking import bench as bench
    from protectkit.api.obstructing import Obstructed as Obstructed
    from protectkit.api.obstructing import obstruct as obstruct
    from protectkit.api.protecting import Rehearsal as Rehearsal
    from protectkit.api.protecting import Release as Release
    from protectkit.api.protecting import protect as protect
    from protectkit.api.training import Trained as Trained
    from protectkit.api.training import train as train
    from protectkit.api.verifying import arbitrate as arbitrate
    from protectkit.api.verifying import challenge as challenge
    from protectkit.api.verifying import verify as verify
    from protectkit.conformance import check_plugin as check_plugin
    from protectkit.experiments.audit_results import AuditResult as AuditResult
    from protectkit.experiments.obstruction_results import ObstructionResult as ObstructionResult
    from protectkit.experiments.results import BenchResult as BenchResult
    from protectkit.interfaces.errors import InputError as InputError
    from protectkit.interfaces.obstruction import Episode as Episode
    from protectkit.interfaces.obstruction import FSCLearner as FSCLearner
    from protectkit.interfaces.obstruction import Obstructor as Obstructor
    from protectkit.interfaces.obstruction import Shots as Shots
    from protectkit.interfaces.options import Options as Options
    from protectkit.interfaces.removal import Removal as Removal
    from protectkit.interfaces.removal import Served as Served
    from protectkit.interfaces.verifier import Evidence as Evidence
    from protectkit.interfaces.verifier import Verifier as Verifier
    from protectkit.interfaces.watermark import Goal as Goal
    from protectkit.interfaces.watermark import Proposal as Proposal
    from protectkit.interfaces.watermark import Secret as Secret
    from protectkit.interfaces.watermark import Watermark as Watermark
    from protectkit.ownership.findings import Finding as Finding
    from protectkit.ownership.keys import OwnerKey as OwnerKey
    from protectkit.registry import hookimpl as hookimpl
    from protectkit.registry import register as register

_EXPORTS = {
    "api.auditing": ("audit",),
    "api.benchmarking": ("bench",),
    "api.obstructing": ("Obstructed", "obstruct"),
    "api.protecting": ("Rehearsal", "Release", "protect"),
    "api.training": ("Trained", "train"),
    "api.verifying": ("arbitrate", "challenge", "verify"),
    "conformance": ("check_plugin",),
    "experiments.audit_results": ("AuditResult",),
    "experiments.obstruction_results": ("ObstructionResult",),
    "experiments.results": ("BenchResult",),
    "interfaces.errors": ("InputError",),
    "interfaces.obstruction": ("Episode", "FSCLearner", "Obstructor", "Shots"),
    "interfaces.options": ("Options",),
    "interfaces.removal": ("Removal", "Served"),
    "interfaces.verifier": ("Evidence", "Verifier"),
    "interfaces.watermark": ("Goal", "Proposal", "Secret", "Watermark"),
    "ownership.findings": ("Finding",),
    "ownership.keys": ("OwnerKey",),
    "registry": ("hookimpl", "register"),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'protectkit' has no attribute '{name}'")
    return getattr(import_module(f"protectkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
