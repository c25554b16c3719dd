"""A correct output for each case of examples/documents, by case id, to prove that the suites can pass."""

import yaml


def make_form(name, fields, **properties):
    """Return a form card. `fields` lists names, with `!` after a sensitive one."""
    field_specs = [
        {"name": field.rstrip("!"), "kind": "text", "label": "Label", "sensitive": "!" in field}
        for field in fields.split()
    ]
    return {"id": name, "type": "form", "fields": field_specs, **properties}


def make_button(name="go", **properties):
    return {"id": name, "type": "button", "label": "Go", **properties}


def make_approval(name="check", about="", approver="finance"):
    return {"id": name, "type": "approval", "approver": approver, "title": " ".join(_make_binding(about)) or "Check"}


def make_hook(after, sends="", name="send", url="https://hooks.example/in"):
    return {"id": name, "type": "webhook", "after": after, "url": url, "body": {"values": _make_binding(sends)}}


def make_table(shows="", name="overview"):
    return {"id": name, "type": "table", "columns": ["A", "B"], "rows": [_make_binding(shows) or ["a", "b"]]}


def make_tasks(name="to-do", about=""):
    return {"id": name, "type": "tasks", "items": _make_binding(about) or ["Start"]}


def _make_binding(references):
    return [f"{{{{{reference}}}}}" for reference in references.split()]


def make_document(cards):
    return "\n".join(f"```yaml\n{yaml.safe_dump(card, sort_keys=False)}```\n" for card in cards)


def make_system_prompt(cards):
    rules = "Mark sensitive fields, ask for approval, keep runbooks and audits short, use https, be kind to parents."
    return f"## Role\nYou write Cardmark.\n## Cards\nAs below.\n## Rules\n{rules}\n## Example\n{make_document(cards)}"


PROMPTS = {
    "clinic": [make_form("f", "diagnosis!")],
    "finance": [make_approval()],
    "operations": [make_tasks()],
    "integrations": [make_form("f", "item"), make_hook("f", "f.item")],
    "school": [make_table()],
    "auditors": [make_tasks(), make_approval()],
}

CARDS = {
    "contact": [make_form("f", "full-name! email! message")],
    "newsletter": [make_form("f", "email! frequency"), make_button()],
    "bug-report": [make_form("f", "summary steps severity")],
    "job-application": [make_form("f", "full-name! email! phone! role start-date")],
    "expense-claim": [make_form("f", "purpose amount iban!"), make_approval()],
    "leave-request": [make_form("f", "first-day last-day reason"), make_approval()],
    "patient-intake": [make_form("f", "full-name! birth-date! phone! diagnosis! consent")],
    "event-registration": [make_form("f", "full-name! email! guests"), make_button()],
    "satisfaction-survey": [make_form("f", "rating comments")],
    "purchase-order": [make_form("f", "supplier item quantity price"), make_approval(), make_hook("check", "f.item")],
    "price-list": [make_table()],
    "release-checklist": [make_tasks()],
    "incident-report": [make_form("f", "service started impact"), make_tasks()],
    "travel-booking": [make_form("f", "full-name! passport-number! destination departure"), make_approval()],
    "address-change": [make_form("f", "old-address! new-address! moving-day"), make_button()],
    "staff-onboarding": [make_form("f", "full-name! salary! team"), make_tasks()],
    "access-request": [make_form("f", "system level"), make_approval(), make_hook("check", "f.system")],
    "product-return": [make_form("f", "order-number reason pickup-address!"), make_button()],
    "meeting-agenda": [make_table(), make_tasks()],
    "room-booking": [make_table(), make_form("f", "room day attendees")],
    "donation": [make_form("f", "amount email! gift-aid"), make_button()],
    "policy-sign-off": [make_tasks(), make_approval()],
    "support-callback": [make_form("f", "phone! topic"), make_hook("f", "f.topic", url="https://desk.example/calls")],
    "stock-count": [make_form("f", "shelf item quantity"), make_table("f.item f.quantity")],
    "deployment": [make_button(), make_approval(), make_hook("check")],
    "forms-and-buttons": [make_form("f", "full-name! host"), make_button()],
    "id-prefix": [make_form("hr-training", "course cost"), make_approval("hr-check")],
    "labelled-fields": [make_form("f", "full-name! home-address! branch")],
    "fixed-approver": [make_form("f", "order-number amount"), make_approval()],
    "short-forms": [make_form("who", "full-name! delivery-address!"), make_form("when", "day notes")],
    "own-gateway": [make_form("f", "page comment"), make_hook("f", "f.comment")],
    "titled-cards": [make_form("f", "boat class skipper-email!", title="Ahoy"), make_button(title="Enter")],
    "closing-tasks": [make_form("f", "device fault"), make_tasks()],
    "refund/1": [
        make_form("refund", "order-number amount"),
        make_approval("refund-check"),
        make_hook("refund-check", "refund.order-number refund.amount", "pay-back"),
    ],
    "order-summary/1": [
        make_form("basket", "item quantity"),
        make_table("basket.item basket.quantity", "summary"),
        make_button("place-order"),
    ],
    "two-forms/1": [
        make_form("sender", "full-name!"),
        make_form("parcel", "weight"),
        make_hook("parcel", "sender.full-name parcel.weight", "ship"),
    ],
    "two-approvals/1": [
        make_form("contract", "supplier total"),
        make_approval("legal-check", "contract.supplier"),
        make_approval("budget-check", "contract.total"),
    ],
    "outage/1": [make_form("outage", "service impact")],
    "outage/2": [make_tasks("respond", "outage.service"), make_hook("respond", "outage.impact", "page-team")],
    "publishing/1": [make_form("article", "slug"), make_button("submit-article")],
    "publishing/2": [make_hook("submit-article", "article.slug", "publish")],
}

_CARDS_BY_CONVERSATION = {
    "gym-membership": [make_form("join", "full-name! email! plan"), make_button()],
    "laptop-order": [make_form("laptop", "model budget"), make_approval(), make_hook("check", "laptop.model")],
    "vet-visit": [make_form("owner", "full-name! phone!"), make_form("pet", "species weight")],
    "office-move": [make_tasks(), make_approval()],
    "course-choice": [make_table(), make_form("enrol", "course email!"), make_button()],
    "insurance-claim": [
        make_form("claim", "policy-number damage"),
        make_form("payout", "iban!"),
        make_table("claim.policy-number claim.damage"),
    ],
    "table-booking": [make_form("booking", "day guests phone!"), make_hook("booking", "booking.guests")],
    "blog-review": [make_form("draft", "headline text"), make_approval(about="draft.headline")],
    "volunteer-shift": [make_form("volunteer", "full-name! birth-date! shift"), make_tasks()],
    "parking-permit": [make_form("permit", "zone home-address!"), make_button(), make_approval()],
    "server-restart": [make_button(), make_form("why", "reason"), make_hook("why", "why.reason")],
    "hiring": [
        make_form("candidate", "full-name! role"),
        make_approval("offer-check", "candidate.role"),
        make_hook("offer-check", "candidate.full-name", "send-offer"),
    ],
    "loan": [
        make_form("borrower", "email! salary!"),
        make_form("terms", "amount months"),
        make_hook("terms", "borrower.salary terms.amount", "score-loan"),
    ],
}
CARDS |= {
    f"{name}/{turn}": [card] for name, cards in _CARDS_BY_CONVERSATION.items() for turn, card in enumerate(cards, 1)
}


def build_correct_output(case):
    if "original" in case.vars:
        return case.vars["original"]
    if case.id in PROMPTS:
        return make_system_prompt(PROMPTS[case.id])
    return case.expected or make_document(CARDS[case.id])
