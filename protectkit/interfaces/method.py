"""What every plugin class has."""

from copy import copy
from typing import Any, ClassVar, Self

from protectkit.interfaces.options import Options


class Method[OptionsT: Options]:
    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same options give other results, so that cached cells are computed again."""
    options_class: ClassVar[type[Options]] = Options
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    """Option values by preset, or by `preset/dataset`; an obstructor's by `preset/protocol`. Defaults serve `quick`."""

    def __init__(self, options: OptionsT | None = None) -> None:
        self.options: OptionsT = options or self.options_class()  # type: ignore[assignment]

    def changed(self, **options: Any) -> Self:
        """A copy with other values for some options."""
        method = copy(self)
        method.options = self.options.model_copy(update=options)
        return method
