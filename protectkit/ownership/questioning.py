"""Putting an inquiry's queries to a suspect."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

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
    read = AnswerReader(classes)
    answers = [read(rows, len(rows)) for rows in (journal.earlier if journal else ())]

    def ask(pieces: Iterable[Tensor], first: int, end: int, description: str) -> None:
        done = sum(map(len, answers))
        batches = in_batches(_after(pieces, done - first), suspect.batch)
        for start in progress(range(done, end, suspect.batch), description) if done < end else ():
            pixels = next(batches)
            rows = rows_of(suspect.answer(pixels, start))
            answers.append(read(rows, len(pixels)))
            if journal:
                journal.keep(rows)

    clean = len(inquiry.clean)
    ask([inquiry.clean.pixels], 0, clean, "Sending clean images")
    if not inquiry.fitness(torch.cat(answers)[:clean], list(read.unknown)).hopeless:
        ask(inquiry.test_queries(), clean, inquiry.count, "Sending the test's queries")
    return Transcript(torch.cat(answers), list(read.unknown))
