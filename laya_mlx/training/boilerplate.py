"""What people put around a message: greetings, signatures and polite letters. None of it changes a label.

These are model-written, for training. `robustness.py` measures with other wording.
"""

from collections.abc import Sequence

import numpy as np


def _each(text: str) -> tuple[str, ...]:
    return tuple(" ".join(part.split()) for part in text.split("|"))


GREETINGS = _each("""
    Hi, | Hello, | Hey | Hi there! | Hello team, | Dear team, | Dear support, | Good morning, | Good
    evening. | Dear Sir or Madam, | Hi all, | Dear customer service, | Greetings, | Hello again, | Morning!
    | Hi {name}, | Dear {name}, | Hello everyone. | Attention: help desk | Hey folks, | Good day to you, |
    Dear Mr {name}, | Dear Ms {name},
""")
OPENINGS = _each("""
    I hope you are well. | I hope this message finds you well. | Hope you had a nice weekend. | I trust that
    all is well with you and your colleagues. | Sorry to bother you. | I hope you're having a great day. | I
    am writing to you today because I need some assistance. | I have a quick question. | My name is {name}.
    | I have been a loyal customer for many years and have always been happy with the service. | First of
    all, thank you for your excellent work. | I know that you must be very busy at the moment. | I was
    wondering if you could help me with something. | Apologies for the long email. | I am getting in touch
    about the following matter. | I'm not sure if this is the right address to write to. | Thank you for
    taking the time to read this. | A friend recommended your company to me some time ago. | I wanted to
    reach out regarding a small thing. | It has been a while since I last wrote. | I hope your week is going
    well so far. | I've been with you since {number} and I really like it. | We have just come back from a
    lovely holiday with the family. | The weather here has been wonderful lately. | Your staff have always
    been kind, friendly and helpful. | I would like to ask you about one thing, if I may. | Please excuse my
    English. | I looked through your website before contacting you. | Here is my situation. | I do hope that
    everyone in the office is keeping safe and healthy. | Happy new year to you all! | Let me start by
    saying how much I enjoy using your products. | This is my first time writing to you. | I'm sorry to
    trouble you so early in the morning. | Just following up on our earlier conversation. | As a long-time
    user, I rarely have a reason to get in contact. | I'll try to keep this short.
""")
CLOSINGS = _each("""
    Thanks in advance. | Thank you very much for your help. | I look forward to hearing from you. | Any help
    would be much appreciated. | Please let me know if you need any more information from me. | I would be
    grateful for a reply at your earliest convenience. | Have a nice day! | Thanks for your time. | I
    appreciate your attention to this matter. | Please get back to me when you can. | Hope to hear back
    soon. | Do not hesitate to contact me should you require further details. | Enjoy the rest of your week.
    | There is no rush, whenever you have a moment is fine. | Thank you again for your patience and
    understanding. | I wish you and your team a pleasant afternoon. | You can reach me at this address at
    any time. | Keep up the good work! | Sorry again for any inconvenience. | I await your response. |
    That's all for now. | It would mean a lot if you could look into this for me. | Many thanks for all that
    you do. | I am usually available on weekdays after {number}. | I hope that makes sense. | Take care and
    stay safe. | Thank you so much for your continued support, I really do appreciate it. | Have a wonderful
    evening. | I'd be glad of any advice that you can give. | Feel free to email me if anything is unclear.
    | Looking forward to your answer. | Wishing you a good weekend ahead. | I'm sure you will know what to
    do.
""")
SIGN_OFFS = _each("""
    Thanks, | Thank you, | Regards, | Kind regards, | Best regards, | Best, | Best wishes, | Cheers, |
    Sincerely, | Yours sincerely, | Many thanks, | Warmly, | Yours truly, | Respectfully, | Thx | Take care,
    | With thanks, | -- | -
""")
FOOTERS = _each("""
    Sent from my phone | Sent from my mobile device | Sent from my {name} tablet | Sent via {name} Mail |
    Sent from my Android | Sent from my {name} | Sent using the {name} app | Sent from Mail for Windows |
    Typed on the go, please excuse any typos | Download {name} for Android | Sent with {name} secure email |
    Tel: {number} {number} | Mobile: +{number} {number} | Phone {number}-{number} | {name}@{name}.com |
    www.{name}.org | Sales Manager, {name} Ltd | Senior Engineer at {name} Inc. | Director of Marketing |
    {name} & {name} LLP | Head of Operations, {name} Group | {number} {name} Street, {name} | {name}
    University, Department of {name} | This email is confidential and intended only for the named recipient.
    | Follow us on {name} | If you have received this message in error, please delete it and notify the
    sender. | (she/her) | Please consider the environment before printing this email. | Scanned for viruses
    by {name} | The views expressed here are my own and not those of my employer. | Office hours: Monday to
    Friday
""")

PHRASES = GREETINGS + OPENINGS + CLOSINGS + SIGN_OFFS + FOOTERS
_SOUNDS = (
    _each("b|br|c|ch|d|f|g|h|j|k|l|m|n|p|ph|r|s|sh|st|t|th|v|w|z|"),
    _each("a|e|i|o|u|y|ar|en|il|on|ia|ck"),
)


def wrapper(rng: np.random.Generator) -> tuple[str, str]:
    """What goes before a message, and what goes after it. Half of these are letters."""

    def some(phrases: Sequence[str], fewest: int, most: int) -> list[str]:
        return [_filled(_pick(phrases, rng), rng) for _ in range(rng.integers(fewest, most + 1))]

    letter, between = int(rng.random() < 0.5), _pick(("\n", "\n\n", " "), rng)
    before = some(GREETINGS, letter, int(letter or rng.random() < 0.5)) + some(OPENINGS, letter, 3 * letter)
    after = some(CLOSINGS, letter, 3 * letter)
    if signed := rng.random() < 0.6:
        after += some(SIGN_OFFS, 1, 1) + some(("{name}", "{name} {name}"), 1, 1)
    after += some(FOOTERS, int(not signed and not letter), 2 - letter)
    return "".join(part + between for part in before), "".join(between + part for part in after)


def _pick(phrases: Sequence[str], rng: np.random.Generator) -> str:
    return phrases[int(rng.integers(len(phrases)))]


def _filled(phrase: str, rng: np.random.Generator) -> str:
    """Names are made up each time, so that a model learns to pass over any word that it does not know."""
    while "{name}" in phrase:
        name = "".join(_pick(sounds, rng) for sounds in _SOUNDS * int(rng.integers(2, 4)))
        phrase = phrase.replace("{name}", name.title(), 1)
    while "{number}" in phrase:
        phrase = phrase.replace("{number}", str(rng.integers(10 ** rng.integers(1, 6))), 1)
    return phrase
