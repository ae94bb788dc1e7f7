"""Putting an inquiry's queries to a suspect."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from protectkit.interfaces.progress import Progress
from protectkit.ownership.answers import AnswerReader, rows_of
from protectkit.ownership.classes import ClassMap
from protectkit.ownership.inquiry import Inquiry
from protectkit.ownership.journal import Journal
from protectkit.ownership.suspects.respondent import Respondent


@dataclass(frozen=True)
class Transcript:
    answers: Tensor
    unknown: list[str]


def in_batches(pieces: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    waiting: list[Tensor] = []
    count = 0
    for piece in pieces:
        waiting.append(piece)
        if (count := count + len(piece)) >= size:
            joined = torch.cat(waiting)
            yield from joined[: count - count % size].split(size)
            waiting, count = [joined[count - count % size :]], count % size
    if count:
        yield torch.cat(waiting)


def _after(pieces: Iterable[Tensor], skipped: int) -> Iterator[Tensor]:
    for piece in pieces:
        yield piece[max(0, skipped) :]
        skipped -= len(piece)


def question(
    inquiry: Inquiry, suspect: Respondent, classes: ClassMap, journal: Journal | None, progress: Progress
) -> Transcript:
    """The clean images go first. If the suspect can only guess at them, nothing more is spent on it."""
    read, clean = AnswerReader(classes), len(inquiry.clean)
    earlier = [row for rows in (journal.earlier if journal else ()) for row in rows]

    def ask(
        pieces: Iterable[Tensor], wanted: range, description: str, reader: Callable[[], AnswerReader]
    ) -> Iterator[tuple[Any, Tensor]]:
        done = max(len(earlier), wanted.start)
        batches = in_batches(_after(pieces, done - wanted.start), suspect.batch)
        for start in progress(range(done, wanted.stop, suspect.batch), description):
            rows = rows_of(suspect.answer(pixels := next(batches), start))
            found = reader()(rows, len(pixels))  # Only what can be read is kept.
            if journal:
                journal.keep(rows)
            yield rows, found

    # What the scores are is settled on all the clean images at once, since one small batch can mislead.
    asked = ask([inquiry.clean.pixels], range(clean), "Sending clean images", lambda: AnswerReader(classes))
    first = read(rows_of([*earlier[:clean], *(row for rows, _ in asked for row in rows)]), clean)
    if inquiry.fitness(first, list(read.unknown)).hopeless:
        return Transcript(first, list(read.unknown))

    # One block: small tensors that outlive the large batches around them would fragment the heap by gigabytes.
    answers, filled = first.new_empty(inquiry.count, first.shape[1]), 0
    resumed = [read(rest, len(rest)) for rest in [earlier[clean:]] if rest]
    asked = ask(inquiry.test_queries(), range(clean, inquiry.count), "Sending the test's queries", lambda: read)
    for found in chain([first], resumed, (found for _, found in asked)):
        answers[filled : filled + len(found)] = found
        filled += len(found)
    return Transcript(answers, list(read.unknown))
