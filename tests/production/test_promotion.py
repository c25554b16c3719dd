"""Ranking, review, promotion and coverage."""

import json
import math
import random
from collections import Counter
from datetime import UTC, datetime
from itertools import product

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from goldgate import GoldgateError
from goldgate.goldens import operations as goldens
from goldgate.production.review import promotion
from goldgate.production.review.ranking import coverage, rank
from goldgate.production.review.similarity import TfidfIndex, extract_terms, find_nearest_neighbors
from goldgate.production.scoring.online import score
from goldgate.production.storage.lookup import get_trace
from tests.support.trace_sample import NOW, get_stdout, golden_set, make_chat, make_trace, record_traces, write_settings

REFUND = "I want a refund for my order"
PASSWORD = "How do I reset my password?"
VISA = "Which documents does a student visa need"
WORDS = ["".join(letters) for letters in product("bcdfghjklm", "aeiou", "npqrstvwxz")]


def get_ranked_reasons(**options):
    return {item.id: [reason.kind for reason in item.reasons] for item in rank(**options).traces}


def get_newest_promoted_golden():
    return [golden for golden in goldens.read("support") if "trace" in golden.metadata][-1]


def test_tfidf_similarity_matches_the_reference_formula():
    rng = random.Random(1)
    texts = [
        " ".join(rng.choices(WORDS, [1 / index for index in range(1, 501)], k=rng.randint(1, 12))) for _ in range(400)
    ]
    sets = [set(text.split()) for text in texts]
    weight = {word: math.log(401 / count) for word, count in Counter(word for terms in sets for word in terms).items()}

    def cosine(a, b):
        return sum(map(weight.get, a & b)) / math.sqrt(sum(map(weight.get, a)) * sum(map(weight.get, b)))

    similarities, nearest_indexes = find_nearest_neighbors(TfidfIndex(texts), np.arange(100), np.arange(100, 400))
    assert similarities == pytest.approx([max(cosine(a, b) for b in sets[100:]) for a in sets[:100]], abs=1e-5)
    assert similarities == pytest.approx(
        [cosine(sets[row], sets[100 + index]) for row, index in enumerate(nearest_indexes)], abs=1e-5
    )


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("Refunds, REFUNDED #4711", {"refund"}),
        ("Größe ändern", {"grösse", "ändern"}),
        ("退款申请 app", {"退款", "款申", "申请", "app"}),
        ("पैसे वापस", {"पैसे", "वापस"}),
        ("2 + 2", {"2 + 2"}),
    ],
)
def test_extract_terms_normalizes_each_script(text, terms):
    assert extract_terms(text) == terms


def test_each_priority_kind_is_ranked_with_its_reason(project):
    golden_set(project, REFUND, PASSWORD, "Change my delivery address", "Cancel the subscription today")
    project.write_suite(checks=[{"type": "not-icontains", "value": "stupid", "metric": "polite"}])
    record_traces(
        make_trace("dull", "I want a refund for order 17"),
        make_trace("far", VISA),
        make_trace("rude", make_chat(PASSWORD), "Stupid question."),
        make_trace("refused", "Change my delivery address", "I'm sorry, but I can't help with that."),
        make_trace("broken", "Cancel the subscription today", None, error="upstream timeout"),
    )
    score()
    assert get_ranked_reasons() == {"rude": ["low_score"], "broken": ["error"], "refused": ["refusal"], "far": ["far"]}
    stdout = project.run_cli("traces", "rank").stdout
    assert stdout.index("polite failed") < stdout.index("upstream timeout") < stdout.index("far from every golden")


def test_near_duplicates_and_one_outage_do_not_dominate_the_ranking(project):
    golden_set(project, REFUND)
    record_traces(
        *(make_trace(f"twin{index}", f"Where is parcel {index}?", None, error="boom") for index in range(300))
    )
    record_traces(
        *(make_trace(f"outage{index}", word, None, error="boom") for index, word in enumerate(WORDS[:100])),
        make_trace("far", VISA),
    )
    result = rank(limit=10).traces
    assert [item.similar for item in result if item.id.startswith("twin")] == [299]
    assert "far" in [item.id for item in result]


def test_dismissal_covers_near_duplicates_until_the_error_recurs(project):
    record_traces(
        *(
            make_trace(f"t{index}", f"Where is parcel {index}?", None, age=100 + index, error="boom")
            for index in range(5)
        )
    )
    promotion.dismiss("t0")
    assert get_ranked_reasons() == {}
    record_traces(make_trace("again", "Where is parcel 9?", None, age=1, error="boom"))
    assert get_ranked_reasons() == {"again": ["error"]}
    promotion.reopen("t0")
    assert rank().traces[0].similar == 5


def test_embeddings_are_used_when_configured_and_are_cached(project, server):
    def embed(request):
        def vector(text):  # all share a direction, as with some real models
            topic = 0 if "refund" in text or "money back" in text else 1 + sum(text.encode()) % 62
            return [2.0, *(float(index == topic) for index in range(63))]

        return {"data": [{"embedding": vector(text)} for text in request.json["input"]]}

    golden_set(project, REFUND)
    record_traces(make_trace("paraphrase", "Give me the money back"), make_trace("other", VISA))
    assert get_ranked_reasons().keys() == {"paraphrase", "other"}
    server.reply = embed
    model = server.model("openai:embedding:small", cost=1e-6)
    write_settings(project, review={"embeddings": model}, online={"maxCostPerDay": 0})
    with pytest.raises(GoldgateError, match="maxCostPerDay"):
        rank()
    write_settings(project, review={"embeddings": model})
    assert get_ranked_reasons() == {"other": ["far"]}
    assert (coverage().overall.covered, coverage().measure, len(server.requests)) == (1, "openai:small", 1)


def test_promotion_releases_a_version_with_provenance_once(project):
    golden_set(project, REFUND)
    record_traces(make_trace("t1", make_chat(VISA), "A wrong answer", app="chat", model="m1"))
    arguments = "promote", "t1", "--expected", "A passport", "--reviewer", "ana", "--category", "visas"
    (outcome,) = get_stdout(project, *arguments)
    golden = get_newest_promoted_golden()
    assert (outcome["version"], outcome["added"]) == ("v1.1", [golden.golden_id])
    assert (golden.input, golden.expected_output, golden.category) == (VISA, "A passport", "visas")
    timestamp = datetime.fromtimestamp(NOW - 60, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    assert golden.metadata["trace"] == {"id": "t1", "time": timestamp, "app": "chat", "model": "m1"}
    assert (golden.metadata["source"], golden.metadata["labelled_by"]) == ("production", "ana")
    assert get_stdout(project, *arguments) == get_stdout(project, "promote") == []
    with pytest.raises(GoldgateError, match="in `support` already"):
        promotion.answer("t1", "A correction")
    assert (goldens.open_set("support").latest.version, get_trace("t1").review, get_ranked_reasons()) == (
        "v1.1",
        "promoted",
        {},
    )
    assert len(project.run_results(prompts=None, tests=[], goldens="support")) == 2


def test_duplicate_input_is_skipped(project):
    golden_set(project, REFUND)
    record_traces(make_trace("a", REFUND.upper()), make_trace("b", VISA), make_trace("c", f" {VISA}"))
    for name in "abc":
        promotion.answer(name, "x")
    (outcome,) = promotion.promote()
    assert (len(outcome.added), len(outcome.skipped)) == (1, 2)


def test_production_output_becomes_expected_only_when_accepted(project):
    golden_set(project, REFUND)
    record_traces(make_trace("a", VISA, "A passport"), make_trace("broken", output=None, error="boom"))
    assert (
        project.run_cli("traces", "promote", "a").returncode
        == project.run_cli("traces", "review", "--accept").returncode
        == 1
    )
    for name, options in [("a", {}), ("a", {"expected": " "}), ("broken", {"accept": True})]:
        with pytest.raises(GoldgateError, match="expected answer"):
            promotion.answer(name, **options)
    assert promotion.promote() == []
    promotion.answer("a", accept=True)
    promotion.promote()
    assert (get_newest_promoted_golden().expected_output, get_newest_promoted_golden().metadata["expected_from"]) == (
        "A passport",
        "the production output, accepted",
    )


@pytest.mark.parametrize(
    ("golden_input", "fields", "variables", "expected"),
    [
        ("text", {"asked": {"question": "Q"}}, {}, "Q"),
        ("text", {"asked": json.dumps({"model": "m", "messages": make_chat("Q")})}, {}, "Q"),
        ("text", {"asked": [{"role": "user", "parts": [{"type": "text", "content": "Q"}]}]}, {}, "Q"),
        ("text", {"asked": make_chat("Q", "A", "yes")}, {}, "User: Q\nAssistant: A\nUser: yes"),
        ("text", {"asked": "Q", "metadata": {"input": "other"}}, {"input": "edited"}, "edited"),
        (make_chat("x"), {"asked": make_chat("Q")}, {}, make_chat("Q")),
        ({"messages": make_chat("x")}, {"asked": make_chat("Q")}, {}, {"messages": make_chat("Q")}),
        ({"q": "x"}, {"asked": "Q"}, {}, {"q": "Q"}),
        ({"q": "x", "lang": "en"}, {"asked": "Q", "metadata": {"lang": "de", "user": 7}}, {}, {"q": "Q", "lang": "de"}),
        ({"q": "x", "lang": "en"}, {"asked": "Q"}, {"lang": "fr"}, {"q": "Q", "lang": "fr"}),
        ({"q": "x"}, {"asked": {"q": "Q", "debug": True}}, {}, {"q": "Q"}),
    ],
)
def test_input_is_converted_to_the_format_of_the_set(project, golden_input, fields, variables, expected):
    golden_set(project, golden_input)
    record_traces(make_trace("a", **fields))
    promotion.answer("a", "x", variables=variables)
    promotion.promote()
    assert get_newest_promoted_golden().input == expected


def test_missing_variables_are_reported(project):
    golden_set(project, {"question": "x", "context": "y"})
    record_traces(make_trace("a", "Q"))
    with pytest.raises(GoldgateError, match="--var question=VALUE --var context=VALUE"):
        promotion.answer("a", "x")
    with pytest.raises(GoldgateError, match="Did you mean `context`"):
        promotion.answer("a", "x", variables={"contxt": "y"})


@pytest.mark.parametrize(
    ("existing", "text", "expected"), [("ok", "30", "30"), (1, "2.5", 2.5), ({"a": 1}, '{"a": 2}', {"a": 2})]
)
def test_expected_output_takes_the_json_type_of_the_set(project, existing, text, expected):
    golden_set(project, REFUND, expected=existing)
    record_traces(make_trace("a"))
    assert promotion.answer("a", text).golden["expected_output"] == expected


def test_pending_goldens_survive_a_failed_release(project):
    golden_set(project, REFUND)
    record_traces(make_trace("a", VISA))
    promotion.answer("a", "x")
    project.write("goldens/support/more.jsonl", json.dumps({"input": "an edit"}))
    with pytest.raises(GoldgateError, match="goldens bump"):
        promotion.promote()
    goldens.bump("support")
    assert promotion.promote()[0].version == "v1.2"


@pytest.mark.parametrize(("set_name", "directory"), [("support", "evals/goldens/support"), ("./mine", "evals/mine")])
def test_pending_golden_is_promoted_to_its_set_from_any_directory(project, monkeypatch, set_name, directory):
    (project.directory / ".git").mkdir()
    (project.directory / "evals").mkdir()
    record_traces(make_trace("a", VISA))
    monkeypatch.chdir("evals")
    goldens.import_file(project.write("cases.jsonl", json.dumps({"input": REFUND})), set_name)
    promotion.answer("a", "x", goldens=set_name)
    monkeypatch.chdir("..")
    assert [(outcome.goldens, outcome.version) for outcome in promotion.promote()] == [(directory, "v1.1")]
    assert [golden.input for golden in goldens.read(directory)] == [REFUND, VISA]


def test_terminal_review_creates_a_set(project):
    inputs = ["Mail ana@example.com \x1b[2J", VISA, PASSWORD, REFUND, "Never reached"]
    record_traces(
        *(
            make_trace(f"t{index}", text, "I'm sorry, but I can't help with that.", age=index + 1)
            for index, text in enumerate(inputs)
        )
    )
    outcome = project.run_cli("traces", "review", "--set", "support", input="w\nDone\nd\n\na\nq\n")
    assert outcome.returncode == 0, outcome.stderr
    assert "\x1b" not in outcome.stdout
    assert "[email] from redaction" in outcome.stderr
    assert [get_trace(f"t{index}").review for index in range(5)] == ["answered", "dismissed", None, "answered", None]
    (promoted,) = get_stdout(project, "promote")
    assert (promoted["version"], list(promoted["placeholders"].values())) == ("v1.0", [["[email]"]])
    assert [golden.expected_output[:4] for golden in goldens.read("support")] == ["Done", "I'm "]


def test_coverage_is_reported_by_app_with_the_largest_clusters(project):
    golden_set(project, REFUND, PASSWORD)
    inputs = [f"{REFUND} please"] * 50 + [VISA] * 20 + [f"{VISA} in Spain"] * 10 + ["Book a table tonight"] * 20
    record_traces(
        *(make_trace(f"t{index}", text, app="shop" if index < 60 else "travel") for index, text in enumerate(inputs))
    )
    record_traces(make_trace("old", VISA, age=8 * 86400), make_trace("blank", None))
    result = get_stdout(project, "coverage")
    assert result["overall"]["interval"] == pytest.approx(proportion_confint(50, 100, method="wilson"))
    assert {app: (item["covered"], item["traces"]) for app, item in result["apps"].items()} == {
        "shop": (50, 60),
        "travel": (0, 40),
    }
    assert [(group["input"], group["share"]) for group in result["groups"]] == [
        (VISA, 0.3),
        ("Book a table tonight", 0.2),
    ]
    assert result["notes"] == ["Left out 1 trace whose input was not captured."]
    promotion.answer(result["groups"][0]["key"], "A passport")
    promotion.promote()
    assert "80.0% of the traffic is covered" in project.run_cli("traces", "coverage").stdout


def test_coverage_without_traces_or_goldens_is_an_error(project):
    with pytest.raises(GoldgateError, match="no trace"):
        coverage()
    record_traces(make_trace("a"))
    with pytest.raises(GoldgateError, match="no goldens"):
        coverage()


@pytest.mark.slow
def test_list_and_show_commands_resolve_traces(project):
    record_traces(make_trace("a", VISA, app="one"), make_trace("a", app="two", error="boom"))
    record_traces(make_trace("unsampled"), rate=0)
    assert [len(get_stdout(project, "list", *flags)) for flags in ([], ["--all"], ["--errors"])] == [2, 3, 1]
    assert "`one/a` or `two/a`" in project.run_cli("traces", "show", "a").stderr
    assert VISA in project.run_cli("traces", "show", "one/a").stdout
    assert "is not a date" in project.run_cli("traces", "list", "--since", "lately").stderr
    with pytest.raises(GoldgateError, match="only the measurements"):
        promotion.answer("unsampled", "x", goldens="support")


def test_category_takes_the_spelling_of_the_set(project):
    golden_set(project, REFUND, category="refunds")
    record_traces(make_trace("t", VISA))
    promotion.answer("t", "x", category="REFUNDS")
    promotion.promote()
    assert [golden.category for golden in goldens.read("support")] == ["refunds"] * 2
