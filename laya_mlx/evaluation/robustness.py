"""Signatures and letters to measure with. They are model-written, and no training may use their wording."""

SIGNATURES = (
    "\n\nSent from my iPhone",
    " Sent from my Samsung Galaxy smartphone.",
    "\n\nGet Outlook for iOS",
    "\n\nAll the best,\nPriya",
    "\nTa, Gareth",
    "\n\nMarta Kowalczyk | Procurement Lead | Northfield Logistics | 020 7946 0958",
    "\n\nCordially,\nDr. Tomas Lindqvist\nRiverside Veterinary Clinic",
    "\n\n~ Wei\nDictated while walking, so forgive the spelling",
)
LETTERS = (  # each of about fifty words
    "To whom it may concern,\n\nI realise your inbox is probably overflowing, so I am thankful for a "
    "minute of your day.\n\n{}\n\nWhatever guidance you can offer will be warmly received, and I am happy"
    " to wait until somebody is free.\n\nYours faithfully,\nMargaret Okafor",
    "Good afternoon! Hopefully things are calm over there and spring has reached you too. Something came "
    "up that I thought best to put in writing. {} Thanks a million for bearing with me, and do pass my "
    "compliments on to the others. All the best, Daniel",
    "Dear friends,\n\nMy sister speaks highly of you, and so far my own experience has been a pleasure as"
    " well. Forgive me for adding to your workload.\n\n{}\n\nA short note in return would be lovely. May "
    "the coming days treat you kindly.\n\nWith gratitude,\nAnneke de Vries",
    "Hiya,\n\n{}\n\nI'd have written sooner, but life has been hectic with the kids back at school. You "
    "lot have been brilliant in the past, so I'm confident I am in good hands. Much obliged, and enjoy "
    "your lunch break.\n\nBye for now,\nCallum",
    "Dear Support Team,\n\nI hope this note reaches you in good spirits. Having relied on your "
    "organisation for nearly a decade, I value the courtesy shown on every occasion. Allow me to explain "
    "why I am writing this time.\n\n{}\n\nGratefully yours,\nHiroshi Tanaka",
)


def signed(text: str, number: int) -> str:
    return text + SIGNATURES[number % len(SIGNATURES)]


def in_letter(text: str, number: int) -> str:
    return LETTERS[number % len(LETTERS)].replace("{}", text)
