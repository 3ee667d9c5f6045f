"""PolyAI's Banking77 and NLU++ (CC BY 4.0) as labelled files, with the NLU++ intents worded as questions."""

import csv
import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

WORDING = {
    "affirm": "Do they say yes or agree?",
    "deny": "Do they say no or disagree?",
    "dont_know": "Are they unsure?",
    "acknowledge": "Do they just say okay?",
    "greet": "Do they say hello?",
    "end_call": "Do they say goodbye?",
    "handoff": "Do they want a human agent?",
    "thank": "Do they say thanks?",
    "repeat": "Do they want it said again?",
    "cancel_close_leave_freeze": "Cancel, close or freeze?",
    "change": "Change or modify?",
    "make_open_apply_setup_get_activate": "Make, open, get or set up?",
    "request_info": "Asking for information?",
    "how": "Asking how to?",
    "why": "Asking why?",
    "when": "Asking when?",
    "how_much": "Asking how much or many?",
    "how_long": "Asking how long?",
    "wrong_notworking_notshowing": "Wrong, missing or not working?",
    "lost_stolen": "Lost or stolen?",
    "more_higher_after": "More, higher or later?",
    "less_lower_before": "Less, lower or earlier?",
    "new": "Something new?",
    "existing": "Something existing?",
    "limits": "About a limit?",
    "savings": "About savings?",
    "current": "About a current account?",
    "business": "About a business?",
    "credit": "About credit?",
    "debit": "About a debit card?",
    "contactless": "About contactless?",
    "international": "International or abroad?",
    "account": "About an account?",
    "transfer_payment_deposit": "A transfer, payment or deposit?",
    "appointment": "About an appointment?",
    "arrival": "About something arriving?",
    "balance": "About a balance?",
    "card": "About a card?",
    "cheque": "About a cheque?",
    "direct_debit": "About a direct debit?",
    "standing_order": "About a standing order?",
    "fees_interests": "About fees or interest?",
    "loan": "About a loan?",
    "mortgage": "About a mortgage?",
    "overdraft": "About an overdraft?",
    "withdrawal": "About a withdrawal?",
    "pin": "About a PIN?",
    "refund": "About a refund?",
    "check_in": "About check in?",
    "check_out": "About check out?",
    "restaurant": "About a restaurant?",
    "swimming_pool": "About the pool?",
    "parking": "About parking?",
    "pets": "About pets?",
    "accesibility": "About disabled access?",
    "booking": "About a booking?",
    "wifi": "About wifi?",
    "gym": "About the gym?",
    "spa": "About the spa?",
    "room_ammenities": "About room amenities?",
    "housekeeping": "About housekeeping?",
    "room_service": "About room service?",
}


def nouls(intents: Iterable[str]) -> dict[str, Any]:
    """Short options make a row a fifth shorter than the default ones do."""
    criteria = {"false": "no", "true": "yes"}
    return {name: {"type": "noul", "instructions": WORDING[name], "criteria": criteria} for name in intents}


def nlupp(data: Path, part: str) -> list[dict[str, Any]]:
    """Each message with a yes or a no for every intent of its domain. Other intents are not labelled."""
    intents = json.loads((data / "nlupp/intents.json").read_text(encoding="utf-8"))
    messages = map(json.loads, (data / f"nlupp/{part}.jsonl").read_text(encoding="utf-8").splitlines())
    return [
        {"text": message["text"]}
        | {
            name: name in message["intents"]
            for name, intent in intents.items()
            if {"general", message["domain"]} & set(intent["domain"])
        }
        for message in messages
    ]


def banking77(data: Path, part: str) -> list[dict[str, Any]]:
    with (data / f"banking77/{part}.csv").open(encoding="utf-8", newline="") as file:
        return [{"text": row["text"], "intent": row["category"]} for row in csv.DictReader(file)]


def write(path: Path, content: dict[str, Any] | list[dict[str, Any]]) -> Path:
    """Questions as JSON, or rows as JSON Lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = content if isinstance(content, list) else [content]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
    return path


def laya_mlx(*arguments: object) -> None:
    words = list(map(str, arguments))
    print("$ laya-mlx", *words, flush=True)
    subprocess.run([sys.executable, "-m", "laya_mlx", *words], check=True)
