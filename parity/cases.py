"""The inputs that parity is checked on. Most are short, so that a CPU gets through them in minutes."""

from typing import Any, NamedTuple


class Case(NamedTuple):
    name: str
    state: Any
    questions: dict[str, Any]
    limits: dict[str, int] = {}  # max_len and head_max_len, where not the checkpoint's own


def choice(instructions: Any, criteria: Any, **more: Any) -> dict[str, Any]:
    return {"type": "choice", "instructions": instructions, "criteria": criteria, **more}


def score(instructions: Any, criteria: list, **more: Any) -> dict[str, Any]:
    return {"type": "score", "instructions": instructions, "criteria": criteria, **more}


def noul(instructions: Any, **more: Any) -> dict[str, Any]:
    return {"type": "noul", "instructions": instructions, **more}


def diary(days: int) -> str:
    """Some fifteen tokens a day, no two days alike."""
    events = [
        "the boiler cut out",
        "an engineer rang",
        "the pressure fell",
        "nobody came",
        "the valve leaked",
    ]
    return " ".join(f"On day {day} {events[day * 3 % 5]} at {day * 7 % 24} o'clock." for day in range(days))


_MOOD = choice("Mood?", ["glad", "cross", "flat"])
_HASTE = score("How soon?", ["whenever", "this week", "at once"])
_FAULT = noul("Is something broken?")
_LAMP = "The lamp came with a cracked shade."

_TEXTS: dict[str, Any] = {
    "one word": "ok",
    "empty": "",
    "only spaces": "   ",
    "tabs and newlines": "Hi,\r\n\r\n\tthe  tap   drips.\n",
    "leading space": " still waiting ",
    "capitals": "WHERE IS MY BICYCLE?!?!",
    "digits": "Paid 1,204.50 on 2024-02-29, ref 000731",
    "address": "See https://shop.example/a?b=1&c=%20 or jo@shop.example",
    "code": "def f(x):\n        return x[0] ** -1",
    "markup": '<p class="a">Fish &amp; chips</p>',
    "mask strings": "a [MASK] b <mask> c[MASK]<mask>",
    "added tokens": "|||EMAIL_ADDRESS||| wrote [unused3]",
    "control characters": "bell\x07 nul\x00 esc\x1b[0m",
    "emoji": "Love it 👍🏽 👩‍🔧",
    "decomposed accents": "cafe\u0301 cre\u0300me, café crème",
    "invisible marks": "re\u200bfund\u00a0now\ufeff \u202eplease",
    "word marker": "snake▁case ▁ Ġspace",
    "french": "Le four ne chauffe plus depuis hier.",
    "german": "Die Tür schließt überhaupt nicht.",
    "turkish": "İade işlemi hâlâ yapılmadı.",
    "vietnamese": "Tôi chưa nhận được hàng.",
    "greek": "Η οθόνη έσπασε.",
    "ukrainian": "Посилка не прийшла.",
    "arabic": "لم يصل الطلب بعد",
    "hindi": "पंखा बंद है",
    "thai": "ของยังไม่มา",
    "chinese": "冰箱一直在响，请派人来。",
    "japanese": "ﾄﾞｱが開きません。",
    "korean": "환불해 주세요",
    "dict": {"from": "Ana", "text": "No hot water"},
    "nested dict": {"order": {"id": 7, "items": ["pan", {"lid": None}]}},
    "dict of scalars": {"paid": True, "sum": 1e-07, "due": -0.0, 3: "x"},
    "dict with escapes": {"note": 'say "hé"\n\\ok'},
    "empty dict": {},
    "conversation": [{"role": "user", "content": "It hums."}, {"role": "agent", "content": "Unplug it."}],
    "list of strings": ["late", "später"],
    "empty list": [],
}
_QUESTIONS = {
    "one option": choice("Next step?", ["replace"]),
    "two options": choice("Next step?", ["replace", "repair"]),
    "two options reversed": choice("Next step?", ["repair", "replace"]),
    "described options": choice("Cause?", {"transit": "hit on the way", "factory": "made badly"}),
    "blank and falsy descriptions": choice("Cause?", {"a": None, "b": "", "c": 0, "d": False}),
    "structured descriptions": choice("Cause?", {"post": {"days": [1, 2]}, "shop": ["till", "é"]}),
    "labels that are not strings": choice("Stars?", [2, 3.5, True]),
    "labels in other scripts": choice("Réponse ?", ["oui", "нет", "也许"]),
    "seven options": choice("Room?", ["hall", "loft", "den", "shed", "porch", "attic", "study"]),
    "twelve options": choice("Month?", [f"m{month}" for month in range(1, 13)]),
    "shuffled options": choice("Cause?", ["post", "shop", "buyer"], option_order=[2, 0, 1]),
    "mask in a question": choice("Fill [MASK] <mask>", {"x[MASK]": "<mask>y", "z": None}),
    "structured instructions": noul({"check": "damage", "où": ["shade"]}),
    "two levels": score("How bad?", ["mild", "dire"]),
    "six levels": score("How bad?", list("ABCDEF")),
    "structured levels": score("How bad?", [0, {"cost": 5}, ["bin"]]),
    "shuffled levels": score("How bad?", ["nil", "some", "all"], option_order=[1, 2, 0]),
    "noul criteria": noul("Damaged?", criteria={"true": "it is broken", "false": "it is whole"}),
    "half a noul's criteria": noul("Damaged?", criteria={True: "broken"}),
    "noul labels": noul("Damaged?", labels={"false": " N ", "true": "Y"}),
    "shuffled noul": noul("Damaged?", option_order=[1, 0]),
}
_NARROW = {"max_len": 48, "head_max_len": 32}
_DESKS = [f"returns desk north {number}" for number in range(9)]

CASES = [
    *(
        Case(name, state, {"q": (_MOOD, _HASTE, _MOOD, _FAULT)[index % 4]})
        for index, (name, state) in enumerate(_TEXTS.items())
    ),
    *(Case(name, _LAMP, {"q": question}) for name, question in _QUESTIONS.items()),
    Case("three types together", _LAMP, {"mood": _MOOD, "haste": _HASTE, "fault": _FAULT}),
    Case("one question twice", "Thanks!", {"a": _MOOD, "b": _MOOD}),
    Case("text cut at its end", diary(6), {"mood": _MOOD, "haste": _HASTE}, _NARROW),
    Case("dict cut at its end", {"log": diary(6), "action": "close"}, {"q": _MOOD}, _NARROW),
    Case("list cut at its start", [diary(3), diary(2), "Fixed now."], {"q": _MOOD}, _NARROW),
    Case("instructions cut", "Cold.", {"q": choice(diary(5), ["yes", "no"])}, _NARROW),
    Case("option cut", "Cold.", {"q": choice("Which?", {"long": diary(6), "short": None})}),
    Case("options collide", "Cold.", {"q": choice("Which?", _DESKS)}, {"head_max_len": 32}),
    Case(
        "no room for the state", [_LAMP], {"q": choice("Which?", _DESKS)}, {"max_len": 43, "head_max_len": 32}
    ),
    # A local layer sees 64 tokens each way, so its window only shows on rows of 66 and more.
    *(Case(f"row of {size}", diary(20), {"q": _MOOD}, {"max_len": size}) for size in (65, 66, 129, 200)),
    Case("full row", diary(120), {"q": _HASTE}),
]
