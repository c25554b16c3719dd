"""`rouge-score` and input similarity in scripts other than unaccented Latin."""

import pytest

import goldgate
from goldgate.production.review.similarity import extract_terms

CHECKS = [{"type": "rouge-score", "config": {"variant": variant}} for variant in ("rouge1", "rouge2", "rougeL")]


def compute_scores(output, reference, checks=CHECKS):
    suite = goldgate.Suite(cases=[{"input": output, "expected": reference}], targets="echo", checks=checks)
    (result,) = goldgate.run(suite).results()
    return [score.value for score in result.verdict.scores]


@pytest.mark.parametrize(
    ("reference", "suffix", "unrelated"),
    [
        ("поезд опоздал на 5 минут вчера вечером", " снова", "кошка съела 5 рыб"),
        ("تأخر القطار 5 دقائق مساء أمس في المحطة", " مجددا", "أكلت القطة 5 سمكات"),
        ("रेलगाड़ी कल शाम 5 मिनट देर से आई", " फिर", "बिल्ली ने 5 मछलियाँ खाईं"),
        ("火车昨天晚上晚点了 5 分钟", "左右", "小猫吃掉 5 条鱼"),
        ("電車は昨日の夜 5 分遅れました", "ね", "猫が魚を 5 匹食べる"),
        ("เมื่อคืนรถไฟมาสาย 5 นาที", "ครับ", "แมวกินปลา 5 ตัว"),
    ],
)
def test_overlap_separates_related_from_unrelated_text(reference, suffix, unrelated):
    assert compute_scores(reference, reference) == pytest.approx([1] * len(CHECKS))
    assert min(compute_scores(reference + suffix, reference)) > 0.7
    assert max(compute_scores(unrelated, reference)) < 0.25


@pytest.mark.parametrize(
    ("output", "reference", "expected_score"),
    [("año", "aío", 0), ("Café", "cafe\u0301", 1), ("दिन", "दान", 0), ("كَتَبَ", "كُتُب", 0), ("!!!", "???", 0)],
)
def test_rouge_score_keeps_accents_and_combining_marks(output, reference, expected_score):
    assert compute_scores(output, reference, ["rouge-score"]) == [expected_score]


@pytest.mark.parametrize(("first", "second"), [("كَتَبَ الوَلَدُ", "بَكَتْ دَوْلَةٌ"), ("שָׁלוֹם", "מָשָׁל")])
def test_vowel_marks_do_not_split_words_into_shared_letters(first, second):
    assert extract_terms(first).isdisjoint(extract_terms(second))
