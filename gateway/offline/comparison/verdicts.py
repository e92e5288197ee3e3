"""A verdict says in words how one run stands among the others. Refusals outrank all else."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.offline.comparison.rows import FIRST_TOKEN, PREFILL, Summary
from gateway.offline.preparation import lost_names, refused, unseen_edits
from gateway.offline.replay import Run

_NOTABLE_LOSS = 0.01
"""A config gives up more than another if it loses this share more of the names, or of the edits."""

Mark = Literal["worse", "better", "trade", "same", ""]


@dataclass(frozen=True, slots=True)
class _Loss:
    lost: Callable[[Summary], int]
    whole: Callable[[Summary], int]
    wording: str


_LOSSES = (
    _Loss(
        lost_names,
        lambda summary: summary["facts"]["used"],
        "It loses {:,} of the {:,} names and ids that replies used",
    ),
    _Loss(
        unseen_edits,
        lambda summary: summary["edits"]["made"],
        "It loses the text to replace for {:,} of the {:,} edits",
    ),
)


@dataclass(frozen=True, slots=True)
class Verdict:
    letter: str
    name: str
    mark: Mark
    text: str

    @property
    def is_worse(self) -> bool:
        return self.mark == "worse"


def verdicts(runs: Sequence[Run]) -> list[Verdict]:
    summaries = {_letter(number): run.summary for number, run in enumerate(runs)}
    return [
        Verdict(letter, run.setup.name, *_judge(letter, summaries))
        for letter, run in zip(summaries, runs, strict=True)
    ]


def _letter(number: int) -> str:
    rounds, place = divmod(number, 26)
    return f"{chr(ord('A') + place)}{rounds or ''}"


def _judge(letter: str, summaries: dict[str, Summary]) -> tuple[Mark, str]:
    """Losses are held against the best run, so the order of the configs cannot hide them."""
    own, first = summaries[letter], summaries["A"]
    serves_most = min(summaries, key=lambda other: refused(summaries[other]))
    fewest = refused(summaries[serves_most])
    refuses = f"It refuses {refused(own):,} of {own['requests']:,} requests"
    if refused(own) > fewest:
        served = own["requests"] - refused(own)
        return "worse", (
            f"{refuses}, where {serves_most} refuses {fewest:,}. Its costs cover only the "
            f"{served:,} that it served, so they say nothing in its favour."
        )
    sentences = [f"{refuses}." if refused(own) else "It serves every request."]
    peers = {other: each for other, each in summaries.items() if refused(each) == fewest}
    sentences += _losses(own, peers)
    if keep_more := [other for other, each in peers.items() if _loses_more(own, each)]:
        for other in keep_more:
            costs, sentence = _costs(own, peers[other], other)
            if costs in ("worse", "same") and not _loses_more(peers[other], own):
                return "worse", " ".join([*sentences, sentence])
        _, sentence = _costs(own, peers[keep_more[0]], keep_more[0])
        return "trade", " ".join([*sentences, sentence])
    mark: Mark = "better" if "A" not in peers or _loses_more(first, own) else ""
    if own is not first and "A" in peers:
        costs, sentence = _costs(own, first, "A")
        sentences.append(sentence)
        mark = costs if not mark else "trade" if costs in ("worse", "trade") else mark
    return mark, " ".join(sentences)


def _loses_more(own: Summary, other: Summary) -> bool:
    return any(
        loss.lost(own) - loss.lost(other) > _NOTABLE_LOSS * loss.whole(own) for loss in _LOSSES
    )


def _losses(own: Summary, peers: dict[str, Summary]) -> Iterator[str]:
    for loss in _LOSSES:
        least, keeps_most = min((loss.lost(each), letter) for letter, each in peers.items())
        if lost := loss.lost(own):
            beside = f", where {keeps_most} loses {least:,}" if lost > least else ""
            yield f"{loss.wording.format(lost, loss.whole(own))}{beside}."


def _costs(own: Summary, other: Summary, letter: str) -> tuple[Mark, str]:
    phrases, judgements = [], set()
    for figure, subject, less, more in (
        (PREFILL, "its prefill is", "smaller", "larger"),
        (FIRST_TOKEN, "its mean wait for a first token is", "shorter", "longer"),
    ):
        value, base = figure.read(own), figure.read(other)
        if (judgement := figure.cell(own, other).judgement) and value and base:
            judgements.add(judgement)
            phrases.append(
                f"{subject} {abs(value / base - 1):.0%} {less if value < base else more}"
            )
    if not judgements:
        return "same", f"It costs the same as {letter}."
    mark: Mark = "trade" if len(judgements) > 1 else judgements.pop()
    return mark, f"Beside {letter}, {' and '.join(phrases)}."
