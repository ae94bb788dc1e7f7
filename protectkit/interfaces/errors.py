"""The one error that users can mend, and the lookup that suggests how."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The command line prints its message alone and exits with status 2."""


class Diverged(InputError):
    """A loss, a weight or a learner's logits are no longer finite."""


def one_line(error: Exception) -> str:
    """A library's message, cut to fit in ours."""
    return " ".join(str(error).split())[:300]


def require_known(kind: str, name: str, known: Iterable[str]) -> str:
    """Return the known spelling of `name`, whatever its letter case, or refuse it with the nearest one."""
    spellings = {option.lower(): option for option in known}
    typed = name.strip().lower()
    if typed in spellings:
        return spellings[typed]
    nearest = get_close_matches(typed, spellings, n=1, cutoff=0.4)
    hint = f" Did you mean '{spellings[nearest[0]]}'?" if nearest else ""
    raise InputError(f"Unknown {kind} '{name}'.{hint} Valid: {', '.join(sorted(spellings.values())) or 'none'}.")
