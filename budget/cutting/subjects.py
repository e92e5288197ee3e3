"""A subject is a file or an id that a call is about. Naming it again shows it is in use."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from xxhash import xxh3_128_hexdigest

from budget.cutting.params import PARAMS
from budget.prose import holds_prose, parsed, strings
from budget.records.excerpts import clipped, excerpt
from budget.records.notes import SHORT_RESULT_TOKENS
from budget.spans import Kind, Span
from budget.texts import Texts

_FILE = r"[\w.~@+-]*(?:[/\\][\w.~@+-]*)*\w\.[a-z][a-z\d]{0,4}"
_ID = r"#?(?=[\w-]{5})(?:[A-Za-z_-]+\d|\d+[A-Za-z_]|\d{5})[\w-]*"
_NAME = re.compile(rf"{_FILE}|{_ID}", re.ASCII)
_WORD = re.compile(r"[\w.~@+/\\#-]{4,300}\(?", re.ASCII)
_PATH_KEY = re.compile("path|file", re.IGNORECASE)
_PATH = re.compile(r"[^\n]{1,300}\w")
_UNCHANGED = re.compile(
    r"unchanged|not (?:been )?(?:changed|modified)|already read"
    r"|(?:earlier|previous) (?:read|result)",
    re.IGNORECASE,
)
_SCANNED_CHARS = 16_384
_MAX_NAMES = 8
_NOTE_PROSE_SHARE = 0.7


class Subjects:
    """An index of the calls and results so far, by subject."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._keys: dict[Span, tuple[str, ...]] = {}
        self._calls: dict[str, list[Span]] = defaultdict(list)
        self._results: dict[str, list[Span]] = defaultdict(list)
        self._named_at: dict[str, int] = {}
        self._latest: dict[tuple[str, str], Span] = {}
        self._newest_keys: list[str] = []
        self.superseded: set[Span] = set()
        """A later result of the same call has replaced each of these."""
        self.outputs: dict[Span, str] = {}
        """How the result began, for each large call that may return."""
        self.referred_to: list[Span] = []
        """The newest turn repeats these results' calls, and got a note such as "unchanged"."""

    def add_turn(self, spans: Sequence[Span]) -> None:
        self._newest_keys, self.referred_to = [], []
        writes = {}
        for span in spans:
            if span.kind is Kind.TOOL_CALL:
                self._name(span, names := self._texts.cached(call_subjects, span.text))
                self._file(span, names, self._calls)
                if span.tokens >= PARAMS.large_call_tokens:
                    writes[span.tool, span.text] = span
            elif span.kind in (Kind.TOOL_RESULT, Kind.DECISION) and span.tool:
                if write := writes.pop((span.tool, span.arguments), None):
                    self._add_write(write, span)
                self._add_result(span)
            elif span.kind in (Kind.REPLY, Kind.USER_TEXT) and span.text:
                self._name(span, self._texts.cached(names_in, span.text))

    def add_copy(self, result: Span, copy: Span) -> None:
        self._keys[copy] = self._keys.get(result, ())

    def has_one_subject(self, span: Span) -> bool:
        return len(self._keys.get(span, ())) == 2  # a name is filed under two keys

    def last_named(self, span: Span) -> int:
        """Returns the latest turn that named the subject of a call or a result, or else its own."""
        return max([span.turn, *(self._named_at.get(key, 0) for key in self._keys.get(span, ()))])

    def named_results(self, most: int) -> list[Span]:
        """Returns the latest results about each subject of the newest turn, newest first."""
        found = {span for key in self._newest_keys for span in self._results.get(key, [])[-most:]}
        return sorted(found - self.superseded, key=lambda span: span.address, reverse=True)

    def later_calls(self, result: Span) -> Counter[str]:
        """Returns how often each tool has had another call on a result's subject since."""
        later: set[Span] = set()
        for key in self._keys.get(result, ()):
            calls = self._calls[key]
            later.update(calls[bisect_left(calls, result.turn, key=lambda call: call.turn) :])
        others = (
            c
            for c in later
            if (c.tool, c.text) != (result.tool, result.arguments) and c is not result
        )
        return Counter(sorted(call.tool for call in others))

    def _add_write(self, call: Span, result: Span) -> None:
        """What the model wrote may return too, with what its result said."""
        said = excerpt(result.text, is_whole=False, is_error=result.is_error)
        if result.kind is Kind.TOOL_RESULT and not said.may_be_failure:
            self.outputs[call] = clipped(result.text)
            self._file(call, self._texts.cached(call_subjects, call.text), self._results)

    def _add_result(self, result: Span) -> None:
        call = (result.tool, self._texts.cached(_canonical, result.arguments))
        earlier, is_short = self._latest.get(call), result.tokens <= SHORT_RESULT_TOKENS
        if earlier and is_short and _refers_back(result):
            self.referred_to.append(earlier)
        elif result.kind is Kind.TOOL_RESULT and not result.is_error:
            self.superseded.update([self._latest.pop(call)] if earlier else ())
            if not is_short:
                self._latest[call] = result
                names = self._texts.cached(call_subjects, result.arguments)
                self._file(result, names, self._results)

    def _name(self, span: Span, names: Iterable[str]) -> None:
        for name in names:
            for key in _sought(name):
                self._named_at[key] = span.turn
                self._newest_keys.append(key)

    def _file(self, span: Span, names: Iterable[str], index: dict[str, list[Span]]) -> None:
        self._keys[span] = keys = tuple(key for name in names for key in _filed(name))
        for key in keys:
            index[key].append(span)


def _refers_back(note: Span) -> bool:
    """Returns whether a repeated call's short result is a note on the earlier one.

    Any sentence may be, in any language, unless the call ran a command, whose output can change.
    """
    if _UNCHANGED.search(note.text):
        return True
    is_command = any(" " in value for value in strings(parsed(note.arguments)))
    return not is_command and holds_prose(note.text, _NOTE_PROSE_SHARE)


def _canonical(arguments: str) -> str:
    """Returns a hash that is equal for arguments in another order, or with empty ones added."""
    value = parsed(arguments)
    given = (
        sorted((k, repr(v)) for k, v in value.items() if v) if isinstance(value, dict) else value
    )
    return xxh3_128_hexdigest(repr(given).encode(errors="replace"))


def call_subjects(arguments: str) -> tuple[str, ...]:
    """Returns the arguments that are a file or an id, or else the names inside the others."""
    values = list(strings(value := parsed(arguments)))
    members = value.items() if isinstance(value, dict) else ()
    paths = [path for key, path in members if _PATH_KEY.search(key) and isinstance(path, str)]
    whole = [text for text in values if _WORD.fullmatch(text) and _NAME.fullmatch(text)]
    # A folder has no extension either, so such a path counts only if it is all that the call has.
    whole = whole or [path for path in paths if len(values) == 1 and _PATH.fullmatch(path)]
    return tuple(whole[:_MAX_NAMES]) or names_in("\n".join(values))


def names_in(text: str) -> tuple[str, ...]:
    """Returns the files and ids in a text. Paths come first, since code has dotted words too."""
    words = (found[0].rstrip(".") for found in _WORD.finditer(text, 0, _SCANNED_CHARS))
    names = [word for word in dict.fromkeys(words) if _NAME.fullmatch(word)]
    return tuple(sorted(names, key=lambda name: "/" not in name)[:_MAX_NAMES])


# A path may be absolute or relative, so two paths match by their last two components, and a bare
# name matches any path that ends in it.
def _filed(name: str) -> Iterator[str]:
    folder, base = _split(name)
    yield from (base, f"{folder}/{base}")


def _sought(name: str) -> Iterator[str]:
    folder, base = _split(name)
    yield from (f"{folder}/{base}", f"/{base}") if folder else (base,)


def _split(name: str) -> tuple[str, str]:
    *folders, base = name.lstrip("#").replace("\\", "/").split("/")
    return folders[-1].strip(".") if folders else "", base
