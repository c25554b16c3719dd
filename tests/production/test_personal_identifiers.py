"""Trace redaction of card numbers, IBANs and national identity numbers."""

import pytest

from goldgate.production.capture.redaction import Redactor

FULL_WIDTH_DIGITS = str.maketrans("0123456789", "".join(map(chr, range(0xFF10, 0xFF1A))))
ARABIC_DIGITS = str.maketrans("0123456789", "".join(map(chr, range(0x660, 0x66A))))
CONTEXTS = ["{}", "Use {} for this.", '{{"a": "{}"}}', "这是{}。", r"first\n{}\nlast"]


def assert_redacted(text, expected):
    redact_text = Redactor().redact_text
    for context in CONTEXTS:
        assert redact_text(context.format(text)) == context.format(expected)
        assert redact_text(context.format(expected)) == context.format(expected)


@pytest.mark.parametrize(
    "number",
    [
        *("4111-1111 1111.1111", "4111 - 1111-1111  1111", "41111111 11111111", "3782-822463 10005"),
        *("4111\u20111111\u00a01111\u200b1111", "5555/5555/5555/4444", "4111,1111,1111,1111", "5555+5555+5555+4444"),
        "4111-1111 1111-1111".translate(FULL_WIDTH_DIGITS),
        "4111111111111111".translate(ARABIC_DIGITS),
    ],
)
def test_card_is_redacted(number):
    assert_redacted(number, "[card]")


@pytest.mark.parametrize(
    "number",
    [
        *("DE89370400440532013000", "DE89 3704 0044 0532 0130 00", "de89 3704 0044 0532 0130 00", "NO9386011117947"),
        *("GB29 NWBK 6016 1331 9268 19", "FR14-2004-1010-0505-0001-3M02-606", "nl91abna0417164300"),
        *("BE68\u00a05390\u00a00754\u00a07034", "DE89370400440532013000".translate(FULL_WIDTH_DIGITS)),
    ],
)
def test_iban_is_redacted(number):
    assert_redacted(number, "[iban]")


def test_invalid_iban_is_redacted_only_after_its_label():
    assert_redacted("IBAN: DE00370400440532013000", "IBAN: [iban]")
    assert_redacted("DE00370400440532013000", "DE00370400440532013000")


@pytest.mark.parametrize(
    ("label", "number"),
    [
        ("SSN ", "078-05-1120"),
        ("my social security number is ", "078 05 1120"),
        ("ssn=", "078051120"),
        ("My SSN for the refund is ", "219-09-9999"),
        ("My SSN on the invoice is ", "219099999"),
        ("SSN of my partner is ", "219099998"),
        ("My SSN on the W-2 is ", "219099997"),
        ("SSN on the 2024 form: ", "219099997"),
        ("National ID number: ", "29801011234567"),
        ("my national id is ", "A1234567"),
        ("SSN#", "078\u201305\u20131120".translate(FULL_WIDTH_DIGITS)),
        ('"customer_ssn": ', "123456789"),
        ("SIN: ", "046 454 286"),
        ("my sin is ", "130 692 544"),
        ("National Insurance number ", "QQ 12 34 56 C"),
        ("nino is ", "ab123456c"),
        ("meu CPF é ", "123.456.789-00"),
        ("Aadhaar no. ", "2341 2341 2346"),
        ("mi DNI es ", "12345678Z"),
        ("NIE: ", "X-1234567-L"),
        ("Steuer-ID: ", "36 574 261 809"),
        ("Steueridentifikationsnummer ", "12345678901"),
        ("numéro de sécurité sociale : ", "2 95 10 99 126 111 93"),
        ("NIR ", "2 53 07 2B 073 004 70"),
        ("BSN ", "1112.22.333"),
        ("codice fiscale ", "RSSMRA85T10A562S"),
        ("national ID: ", "44051401359"),
        ("身份证号", "11010519491231002X"),
        ("it is ", "536-90-4399"),
    ],
)
def test_national_id_is_redacted(label, number):
    assert_redacted(label + number, f"{label}[national-id]")


def test_each_national_id_in_a_list_is_redacted():
    assert_redacted("SSNs: 078-05-1120, 078051121 and 078051122", "SSNs: {0}, {0} and {0}".format("[national-id]"))


def test_field_names_identify_numbers():
    fields = {
        "ssn": 78051120,
        "customerSSN": "078051120",
        "national_id": 123456789,
        "cpf": 12345678900.0,
        "sin": "046454286",
        "steuer_id": "12345678901",
    }
    assert Redactor().redact_value(fields) == dict.fromkeys(fields, "[national-id]")
    nested = {"bsn": {"value": "111222333"}, "iban": "DE00370400440532013000", "number": 4111111111111111.0}
    assert Redactor().redact_value(nested) == {"bsn": {"value": "[national-id]"}, "iban": "[iban]", "number": "[card]"}
    ordinary = {"ssn_verified_at": 1767225600, "uid": 123456789012, "business_id": 123456789, "sin": 0.5, "total": 2e9}
    assert Redactor().redact_value(ordinary) == ordinary


@pytest.mark.parametrize(
    "text",
    [
        *("order 123456789", "order 536-90-4399", "SSN needed for order 123456789", "BSN issued 2020-01-15"),
        *("SSN is missing. Your number in the queue is 123456789", "the TIN paid $123456789", "sin 123456789 euros"),
        *("4111.111111111111", "12345678-1234-4234-8234-123456789011", "ssn 12345678-9abc-4234-8234-123456789012"),
        *("business 123456789", "SINGLE 123456789", "DE12 3456", "SSN 1234567890123"),
    ],
)
def test_ordinary_numbers_are_kept(text):
    assert Redactor().redact_text(text) == text


@pytest.mark.parametrize("unit", ["SSN ", "SSN 1", "DE89 ", "4111-", "SSN 078051120, ", "078051120, ", "1\u200b"])
def test_long_repetitions_are_processed(unit):
    assert Redactor().redact_text(f"{unit * (60_000 // len(unit))} x SSN 078-05-1120").endswith("SSN [national-id]")
