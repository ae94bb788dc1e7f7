"""Announces the learner without importing it, so that `protectkit list` stays fast."""

from protectkit import hookimpl


@hookimpl
def protectkit_methods() -> dict[str, dict[str, str]]:
    return {"learners": {"nearest-mean": "protectkit_nearest_mean.learner:NearestMean"}}
