"""A verdict says in words how one run stands among the others. Losses outrank costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.offline.comparison.rows import FIRST_TOKEN, PREFILL, Summary
from gateway.offline.preparation import lost_names, refused
from gateway.offline.replay import Run

_NOTABLE_LOSS = 0.01
"""A config is worse if it loses this share of the names more than another does."""

Mark = Literal["worse", "better", "mixed", "same", ""]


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
    peers = [other for other in summaries if refused(summaries[other]) == fewest]
    keeps_most = min(peers, key=lambda other: lost_names(summaries[other]))
    least, used = lost_names(summaries[keeps_most]), own["facts"]["used"]

    refuses = f"It refuses {refused(own):,} of {own['requests']:,} requests"
    if refused(own) > fewest:
        served = own["requests"] - refused(own)
        return "worse", (
            f"{refuses}, where {serves_most} refuses {fewest:,}. Its costs cover only the "
            f"{served:,} that it served, so they say nothing in its favour."
        )
    sentences = [f"{refuses}." if refused(own) else "It serves every request."]
    loses = f"It loses {lost_names(own):,} of the {used:,} names and ids that replies used"
    loses_more = lost_names(own) - least > _NOTABLE_LOSS * used
    if lost_names(own) > least:
        sentences.append(f"{loses}, where {keeps_most} loses {least:,}.")
    elif least:
        sentences.append(f"{loses}.")
    mark: Mark = ""
    if refused(first) > fewest or lost_names(first) - lost_names(own) > _NOTABLE_LOSS * used:
        mark = "better"
    if own is not first and refused(first) == fewest:
        costs, sentence = _costs(own, first)
        sentences.append(sentence)
        mark = costs if not mark else "mixed" if costs in ("worse", "mixed") else mark
    return "worse" if loses_more else mark, " ".join(sentences)


def _costs(own: Summary, first: Summary) -> tuple[Mark, str]:
    phrases, judgements = [], set()
    for figure, subject, less, more in (
        (PREFILL, "its prefill is", "smaller", "larger"),
        (FIRST_TOKEN, "its mean wait for a first token is", "shorter", "longer"),
    ):
        value, base = figure.read(own), figure.read(first)
        if (judgement := figure.cell(own, first).judgement) and value and base:
            judgements.add(judgement)
            phrases.append(
                f"{subject} {abs(value / base - 1):.0%} {less if value < base else more}"
            )
    if not judgements:
        return "same", "It costs the same as A."
    mark: Mark = "mixed" if len(judgements) > 1 else judgements.pop()
    return mark, f"Beside A, {' and '.join(phrases)}."
