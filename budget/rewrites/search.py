"""Search replaces a long retrieved document with the passages that match each question.

The first question's passages stand where the document did, and a later question's are added at that
question. So no new question changes what comes before it.
"""

from collections import deque
from collections.abc import Iterable
from functools import cached_property
from hashlib import blake2b

from budget.bm25 import Segment, passage_ranges, scores
from budget.chat.write import apply_edits
from budget.cutting.passages import inside_tags, items
from budget.memo import Memo
from budget.prompt import ChatRequest, TokenCounter
from budget.spans import Conversation, Edits, Kind, Span

EXCERPTS_TAG = "excerpts"
"""The tag encloses what is found, so that the cut knows it as retrieved text."""

NEVER_SEARCHED_TOKENS = 5000
ALWAYS_SEARCHED_TOKENS = 12_000
_PASSAGE_TOKENS = 300
_FIRST_PASSAGES, _LATER_PASSAGES = 8, 4
_LEAST_SHARE = 0.3
_SEARCHED_DOCUMENTS = 4
_REMEMBERED_QUESTIONS = 3


class _Document:
    def __init__(self, passages: list[str], counter: TokenCounter, memo: Memo) -> None:
        self._passages, self._counter, self._memo = passages, counter, memo
        self._digest = blake2b("\0".join(passages).encode(errors="replace")).digest()
        self._shown: deque[Iterable[int]] = deque(maxlen=_REMEMBERED_QUESTIONS)

    def first(self, question: str) -> list[str]:
        """Returns the passages for the first question, or an even sample if it matches nothing."""
        spread = range(0, len(self._passages), -(-len(self._passages) // _FIRST_PASSAGES))
        return self._show(self._best(question) or spread)

    def later(self, question: str) -> list[str]:
        """Returns matches not shown lately, and always the best, whose earlier copy may be cut."""
        best = self._best(question)[:_LATER_PASSAGES]
        new = (place for place in best[1:] if not any(place in shown for shown in self._shown))
        return self._show([*best[:1], *new])

    def _show(self, places: Iterable[int]) -> list[str]:
        self._shown.append(places)
        return [self._passages[place] for place in places]

    def _best(self, question: str) -> tuple[int, ...]:
        def rank() -> tuple[int, ...]:
            found = scores([self._index], question, rare_share=1)
            best = (-found).argsort(kind="stable")[:_FIRST_PASSAGES].tolist()
            return tuple(place for place in best if found[place] > found[best[0]] * _LEAST_SHARE)

        return self._memo.get(self._counter, self._digest, question, rank)

    @cached_property
    def _index(self) -> Segment:
        return Segment(self._passages)


def search_documents(
    request: ChatRequest,
    conversation: Conversation,
    whole_tokens: int,
    counter: TokenCounter,
    memo: Memo,
) -> ChatRequest:
    """Returns the request with excerpts in place of each document over `whole_tokens`."""
    texts: dict[Span, str] = {}
    documents: deque[_Document] = deque(maxlen=_SEARCHED_DOCUMENTS)
    question = ""
    for number, turn in enumerate(conversation.turns):
        words = [span for span in turn.spans if span.kind is Kind.USER_TEXT and span.text.strip()]
        if words:
            question = " ".join(span.text for span in words)
            if found := [passage for document in documents for passage in document.later(question)]:
                texts[words[-1]] = f"{words[-1].text}\n\n{_excerpts(found)}"
        for span in turn.spans if number else (*conversation.passages, *turn.spans):
            if span.kind is Kind.PASSAGE and (passages := _passages(span, whole_tokens)):
                calls = (
                    s.text for s in turn.spans if s.kind is Kind.TOOL_CALL and s.tool == span.tool
                )
                documents.append(_Document(passages, counter, memo))
                texts[span] = _excerpts(documents[-1].first(" ".join([question, *calls])))
    return apply_edits(request, conversation, Edits(texts)) if texts else request


def _passages(span: Span, whole_tokens: int) -> list[str]:
    """Returns the passages of a span that holds a long document. A short one beside it is one."""
    if span.tokens <= whole_tokens:
        return []
    text, chars_per_token = span.text, len(span.text) / span.tokens
    documents = [text[start:stop] for start, stop in items(text) or [inside_tags(text)]]
    if len(documents) > 1 and max(map(len, documents)) <= whole_tokens * chars_per_token:
        return []
    chars = max(1, int(_PASSAGE_TOKENS * chars_per_token))
    passages: list[str] = []
    for document in documents:
        is_short = len(document) <= NEVER_SEARCHED_TOKENS * chars_per_token
        ranges = passage_ranges(document, chars, 0, len(document))
        passages += [document] if is_short else [document[a:b].strip() for a, b in ranges]
    return passages


def _excerpts(passages: list[str]) -> str:
    inner = (passage.replace("</excerpt", "< /excerpt") for passage in passages)
    excerpts = "".join(f"<excerpt>{passage}</excerpt>\n" for passage in inner)
    return f"<{EXCERPTS_TAG}>\n{excerpts}</{EXCERPTS_TAG}>\n"
