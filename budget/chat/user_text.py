"""A user message may hold typed words, pasted text or a command's output. They are told apart here.

A tag or a fence proves nothing, since clients wrap the user's words too. Output is known by
repetition: it answers reply after reply, always under the same label. In doubt, text is the user's.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from budget.chat.blocks import FENCE, Piece, split_blocks
from budget.chat.instructions import names_instructions
from budget.chat.pieces import Range, by_message, charge_markup, divide, joined
from budget.scanning import skip
from budget.spans import LASTING, LONG_TOKENS, Kind, Span, Turn

# An agent shows its label from the start. Late in a chat, a short run can be the user's habit.
_LEAST_RUN_TURNS, _SURE_RUN_TURNS = 3, 8
_MAX_LABELS = 64
_OUTPUT_LINES = 8
_EDGE_CHARS = 300
# `[read_file for 'a.txt'] Result:`, or a line of a few words such as `Exit code: 0`.
_HEADER = re.compile(
    r"(\[)[^\n]{0,300}?\] ?(?:(\w+:)[^\n]{0,12}(?:\n|\Z)|(\n))"
    r"|(\w+(?: \w+){0,2}[:：])[^\n]{0,12}\n"
)
# `Observation: …` with its text on the same line. People write so too, as in `[10:02] Ana: …`.
_INLINE_HEADER = re.compile(r"(\[)[^\n]{0,300}?\] ?(\w+:)|(\w+(?: \w+){0,2}[:：])")
_TAGS = re.compile(r"<[^<>\n]{1,80}>")
_WORDS = re.compile(r"[^\W\d_]{2}[,.]? [^\W\d_]|[\u3040-\u9fff\uac00-\ud7af]{2}")
_LETTERS = re.compile(r"[^\W\d_]{2}")
_OPENS_BLOCK = re.compile("[<`~]")
_CLOSING_TAG = re.compile(r"</[\w:.-]+>\Z")
_JSON = ("{", "[{")
_BREAKS = (("\n\n", "\r\n\r\n"), ("\n",), (". ", "? ", "! ", ": ", "。", "？", "！", "："))

Count = Callable[[str], int]


@dataclass(frozen=True, slots=True)
class Labels:
    """Labels are what a conversation has shown of how its client opens user messages."""

    of_task: frozenset[str] = frozenset()
    of_output: frozenset[str] = frozenset()
    long_tags: frozenset[str] = frozenset()
    """These tags have enclosed long text."""
    run: tuple[str, int] = field(default=("", 0), compare=False)
    """The latest turns, this many of them, opened with this label."""
    turns: int = field(default=0, compare=False)


def classify_user_text(turns: Sequence[Turn], count: Count, known: Labels | None) -> Labels | None:
    """Divides the user messages into spans of their kinds, and finds each turn's question.

    `known` is what earlier turns showed, if they are left out. Until the task there are no labels.
    """
    labels, later = known or Labels(), []
    has_task = known is not None
    for turn in turns:
        if turn.has_user_message and has_task and not _is_plain(turn):
            # A reply that ends in a fence may just be showing code.
            follows_call = bool(end := _command(turn)) and not end.rstrip().endswith(FENCE)
            messages = [_Message(spans, reads_inline=follows_call) for spans in by_message(turn)]
            later.append((turn, messages))
            labels = _learn(labels, [message for message in messages if message.parts])
        elif has_task:
            labels = _learn(labels, ())
            turn.question = _question(turn) if turn.has_user_message else ()
        else:
            opening = {_Message(spans, reads_inline=True).label for spans in by_message(turn)}
            labels = replace(labels, of_task=labels.of_task | opening)
            has_task = _pin_task(turn)
    for turn, messages in later:
        command = _command(turn)
        turn.spans = [s for m in messages for s in m.classified(labels, command, count)]
        turn.question = _question(turn)
    return labels if has_task else None


def _is_plain(turn: Turn) -> bool:
    """Most turns of a chat are a reply and a few typed words, with nothing to tell apart."""
    *reply, last = turn.spans
    if last.kind is not Kind.USER_TEXT or last.tokens >= LONG_TOKENS or len(reply) != 1:
        return False
    is_prose = not (_OPENS_BLOCK.search(last.text) or _HEADER.match(last.text, skip(last.text, 0)))
    return is_prose and reply[0].kind is Kind.REPLY and not _command(turn)


def _pin_task(turn: Turn) -> bool:
    """Pins a turn's system and user messages, and returns whether the user has now spoken."""
    has_task = False
    for span in turn.spans:
        if span.speaker == "user" and span.kind is not Kind.PASSAGE:
            span.kind, has_task = span.kind if span.mark else Kind.USER_TEXT, True
        span.pinned |= span.kind in LASTING
    return has_task


def _learn(labels: Labels, messages: Sequence["_Message"]) -> Labels:
    label = next((message.label for message in messages if message.label), "")
    if not label:
        return Labels(labels.of_task, labels.of_output, labels.long_tags, turns=labels.turns + 1)
    times = labels.run[1] + 1 if label == labels.run[0] else 1
    of_output, long_tags = labels.of_output, labels.long_tags
    if len(of_output) + len(long_tags) < _MAX_LABELS:
        long_tags = long_tags.union(*(message.long_tags() for message in messages))
        least = min(_SURE_RUN_TURNS, max(_LEAST_RUN_TURNS, labels.turns // 2))
        if times >= least and label not in labels.of_task:
            of_output |= {label}
    return Labels(labels.of_task, of_output, long_tags, (label, times), labels.turns + 1)


def _command(turn: Turn) -> str:
    """Returns the end of the turn's reply, if that looks like a command for the client to run."""
    texts = [s.text for s in turn.spans if s.kind is Kind.REPLY and s.speaker == "assistant"]
    end = texts[-1][-_EDGE_CHARS:] if texts else ""
    line = end.rstrip().rpartition("\n")[2]
    is_command = line.endswith((FENCE, "}")) or line.startswith("Action")
    return end if is_command or (line.endswith(">") and _CLOSING_TAG.search(line)) else ""


def _question(turn: Turn) -> list[Span]:
    """Returns what the user asks. Tagged text alone beside a result is a note from the client."""
    spans = [s for s in turn.spans if s.kind in (Kind.USER_TEXT, Kind.PASTED) and s.text.strip()]
    if any(span.kind in (Kind.TOOL_CALL, Kind.TOOL_RESULT) for span in turn.spans):
        return spans if any(span.text.lstrip()[0] != "<" for span in spans) else []
    return spans


class _Message:
    """A message is the spans of one chat message, with the blocks of its unmarked user text."""

    def __init__(self, spans: list[Span], *, reads_inline: bool) -> None:
        self._spans = spans
        texts = (s for s in spans if s.kind is Kind.USER_TEXT and s.text and not s.mark)
        self.parts = {span: split_blocks(span.text) for span in texts}
        self.label, self._has_header = "", False
        if first := next(iter(self.parts), None):
            self.label = self.parts[first][0].tag
            if self.label == FENCE and any(not p.tag for ps in self.parts.values() for p in ps):
                self.label = ""  # code with words beside it is a paste
            elif not self.label and (header := _header(first, reads_inline)):
                self.label, self._has_header = header, True

    def long_tags(self) -> Iterator[str]:
        for span, pieces in self.parts.items():
            yield from (piece.tag for piece in pieces if piece.tag and _is_long(span, piece))

    def classified(self, labels: Labels, command: str, count: Count) -> list[Span]:
        if not self.parts:
            return self._spans
        is_output = self.label in labels.of_output and self._reads_as_output(command)
        is_suspect = self.label in labels.of_output or (
            bool(self.label and command) and self.label not in labels.of_task
        )
        spans = []
        for span in self._spans:
            if span not in self.parts:
                spans.append(span)
                continue
            ranges = self._output(span, labels) if is_output else self._typed(span)
            pieces = divide(span, joined(ranges, [Kind.TOOL_RESULT]), count)
            for piece in pieces if self.label or command else ():
                piece.may_be_output = True
                # Recall must not quote as the user's what a command has probably printed.
                if is_suspect and not (is_output and _is_prose(piece)):
                    piece.speaker = ""
            spans += pieces
        charge_markup(spans, LASTING)
        return spans

    def _reads_as_output(self, command: str) -> bool:
        if command:
            return not names_instructions(command)
        if sum(span.tokens for span in self.parts) < LONG_TOKENS:
            return False
        texts = [span.text for span in self.parts]
        is_data = any(text.count("\n") >= _OUTPUT_LINES or '{"' in text for text in texts)
        return self._has_header or is_data

    def _output(self, span: Span, labels: Labels) -> Iterator[Range]:
        """Yields the ranges of output, and of the user's words that a client has put beside it."""
        for piece in self.parts[span]:
            if not piece.tag:
                is_typed = not self._has_header
            elif piece.tag == FENCE or piece.tag in labels.long_tags:
                is_typed = False
            else:
                # After a header and long text, a tag is part of the file that was printed.
                is_inside = self._has_header and _is_long(span, Piece(0, piece.start))
                text = _TAGS.sub("", span.text[piece.start : piece.stop]).lstrip()
                words = _LETTERS if self._has_header else _WORDS
                is_typed = not (is_inside or text.startswith(_JSON)) and bool(words.search(text))
            yield Kind.USER_TEXT if is_typed else Kind.TOOL_RESULT, piece.start, piece.stop

    def _typed(self, span: Span) -> Iterator[Range]:
        ranges: list[Range] = []
        for piece in self.parts[span]:
            start, stop, tag = piece
            if not _is_long(span, piece):
                ranges.append((Kind.PASTED if tag == FENCE else Kind.USER_TEXT, start, stop))
                continue
            yield from joined(ranges, [Kind.USER_TEXT])
            ranges.clear()
            yield from [(Kind.PASTED, start, stop)] if tag else _with_edges(span.text, start, stop)
        yield from joined(ranges, [Kind.USER_TEXT])


def _header(span: Span, reads_inline: bool) -> str:
    start = skip(span.text, 0)
    found = _HEADER.match(span.text, start)
    if not found and (
        reads_inline or (span.tokens >= LONG_TOKENS and span.text[start:][:1] == "[")
    ):
        found = _INLINE_HEADER.match(span.text, start)
    return "".join(filter(None, found.groups())) if found else ""


def _is_prose(span: Span) -> bool:
    return not span.text.startswith("<", skip(span.text, 0))


def _is_long(span: Span, piece: Piece) -> bool:
    return span.tokens * (piece.stop - piece.start) >= LONG_TOKENS * len(span.text)


def _with_edges(text: str, start: int, stop: int) -> Iterator[Range]:
    """Sets apart the first and last words of long prose, where people say what to do with it."""
    if text.startswith(_JSON, skip(text, start)):
        yield Kind.USER_TEXT, start, stop
        return
    reach = min(_EDGE_CHARS, (stop - start) // 4)
    head, tail = start, stop
    for marks in reversed(_BREAKS):  # a stronger break replaces a weaker one
        for mark in marks:
            if (found := text.find(mark, start + 1, start + reach)) >= 0:
                head = found + len(mark)
            if (found := text.rfind(mark, stop - reach, stop - 2)) >= 0:
                tail = found + len(mark.rstrip())  # a full stop goes with its sentence
    for low, high in ((start, head), (head, tail), (tail, stop)):
        if low < high:
            yield Kind.USER_TEXT, low, high
