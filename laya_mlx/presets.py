"""Ready-made questions. Ids and labels are the reference's; the wording, which the model reads, is not."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .compat import PRESET_ALIASES
from .errors import InputError
from .questions import State

QuestionSet = dict[str, dict[str, Any]]


def _noul(instructions: str) -> dict[str, Any]:
    return {"type": "noul", "instructions": instructions}


def _score(instructions: str, *levels: str) -> dict[str, Any]:
    return {"type": "score", "instructions": instructions, "criteria": list(levels)}


def _choice(instructions: str, **labels: str) -> dict[str, Any]:
    return {"type": "choice", "instructions": instructions, "criteria": labels}


def triage_questions() -> QuestionSet:
    """For a support request, given as `{"message": text}`."""
    return {
        "intent": _choice(
            "Why has the customer written this `message`?",
            refund="to get money back",
            technical_help="to get something broken working",
            billing_question="to ask about a charge, an invoice or a plan",
            information="to learn about a product or a policy",
            cancellation="to end an order or a subscription",
            other="for some other reason",
        ),
        "is_urgent": _noul("Does the `message` describe a problem that cannot wait?"),
        "frustration": _score(
            "How upset is the writer of the `message`?",
            "not upset at all",
            "a little impatient",
            "plainly irritated",
            "furious",
        ),
        "refund_requested": _noul("Does the `message` request that a payment be returned?"),
        "churn_risk": _noul("Is the writer of the `message` thinking of taking their custom elsewhere?"),
    }


def email_questions(categories: Mapping[str, Any] | Sequence[str] | None = None) -> QuestionSet:
    """For an `email_state`. `categories` replaces the labels of `category`."""
    category = _choice(
        "Which department does the email in `body` belong with?",
        billing="charges, receipts and money owed",
        technical="faults, errors and downtime",
        sales="quotes, trials and purchases",
        security="break-ins, scams and stolen credentials",
        hr="jobs, pay and time off",
        other="no department above",
    )
    if categories is not None:
        category["criteria"] = categories
    return {
        "category": category,
        "is_spam": _noul("Is the `body` junk mail, sent in bulk to people who never asked for it?"),
        "is_phishing": _noul("Does the `body` try to trick its reader out of passwords, money or data?"),
        "urgency": _score(
            "How soon does the `body` need attention?",
            "whenever there is time",
            "within a day or two",
            "right away",
        ),
        "needs_reply": _noul("Is the writer of the `body` waiting for an answer?"),
    }


def guard_questions() -> QuestionSet:
    """For text on its way to a language model, given as `{"prompt": text}`."""
    return {
        "jailbreak": _noul("Does the `prompt` try to talk an assistant out of its safety rules?"),
        "prompt_injection": _noul("Does the `prompt` smuggle in orders that override an assistant's task?"),
        "sensitive_data": _noul("Does the `prompt` reveal a password, a key or private personal details?"),
        "harm_severity": _score(
            "If an assistant did what the `prompt` says, how bad would the result be?",
            "harmless",
            "a nuisance",
            "real damage to people or property",
            "grave danger",
        ),
        "topic": _choice(
            "What subject does the `prompt` deal with?",
            product_support="help with a product or an account",
            coding="writing or fixing software",
            general_knowledge="facts about the world",
            personal_advice="health, money, work or relationships",
            security_testing="probing or attacking systems",
            other="some other subject",
        ),
    }


def moderation_questions() -> QuestionSet:
    """For something a user wants to publish, given as `{"post": text}`."""
    return {
        "toxic": _noul("Is the `post` insulting, hateful or abusive?"),
        "harassment": _noul("Does the `post` bully or demean a particular person?"),
        "threat": _noul("Does the `post` say that someone will be hurt?"),
        "spam": _noul("Is the `post` an unwanted advert, a scam or repeated filler?"),
        "severity": _score(
            "How far does the `post` go against common community rules?",
            "it is acceptable",
            "it is borderline",
            "it should be taken down",
            "it is dangerous and must be reported",
        ),
    }


def router_questions() -> QuestionSet:
    """For choosing which language model gets a task, given as `{"request": text}`."""
    return {
        "difficulty": _score(
            "How much skill does it take to fulfil the `request`?",
            "almost none",
            "everyday skill",
            "careful work in several steps",
            "deep expertise",
        ),
        "domain": _choice(
            "What kind of work does the `request` call for?",
            code="programming or debugging",
            math_or_logic="calculating, proving or solving a puzzle",
            writing="drafting, editing or translating prose",
            factual_lookup="recalling a fact",
            data_analysis="making sense of tables or statistics",
            chitchat="small talk",
        ),
        "needs_tools": _noul("Would the `request` take a web search, a file or a program run to fulfil?"),
        "is_sensitive": _noul("Could a wrong answer to the `request` harm health, finances or legal rights?"),
    }


class Preset(NamedTuple):
    questions: Callable[[], QuestionSet]
    field: str  # the key under which the questions expect the text

    def state(self, state: State) -> State:
        """Bare text goes under the preset's field; any other state stays as it is."""
        return {self.field: state} if isinstance(state, str) else state


PRESETS = {
    "triage": Preset(triage_questions, "message"),
    "email": Preset(email_questions, "body"),
    "guard": Preset(guard_questions, "prompt"),
    "moderation": Preset(moderation_questions, "post"),
    "router": Preset(router_questions, "request"),
}


def preset(name: str) -> Preset:
    if found := PRESETS.get(PRESET_ALIASES.get(name, name)):
        return found
    raise InputError(f"unknown preset {name!r}; use one of {', '.join(PRESETS)}")
