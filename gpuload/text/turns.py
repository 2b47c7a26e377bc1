"""Where the assistant's turns are in a chat's text, for a template that does not mark them.

Searching the text would be fooled by a message that quotes another. Instead there are three ways,
each slower and more general than the one before. Each is used only if it gives the chat's own text.

1. Put the contents into the markup that the template writes for these roles.
2. Render the chat again, with a mark on each side of the assistant's content.
3. Render the chat up to the turn, and through it.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

Message = dict[str, Any]
Chat = list[Message]
Span = tuple[int, int]

_MARK = "\ufdd0"  # A noncharacter, which Unicode sets aside for such uses.
_MARKUPS_KEPT = 1024
_MORE_THAN_CONTENT = "tool_calls", "reasoning_content", "reasoning", "thinking"


class TurnsNotFound(Exception):
    def __init__(self) -> None:
        super().__init__(
            "the assistant's turns cannot be found, since the template drops them or rewrites "
            "earlier turns. Pass a chat_template= that has {% generation %} and "
            "{% endgeneration %} around them"
        )


def _marked(chat: Chat, inside_spaces: bool) -> Chat:
    """The chat with marks around the assistant's content."""

    def mark(content: str) -> str:
        if inside_spaces and (core := content.strip()):
            return content.replace(core, _MARK + core + _MARK, 1)
        return _MARK + content + _MARK

    return [m | {"content": mark(m["content"])} if _is_plain_turn(m) else m for m in chat]


def _is_turn(message: Message) -> bool:
    return message.get("role") == "assistant"


def _is_plain_turn(message: Message) -> bool:
    return (
        _is_turn(message)
        and isinstance(message.get("content"), str)
        and not any(map(message.get, _MORE_THAN_CONTENT))
    )


class Turns:
    """Finds the turns for one template.

    Args:
        render: Renders a chat, with keywords that override the user's. It gives "" on an error.
        added_tokens: The tokenizer's special and other added tokens.
        eos: The end token, which closes a turn if the template shows no other.
    """

    def __init__(
        self, render: Callable[..., str], added_tokens: Iterable[str], eos: str | None
    ) -> None:
        self._render = render
        longest_first = sorted(added_tokens, key=len, reverse=True)
        self._token = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._markup = lru_cache(_MARKUPS_KEPT)(self._markup_of)
        self._closing, self._last_closing = self._probe() or (eos or "", eos or "")

    def _finished(self, chat: Chat, *, prompt: bool = False) -> str:
        return self._render(chat, add_generation_prompt=prompt, continue_final_message=False)

    def _probe(self) -> tuple[str, str] | None:
        """The text from a turn's content through its end token: inside a chat, and at its end."""
        chat = [{"role": role, "content": _MARK} for role in ("user", "assistant") * 2]
        system = [] if self._finished(chat) else [{"role": "system", "content": "."}]
        text = self._finished(system + chat)
        if text.count(_MARK) != len(chat):
            return None
        *_, between, _, tail = text.split(_MARK)
        end = self._token.search(tail) or re.search(r"\S+", tail)
        last = tail[: end.end()] if end else ""
        if between.startswith(last) and last:
            return last, last
        # A token that also ends a user's last turn is not the beginning of the next.
        after_user = self._finished(system + chat[:-1]).rpartition(_MARK)[2]
        own, users = self._token.search(between), self._token.search(after_user)
        return between[: own.end()] if own and users and own[0] == users[0] else "", last

    def find(self, chat: Chat, text: str) -> list[Span]:
        """The characters of each turn in ``text``, which is the rendered chat."""
        contents = self._by_markup(chat, text) or self._by_marks(chat, text)
        return [
            (self._closed(text, *contents[number]) if number in contents else None)
            or self._by_prefixes(chat, number, text)
            for number, message in enumerate(chat)
            if _is_turn(message)
        ]

    def _markup_of(self, roles: tuple[str, ...]) -> list[str]:
        """The text before, between and after the contents of messages with these roles."""
        return self._render([{"role": role, "content": _MARK} for role in roles]).split(_MARK)

    def _by_markup(self, chat: Chat, text: str) -> dict[int, Span]:
        contents: list[Any] = [message.get("content") for message in chat]
        markup = self._markup(tuple(message.get("role") for message in chat))
        if len(markup) == len(chat) + 1 and set(map(type, contents)) == {str}:
            for shown in contents, map(str.strip, contents):  # A template may trim them.
                parts = [*chain.from_iterable(zip(markup, shown, strict=False)), markup[-1]]
                if "".join(parts) == text:
                    return dict(enumerate(_every_other(parts)))
        return {}

    def _by_marks(self, chat: Chat, text: str) -> dict[int, Span]:
        turns = [number for number, message in enumerate(chat) if _is_plain_turn(message)]
        for inside_spaces in (False, True) if turns else ():
            parts = self._render(_marked(chat, inside_spaces)).split(_MARK)
            if len(parts) == 2 * len(turns) + 1 and "".join(parts) == text:
                return dict(zip(turns, _every_other(parts), strict=True))
        return {}

    def _closed(self, text: str, start: int, stop: int) -> Span | None:
        for closing in self._closing, self._last_closing:
            if closing and text.startswith(closing, stop):
                return start, stop + len(closing)
        return (start, stop) if stop == len(text) or not self._closing else None

    def _by_prefixes(self, chat: Chat, number: int, text: str) -> Span:
        """From the end of the turn's header, which is the template's generation prompt."""
        before, prompt = (self._finished(chat[:number], prompt=flag) for flag in (False, True))
        start = _shared_length(prompt, text)
        # A prompt may go on beyond the header, to open a block of reasoning.
        if not prompt or not (start == len(prompt) or start > len(before)):
            raise TurnsNotFound
        through = self._finished(chat[: number + 1])
        is_prefix = len(through) > start and text.startswith(through)
        closings = {self._end_token(each) for each in (self._closing, self._last_closing) if each}
        pattern = re.compile("|".join(map(re.escape, closings)) or "(?!)")
        ends = [m.end() for m in pattern.finditer(text, start, len(through if is_prefix else text))]
        quoted = len(pattern.findall(str(chat[number])))
        if len(ends) > quoted and (is_prefix or len(through) > start):
            return start, ends[quoted]
        if not is_prefix:
            raise TurnsNotFound
        return start, len(through.rstrip())

    def _end_token(self, closing: str) -> str:
        token = self._token.search(closing)
        return token[0] if token else closing.strip()


def _shared_length(a: str, b: str) -> int:
    """How many characters two texts begin with alike."""
    return bisect_left(range(1, len(a) + 1), True, key=lambda n: not b.startswith(a[:n]))


def _every_other(parts: list[str]) -> list[Span]:
    """Where the second part, the fourth and so on are, once all are joined."""
    edges = list(accumulate(map(len, parts[:-1])))
    return list(zip(edges[::2], edges[1::2], strict=True))
