"""More rows for the starter's nouls, which NLU++ labels on few texts. All of these are model-labelled.

A long text is read sentence by sentence, so a noul must say "no" to hundreds of them without one false alarm.
That takes many noes, and above all those that share words with the yeses.
"""

import random
import re
from typing import Any

Row = dict[str, Any]

# In the first stage, a Banking77 text with none of these, in it or in its intent, may serve as a "no".
_HINTS = {
    "lost_or_stolen": "los[et]|st[eo]a?l|theft|thie|miss|f[io]u?nd|took|taken|rob|mug|gone|left|compromis",
    "wants_human": "talk|speak|human|person|agent|someone|contact|call|support|represent",
    "refund": "refund|back|reimburs|return",
}
# In the second, it is a "yes" if it matches the first pattern, and a "no" if it does not match the second.
# The text is searched with its intent after it.
_PATTERNS = {
    "lost_or_stolen": (
        r"(lost|stol|steal|misplac|missing|mugg|robb|left|find).* lost_or_stolen_",
        r"los[eit]|st[eo]a?l|theft|thie|missing|misplac|found|robb|mugg|gone|disappear|compromis",
    ),
    "wants_human": (
        r"(talk|speak) (to|with) (a person|a human|an agent|someone|somebody)",
        r"talk|speak|human|person\b|agent|contact|call|customer s|represent",
    ),
    "refund": (r"refund.* \S+$", r"refund|back|reimburs|return"),
}

# For each noul: its answer, sentence frames, and what fills them.
_TEMPLATES = [
    (
        "lost_or_stolen",
        True,
        "I can't find {}|I have misplaced {}|{} has gone missing|I think I left {} in the taxi|"
        "I must have dropped {} somewhere|{} was taken from my room|a thief ran off with {}|I lost {}|"
        "has anyone handed in {}|{} is nowhere to be found|I was robbed of {}|someone stole {}|"
        "I left {} behind at the bar|{} got stolen|I don't know where {} is|I forgot {} at the restaurant",
        "my card|my wallet|my phone|my keys|my bag|my passport|my purse|my jacket|my suitcase|my debit card|"
        "my ring|my glasses|my laptop|my credit card",
    ),
    (
        "lost_or_stolen",
        False,
        "I can't find {}|where can I find {}|help me find {}|I could not find {} anywhere|I forgot {}|"
        "I don't know where {} is|I forgot to ask about {}|I can't see {}|I don't remember {}",
        "the settings page|my account number|my balance|the opening hours|the price list|the sort code|"
        "my booking reference|the option to pay|the menu|my statement|the address|the wifi password|"
        "the interest rate|the way to the gym|my login|the limit|the right form|my appointment time",
    ),
    (
        "lost_or_stolen",
        False,
        "I have {} with me|I need to report a change to {}|I left {} at home on purpose|where can I keep {}|"
        "can I bring {}|I think {} is fine|I have taken {} abroad|someone will bring {}|{} is right here|"
        "I want to block {} for a while|I used {} yesterday|I got {} last week|{} is broken|cancel {}",
        "my card|my wallet|my phone|my bag|my passport|my debit card|my laptop|my credit card|my dog|it",
    ),
    (
        "wants_human",
        True,
        "can I speak to {}|I need to talk to {}|get me {}|put me through to {}|connect me with {}|"
        "transfer me to {}|let me speak with {}|I would like a word with {}|pass me to {}|could I reach {}|"
        "is {} available to talk|have {} call me|I'd rather deal with {}|how do I contact {}",
        "the manager|a supervisor|reception|the front desk|a member of staff|an employee|somebody else|"
        "a real human being|customer service|a representative|your colleague|someone in charge|"
        "the kitchen|someone at the branch|a live person|the concierge|anyone who is not a bot",
    ),
    (
        "wants_human",
        False,
        "transfer some money to {}|I want to pay {}|can I book a table for {}|send 50 pounds to {}|"
        "is there a room for {}|I got a payment from {}|can I add {} to my account|it is a gift for {}",
        "someone|another person|one person|somebody else|my manager|a colleague|my estate agent|a friend",
    ),
]


def with_some_noes(rows: list[Row]) -> list[Row]:
    """NLU++'s turns are short and plain, so a tenth of Banking77 shows each noul what else people write."""
    rng = random.Random(0)
    for row in (row for row in rows if "intent" in row):
        for key, hints in _HINTS.items():
            if rng.random() < 0.1 and not re.search(hints, f"{row['text']} {row['intent']}", re.I):
                row[key] = False
    return rows


def with_noul_labels(row: Row) -> Row:
    """A Banking77 row, labelled for each noul that its words settle."""
    labels = {}
    for key, (yes, maybe) in _PATTERNS.items():
        text = f"{row['text']} {row['intent']}"
        if re.search(yes, text, re.I | re.S):
            labels[key] = True
        elif not re.search(maybe, text, re.I):
            labels[key] = False
    return row | labels


def sentences_of_noes(rows: list[Row]) -> list[Row]:
    """Every sentence of a "no" is a "no", and the reader will meet it alone."""
    found = []
    for row in rows:
        noes = {key: False for key in _PATTERNS if row.get(key) is False}
        if noes and len(sentences := re.split(r"(?<=[.?!])\s+(?=\w)", row["text"].strip())) > 1:
            found += [{"text": sentence} | noes for sentence in sentences]
    return found


def template_rows(each: int = 200) -> list[Row]:
    rng, rows = random.Random(0), []
    for key, answer, frames, fillers in _TEMPLATES:
        texts = [frame.format(filler) for frame in frames.split("|") for filler in fillers.split("|")]
        for text in rng.sample(texts, min(each, len(texts))):
            ending = rng.choice(["", "", ".", "!", " please"])
            rows.append({"text": text + ending} | dict.fromkeys(_PATTERNS, False) | {key: answer})
    return rows
