"""Tells a plugin's author what is wrong with their learner or watermark."""

import inspect
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from protectkit.conformance.learners import learner_problems
from protectkit.conformance.watermarks import watermark_problems
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.method import Method
from protectkit.interfaces.obstruction import FSCLearner
from protectkit.interfaces.watermark import Watermark


def _problems(plugin: type[Method[Any]]) -> Iterator[str]:
    if not getattr(plugin, "name", None):
        yield "It has no `name`."
    elif missing := getattr(plugin, "__abstractmethods__", ()):
        yield f"It does not define {', '.join(sorted(missing))}."
    elif issubclass(plugin, FSCLearner):
        yield from learner_problems(plugin())
    else:
        smoke: Any = plugin(plugin.options_class.parse(plugin.name, plugin.presets.get("smoke", {})))
        yield from watermark_problems(smoke)


def check_plugin(plugin: type[Method[Any]]) -> list[str]:
    """Run a learner's or a watermark's class on a small task. Returns one message a problem; none if it conforms."""
    if not (inspect.isclass(plugin) and issubclass(plugin, FSCLearner | Watermark)):
        raise InputError("check_plugin takes a subclass of FSCLearner or Watermark.")
    found: list[str] = []
    try:
        for problem in _problems(plugin):
            found.append(problem)  # Those before a crash are kept.
    except InputError as error:
        found.append(str(error))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        files = {inspect.getfile(method) for method in vars(plugin).values() if inspect.isfunction(method)}
        frame = next((frame for frame in reversed(frames) if frame.filename in files), frames[-1])
        found.append(f"`{frame.name}` raised {error!r} at {Path(frame.filename).name}, line {frame.lineno}.")
    return found
