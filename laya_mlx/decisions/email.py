"""Make a state of an email, without the history and boilerplate. What might be a request always stays."""

import re
from typing import Any

from ..errors import InputError
from ..options import check_count

_QUOTED = re.compile(  # "> 500 was taken" is no quotation
    r"^(?:On .{0,200}(?:\n.{0,200})?wrote:\n\s{0,4}|(?!> ?[\d$£€]))(?:>.*(?:\n|\Z))+", re.MULTILINE
)
# A transfer or a journey has a From, a Date and a To as well. A mail has a Subject, and an address or a Sent.
_HISTORY = re.compile(
    r"^(?:-{2,20} ?Original Message ?-{2,20}$|(?:_{8,80}\n)?From: (?:(?=.*@).+\nDate|.+\nSent): .+\n"
    r"(?:(?:To|Cc): .+\n){0,2}Subject:)",
    re.MULTILINE | re.IGNORECASE,
)
_FORWARDED = re.compile(r"forwarded message|^Subject: Fwd?:", re.MULTILINE | re.IGNORECASE)
_POINTS_DOWN = re.compile(r":\s*\Z|\b(?:below|in-?line)\b", re.IGNORECASE)
_DEVICE = re.compile(
    r"^(?:Sent from my|Get Outlook for) (?:iPhone|iPad|iOS|Android|Samsung|Galaxy|Pixel|Huawei|BlackBerry|"
    r"Mac|phone|mobile)(?: (?:Galaxy|device|phone|smartphone)){0,2}\.?$",
    re.MULTILINE | re.IGNORECASE,
)
_SIGN_OFF = re.compile(
    r"--|(?:(?:best|kind|warm|many|yours) )?(?:regards|wishes|thanks|thank you|cheers|sincerely|best)[,.!]?",
    re.IGNORECASE,
)
# A link always stays, since it may be what the email is for. So does a bare number, such as an order's.
_LINK = re.compile(r"://|\bwww\b|\w\.[a-z]{2,24}/", re.IGNORECASE)
_CONTACT = re.compile(
    r"(?:(?:t|tel|phone|m|mob|mobile|cell|f|fax|office)[.:]{1,2} ?[+(\d]|[+(])[\d ().-]{6,20}"
    r"|(?:(?:e|e-?mail): ?)?[\w.+-]+@[\w.-]+",
    re.IGNORECASE,
)
# A sentence may be wrapped, but a line that starts with a capital starts another.
_NOTICE = re.compile(
    r"(?:\b[A-Z]{4,16}(?: NOTICE)?: )?\b(?:This (?:e-?mail|message|communication)|The information|If you)\b"
    r"(?:[^.?!\n]|\n(?=[a-z])){0,500}\.?"
)
_LEGAL = re.compile(
    r"confidential.*(?:recipient|addressee|privileged)|not the intended recipient|in error.*(?:sender|delete)"
)
_NO_NAME = re.compile(
    r"[\d?!:/]|\.$|\.\w\w|\b(?:Please|My|Me|I|Not|Is|Was|Cancel|Refund|Stop|Close|Stolen|Lost|Urgent|Help)\b"
)
_PERSONAL = re.compile(r"\b(?:I|me|my|but|refund)\b|\d", re.IGNORECASE)


def clean_email_body(body: str | None, max_chars: int | None = None) -> str:
    """Drop quoted replies, the signature and legal notices. If nothing else is left, they stay.

    Nothing is cut for length unless `max_chars` is given.
    """
    whole = "\n".join(line.rstrip() for line in _text(body, "body").splitlines())
    text = whole
    if (history := _HISTORY.search(text)) and not (
        _FORWARDED.search(text, 0, history.end() + 400) or _POINTS_DOWN.search(text, 0, history.start())
    ):
        text = text[: history.start()]
    text = _NOTICE.sub(_unless_legal, _DEVICE.sub("", _QUOTED.sub("", text)))
    text = _without_signature([line.rstrip() for line in text.strip().splitlines()])
    return _cut(re.sub(r"\n{3,}", "\n\n", text.strip() or whole.strip()), max_chars)


def email_state(
    subject: str | None,
    body: str | None,
    sender: str | None = None,
    clean: bool = True,
    max_chars: int | None = None,
    **extra: Any,
) -> dict[str, Any]:
    """The state that `email_questions` asks about: `subject`, `body`, `from` and any extra fields."""
    text = clean_email_body(body, max_chars) if clean else _cut(_text(body, "body"), max_chars)
    state = {"subject": _text(subject, "subject").strip(), "body": text}
    return state | ({"from": sender} if sender else {}) | extra


def _unless_legal(sentence: re.Match[str]) -> str:
    words = " ".join(sentence[0].lower().split())
    asks = sentence.string.startswith("?", sentence.end()) or _PERSONAL.search(words)
    linked = _LINK.search(sentence.string, sentence.start(), sentence.end() + 25)  # its dot ends the match
    return "" if _LEGAL.search(words) and not asks and not linked else sentence[0]


def _without_signature(lines: list[str]) -> str:
    """A sign-off starts a signature only if names and contact details are all that follow it."""
    end = len(lines)
    for index in reversed(range(len(lines))[-10:]):
        line = lines[index].strip()
        if _SIGN_OFF.fullmatch(line):
            end = index
        elif line and not (_CONTACT.fullmatch(line) or _is_name(line)):
            break
    return "\n".join(lines[:end])


def _is_name(line: str) -> bool:
    return line.istitle() and len(line) <= 40 and not _NO_NAME.search(line)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str | None):
        raise InputError(f"an email's {name} must be a string, not {type(value).__name__}")
    return value or ""


def _cut(text: str, max_chars: int | None) -> str:
    if max_chars is not None:
        check_count(max_chars, "max_chars")
    return text[:max_chars]
