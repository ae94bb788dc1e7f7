"""The evidence for an arbiter: the whole key, the terms of the test and the answers, in one file."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from protectkit.interfaces.errors import InputError
from protectkit.ownership.findings import Finding
from protectkit.ownership.inquiry import Inquiry, Terms
from protectkit.ownership.keys import OwnerKey, read_tensors, write_tensors
from protectkit.ownership.questioning import Transcript

_KIND = "evidence bundle"


class _Claim(BaseModel):
    terms: Terms
    suspect: str
    unknown: list[str]


def write_bundle(path: Path, inquiry: Inquiry, transcript: Transcript, suspect: str) -> None:
    claim = _Claim(terms=inquiry.terms, suspect=suspect, unknown=transcript.unknown[:1])
    header = inquiry.owner.header | {"claim": claim.model_dump()}
    write_tensors(path, _KIND, header, inquiry.owner.tensors | {"answers": transcript.answers}, 0o600)


def recomputed(path: Path, commitment: str) -> Finding:
    """The verdict that the stored answers give, if the stored key is the one that was committed to."""
    header, tensors = read_tensors(path, _KIND)
    answers = tensors.pop("answers", None)
    owner = OwnerKey.checked(header, tensors, path)
    if owner.commitment != commitment.strip().lower():
        raise InputError(
            f"The key in {path} is not the one that was committed to. Its commitment is {owner.commitment}."
        )
    try:
        claim = _Claim.model_validate(header.get("claim"))
    except ValidationError:
        raise InputError(f"{path} is damaged: it does not state the terms of its test.") from None
    inquiry, classes = Inquiry(owner, claim.terms), len(owner.statement.marked_classes)
    if answers is not None and answers.shape[1:] == (classes,) and len(answers) >= len(inquiry.clean):
        stopped = inquiry.fitness(answers[: len(inquiry.clean)], []).hopeless
        if answers.isfinite().all() and (stopped or len(answers) == inquiry.count):
            return inquiry.finding(answers, claim.unknown, path.name, claim.suspect)
    raise InputError(f"{path} is damaged: it does not have one answer for each of its {inquiry.count:,} queries.")
