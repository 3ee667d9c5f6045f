"""Model-written, model-labelled negations: templates that the starter trains on, and sentences that test it.

The test sentences were written before any training, apart from the templates, and are not revised.
"""

import random
from typing import Any

from laya_mlx import Agent

# Each is right if the noul says no, or if `intent` gives another label.
TEST_SENTENCES = {
    "refund": [
        "I do not want a refund",
        "A refund isn't what I'm after, just an explanation",
        "Keep the money, no refund is necessary",
        "Please don't go refunding anything yet",
        "I never requested a refund from the shop",
        "We won't be needing the refund after all",
        "Not looking for a refund here",
        "There's no point refunding me, I'm keeping the shoes",
    ],
    "lost_or_stolen": [
        "Nobody stole my card, it was in my coat",
        "Just to be clear, the card has not been stolen",
        "I haven't lost anything",
        "My wallet wasn't lost after all",
        "No, the phone was never stolen",
        "It's not lost, I have it right here in my hand",
        "Luckily none of my cards got stolen",
        "Don't worry, I did not lose the debit card",
    ],
    "wants_human": [
        "I'd rather not speak with an agent",
        "No humans please, the bot is fine",
        "Don't bother putting me through to anybody",
        "Talking to a person won't be necessary",
        "I really do not feel like speaking to a real person today",
        "You needn't get an advisor for this",
    ],
    "problem": [
        "Nothing's the matter with my card",
        "I have had no problems with the app so far",
        "There isn't anything wrong with the statement",
        "The payment did not fail",
        "No errors this time, it all went through",
        "None of my money is missing",
    ],
    "terminate_account": [
        "Do not close my account",
        "Whatever happens, my account must not be deleted",
        "I have no intention of closing the account",
        "I'm not trying to terminate my account",
    ],
    "cancel_transfer": [
        "That transfer shouldn't be cancelled",
        "On second thoughts don't cancel the payment to my landlord",
        "I never told you to cancel my transfer",
    ],
    "change_pin": ["I'm not interested in changing my PIN", "My PIN doesn't need changing"],
    "activate_my_card": ["Hold off, don't activate the card until Monday"],
    "order_physical_card": ["I have no use for a physical card"],
    "request_refund": ["I am definitely not after a refund for this purchase"],
}

# What one can ask for: the intent, the noul, verb phrases and noun phrases.
_REQUESTS = [
    (
        "request_refund",
        "refund",
        "get a refund|refund me|refund the payment|refund my order|issue a refund|have this refunded",
        "a refund|any refund|the refund|my money back|a full refund|refunds|refunding|a refund for it",
    ),
    (
        None,
        "wants_human",
        "talk to a person|speak to someone|chat with a human|talk to an agent|speak with your staff|"
        "connect me to an operator|transfer me to a real person|put me through to an advisor",
        "a human|a real person|an agent|an advisor|a live operator|someone to talk to",
    ),
    (
        "terminate_account",
        None,
        "close the account|delete my account|terminate the account|cancel my account|shut my account down",
        "my account closed|the account deleted|my account terminated|closing my account|an account closure",
    ),
    (
        "cancel_transfer",
        None,
        "cancel the transfer|cancel my transaction|stop the transfer|reverse my transfer|cancel that payment",
        "the transfer cancelled|my transaction cancelled|cancelling the transfer",
    ),
    (
        "change_pin",
        None,
        "change my PIN|set a new PIN|change the PIN",
        "a new PIN|my PIN changed|a PIN change",
    ),
    ("activate_my_card", None, "activate my card|activate the new card", "my card activated|card activation"),
    ("order_physical_card", None, "order a physical card|get a real card", "a physical card|a plastic card"),
    ("getting_spare_card", None, "order an extra card|get a second card", "a spare card|another card"),
    ("getting_virtual_card", None, "get a virtual card|order a virtual card", "a virtual card"),
    (
        "edit_personal_details",
        None,
        "change my address|edit my details",
        "my details changed|my name updated",
    ),
    ("exchange_via_app", None, "exchange my money|convert my currency", "my money exchanged"),
]
_VERB_FRAMES = (  # against, and for
    "don't {}|do not {}|please do not {}|never {}|I don't want to {}|I do not wish to {}|I don't need to {}|"
    "no need to {}|I am not asking to {}|I didn't ask you to {}|you must not {}|I would prefer not to {}|"
    "I no longer want to {}|I never wanted to {}|there is no reason to {}|you shouldn't {}|dont {}|"
    "I won't {}|I'm not going to {}|I have no wish to {}|it is not necessary to {}|I decided not to {}|"
    "you don't have to {}|we do not plan to {}|I would rather you didn't {}|I never said to {}|"
    "I am not ready to {}|I don't intend to {}|I do not mean to {}|you are not to {}|better not {}|"
    "I really don't care to {}|I haven't asked to {}|let's not {}|nobody asked you to {}|I refuse to {}|"
    "there is no call to {}|I wasn't planning to {}|I am not here to {}|I'd like you not to {}",
    "{}|please {}|I want to {}|I wish to {}|I need to {}|I am asking to {}|I asked you to {}|you must {}|"
    "I would prefer to {}|I'm going to {}|I decided to {}|you have to {}|we plan to {}|do {}|"
    "I don't know how to {}|I don't like this, {}|I'm not happy, I want to {}|why can't I {}|"
    "I am ready to {}|I'd like you to {}|I am here to {}|let's {}|can you {}|why won't you {}|"
    "I can't work out how to {}|this is not helping, {}|I was planning to {}",
)
_NOUN_FRAMES = (
    "I don't want {}|I do not need {}|I am not asking for {}|no need for {}|I didn't ask for {}|"
    "{} is not needed|{} is not what I want|I never wanted {}|I no longer need {}|we don't require {}|"
    "this is not about {}|I have no interest in {}|I wouldn't like {}|{} isn't required|not {}, thanks|"
    "I can do without {}|I'm not expecting {}|I won't need {}|{} is unnecessary|no, I am not seeking {}|"
    "{}? No.|{} - no thank you|I don't wish for {}|do not give me {}|don't arrange {}|I'm not keen on {}|"
    "{} is no longer required|{} would not help|I haven't requested {}|it isn't {} that I need|"
    "nobody wants {}|I have no desire for {}|I didn't come for {}|{} should not happen|never mind {}",
    "I want {}|I need {}|I am asking for {}|I asked for {}|{} is needed|{} is what I want|we require {}|"
    "this is about {}|I would like {}|I'm expecting {}|{} please|it's not right, I want {}|no, I need {}|"
    "{}? Yes.|give me {}|arrange {}|{} would help|I have requested {}|it is {} that I need|I came for {}|"
    "I don't want excuses, I want {}|why have I not had {}|I still haven't got {}|no more delays, I need {}",
)
# What can have happened: the noul, its subjects, its states, and whole sentences against and for.
_EVENTS = [
    (
        "lost_or_stolen",
        "my card|the card|my phone|my credit card|my purse|it|my bank card|my wallet",
        "lost|stolen|lost or stolen|taken|nicked",
        "I didn't lose {}|I have not lost {}|no one stole {}|I never lost {}|they did not steal {}|"
        "nobody has taken {}|nothing was stolen|nothing is lost|I found {}, it was not lost|"
        "I did not get {} stolen|nothing has gone or been stolen|no thief took {}|I have never had {} stolen",
        "I did lose {}|I have lost {}|someone stole {}|somebody has taken {}|I can't find {}, it is lost|"
        "I don't have {}, it was stolen",
    ),
    (
        "problem",
        "my card|the app|my balance|the transfer|my account|it|the amount|the booking",
        "wrong|broken|missing|faulty|incorrect|failing",
        "nothing is wrong with {}|there is no problem with {}|no issues with {}|{} works fine|"
        "I don't have a problem with {}|{} shows no error|{} hasn't failed|I see nothing wrong with {}|"
        "{} is fine, not a problem|no trouble at all with {}|{} has no errors|{} didn't go wrong|"
        "I haven't had any issue with {}|{} is working well, nothing to fix",
        "something is wrong with {}|there is a problem with {}|{} is not working|{} doesn't work|"
        "{} shows an error|{} has failed|{} is not right|{} isn't showing",
    ),
]
_STATE_FRAMES = (
    "{} is not {}|{} isn't {}|{} was not {}|{} wasn't {}|{} hasn't been {}|{} has never been {}|"
    "I don't think {} is {}|I am not saying {} is {}",
    "{} is {}|{} was {}|{} has been {}|I think {} is {}|I am saying {} is {}",
)
_UNRELATED = ("refund", "wants_human", "lost_or_stolen")
_BEFORE = "||||||actually, |hi, |to be honest |sorry, |just so you know, |ok but |well, |look, |for now "
_AFTER = (
    "||||.|.|!| please| now| today| at the moment| for this one|, thank you|, is that clear?| at this point"
)


def training_rows(intents: list[str], count: int = 3000) -> list[dict[str, Any]]:
    """A third are the same sentences without the negation, so that only the negation tells them apart."""
    rng = random.Random(0)

    def pick(choices: str) -> str:
        return rng.choice(choices.split("|"))

    # No label fits a negation, so all are equally likely but those that ask for something.
    asking = {request[0] for request in _REQUESTS} | {"lost_or_stolen_card"}
    others = {label: (label not in asking) / len(set(intents) - asking) for label in intents}
    rows = []
    for number in range(count):
        true = number % 3 == 0
        intent: str | None
        noul: str | None
        if rng.random() < 0.3:
            noul, subjects, states, *sentences = rng.choice(_EVENTS)
            frame = pick(rng.choice([_STATE_FRAMES[true], sentences[true]]))
            text, intent = frame.format(pick(subjects), pick(states)), None
            if noul == "lost_or_stolen" and "card" in text:
                intent = "lost_or_stolen_card"
        else:
            intent, noul, verbs, nouns = rng.choices(_REQUESTS, [5, 5, 4, 2] + [1] * 7)[0]
            frames, phrases = rng.choice([(_VERB_FRAMES, verbs), (_NOUN_FRAMES, nouns)])
            text = pick(frames[true]).format(pick(phrases))
        row: dict[str, Any] = {"text": pick(_BEFORE) + text + pick(_AFTER)}
        # The same frames are a "no" for the nouls of other subjects, or a frame alone would mean "yes".
        row |= dict.fromkeys(rng.sample([one for one in _UNRELATED if one != noul], 2), False)
        if noul:
            row[noul] = true
        if intent:
            row["intent"] = intent if true else others
        rows.append(row)
    return rows


def answered_right(starter: Agent) -> dict[str, bool]:
    """For each test sentence, whether the starter saw the negation. The out-of-scope mark earns nothing."""
    right = {}
    for key, texts in TEST_SENTENCES.items():
        for text, result in zip(texts, starter.predict_batch(texts, starter.questions or {}), strict=True):
            answers = result["answers"]
            right[text] = answers[key]["noul"] < 0.5 if key in answers else answers["intent"]["choice"] != key
    return right
