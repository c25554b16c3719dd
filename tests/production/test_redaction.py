"""What redaction removes before a trace is stored, and what it keeps."""

import pytest

from goldgate.core.records import ToolCall
from goldgate.production.capture.recorder import Recorder
from goldgate.production.capture.redaction import Redactor
from goldgate.production.ingestion import ingest
from goldgate.production.settings import ProductionSettings
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Step, Trace
from tests.support.synthetic_traffic import START

FILLER = "a1B2" * 9
SENSITIVE_TEXTS = {
    "[email]": ["ann@example.com", "o'brien+x@mail.example.co.uk", "josé@correo.example", "ann%40example.com"],
    "[card]": ["4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005"],
    "[phone]": [
        *("+1 (415) 555-0132", "(415) 555-0132", "415-555-0132", "123.456.7890", "+14155550132", "4155550132"),
        *("1-800-555-0199", "+44 20 7946 0958", "020 7946 0958", "07700 900123", "06 12 34 56 78", "+91 98765 43210"),
    ],
    "[key]": [
        *(prefix + FILLER for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "AIza", "xoxb-", "sk_live_")),
        "AKIA" + "A1" * 8,
        f"eyJ{FILLER}.{FILLER}.{FILLER}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{FILLER}\n-----END RSA PRIVATE KEY-----",
    ],
}


@pytest.mark.parametrize("template", ["{}", "Use {}.", '{{"a": "{}"}}', "这是{}。", "2026, ({})"])
def test_sensitive_text_is_replaced_entirely(template):
    redact = Redactor().redact_text
    for mask, texts in SENSITIVE_TEXTS.items():
        assert {text: redact(template.format(text)) for text in texts} == dict.fromkeys(texts, template.format(mask))


def test_context_identifies_sensitive_values():
    redact = Redactor().redact_text
    for text, expected in {
        "Authorization: Bearer abc123def": "Authorization: Bearer [key]",
        "my password is hunter22": "my password is [key]",
        f"SERVICE_KEY={FILLER}": "SERVICE_KEY=[key]",
        '{"api_key": "abcd1234"}': '{"api_key": "[key]"}',
        "postgres://ann:p@ss@db/x": "postgres://ann:[key]@db/x",
        "写给 用户@例子.example": "写给 [email]",
        "call me on 555-0132": "call me on [phone]",
        r"first\n415-555-0132": r"first\n[phone]",
        "2026 4111 1111 1111 1111 123": "2026 [card] 123",
    }.items():
        assert redact(text) == redact(expected) == expected


def test_dates_amounts_and_ids_are_kept():
    redact = Redactor().redact_text
    plain = [
        *("2026-03-01 14:30:00", "2026-03-01T14:30:00+05:30", "01.02.2026", "03/04/2026 1200", "call on 2026-03-01"),
        *("$1,234,567.89", "+1234567.89", "1 234 567 890", "0.4111111111111111", "1767225600", "1767225600000"),
        *("4111111111111112", "order 4155550132", "INV-2026-000123", "550e8400-e29b-41d4-a716-446655440000"),
        *("192.168.100.200", "ISBN 978-3-16-148410-0", "logo@2x.png", "pkg@1.2.3", "the token is expired"),
        *("max_token: 100000", "sk-learn-is-a-library-for-ml", "key-value-store-2026-edition"),
    ]
    assert list(map(redact, plain)) == plain


def test_field_names_identify_sensitive_values():
    value = {"phone": 5550132, "apiKey": "plain", "key": "PROJ-12", "order_id": 4155550132, "n": 4111111111111111}
    expected = value | {"phone": "[phone]", "apiKey": "[key]", "n": "[card]"}
    assert Redactor().redact_value([value]) == [expected]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda secret: {"api_key": {"value": secret}},
        lambda secret: {"password": {"old": [{"key": secret}]}},
        lambda secret: {"headers": [["Accept", "text/plain"], ["Authorization", secret]]},
        lambda secret: [{"name": "X-Api-Key", "value": secret}, {"name": "Accept", "value": "text/plain"}],
        lambda secret: {"key": "client_secret", "value": {"stringValue": secret}},
    ],
)
def test_nested_secrets_and_name_value_pairs_are_redacted(wrap):
    assert Redactor().redact_value(wrap("dummy-value")) == Redactor().redact_value(wrap("[key]")) == wrap("[key]")


def test_long_repetitions_are_processed():
    for unit in ("a", "1 ", "a@", "a.", "sk-", "eyJ", "://a:", "token=", "call ", "+1", "%40", "-----BEGIN "):
        assert Redactor().redact_text(f"{unit * (60_000 // len(unit))} ann@example.com").endswith(" [email]")


@pytest.mark.slow
def test_text_is_masked_when_a_custom_pattern_times_out():
    assert Redactor([r"^(a|a)+$"]).redact_text("a" * 60 + "!") == "[redacted]"


def test_no_sensitive_value_is_written_to_disk(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "plain-looking-7")
    secrets = ["ann@example.com", "4111111111111111", "415-555-0132", f"sk-{FILLER}", "EMP-4471", "plain-looking-7"]
    text = " ".join(secrets)
    fields = {"input": [{"content": text}], "output": text, "app": text, "model": text, "error": text}
    fields |= {"tool_calls": (ToolCall(text, {text: text}, text),), "metadata": {text: [text]}, "finish": text}
    step = Step(text, id=text, parent=text, model=text, input=text, output=text, error=text)
    with TraceStore() as store:
        for rate in (0, 1):
            recorder = Recorder(store, ProductionSettings(sample_rate=rate, redact=(r"EMP-\d+",)))
            assert recorder.record([Trace(f"{rate} {text}", START, steps=(step,), **fields)]).added == 1
        stored_bytes = b"".join(path.read_bytes() for path in store.home.iterdir())
    assert b"[email] [card] [phone] [key] [redacted] [redacted]" in stored_bytes
    assert [secret for secret in secrets if secret.encode() in stored_bytes] == []


def test_redacted_ids_remain_distinct():
    records = [{"id": f"{name}@example.com", "timestamp": START, "input": "q", "output": "a"} for name in "aba"]
    assert (ingest(records).added, ingest(records).added) == (2, 0)
