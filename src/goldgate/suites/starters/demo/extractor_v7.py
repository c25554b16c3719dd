"""Version 7 of a rule-based contract extractor: the demo's baseline."""

import re
from typing import Any

Terms = dict[str, Any]

WORDS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7, "ten": 10, "twelve": 12}
WORDS |= {"fourteen": 14, "fifteen": 15, "eighteen": 18, "thirty": 30, "sixty": 60, "ninety": 90}
DAYS = {"day": 1, "week": 7, "month": 30, "year": 360}
CURRENCIES = {"$": "USD", "€": "EUR", "£": "GBP", "USD": "USD", "EUR": "EUR", "GBP": "GBP", "CHF": "CHF"}
PERIOD = rf"\b(\d+|{'|'.join(WORDS)})\)?[ -](?:calendar )?(day|week|month|year)"


def days_in(text: str) -> int | None:
    """Return the first period of time in the text, in days."""
    period = re.search(PERIOD, text.lower())
    return (WORDS.get(period[1]) or int(period[1])) * DAYS[period[2]] if period else None


def months_in(text: str) -> int | None:
    days = days_in(text)
    return days and days // 30


def governing_law(clause: str) -> Terms:
    match = re.search(r"laws? of (?:the )?(?:(?:State|Commonwealth|Province) of )?((?:[A-Z]\w+(?: and | )?)+)", clause)
    return {"jurisdiction": match[1].removesuffix(" and ").strip() if match else None}


def termination(clause: str) -> Terms:
    return {"notice_days": days_in(clause)}


def renewal(clause: str) -> Terms:
    after_renewal = re.split(r"renew|extend", clause, maxsplit=1)[-1]
    renews = bool(re.search(r"automatic|unless", clause)) and not re.search(r"\bnot (be )?(renew|automatic)", clause)
    return {"auto_renews": renews, "renewal_months": months_in(after_renewal) if after_renewal != clause else None}


def payment(clause: str) -> Terms:
    net = re.search(r"\bnet (\d+)", clause, re.IGNORECASE)
    rate = re.search(r"(\d+(?:\.\d+)?) ?%", clause)
    return {"due_days": int(net[1]) if net else days_in(clause), "late_percent": float(rate[1]) if rate else None}


def liability(clause: str) -> Terms:
    amount = re.search(r"([$€£]|USD|EUR|GBP|CHF) ?(\d[\d,]*)", clause)
    if amount is None:
        return {"cap": None, "currency": None}
    return {"cap": int(amount[2].replace(",", "")), "currency": CURRENCIES[amount[1]]}


def confidentiality(clause: str) -> Terms:
    return {"secrecy_months": months_in(clause)}


READERS = {
    reader.__name__: reader for reader in (governing_law, termination, renewal, payment, liability, confidentiality)
}


def call_api(prompt: str, options: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    case = context["vars"]
    return {"output": READERS[case["category"]](case["clause"]), "cost": 0}
