"""Embeddings, and BLEU and ROUGE against their reference packages."""

import random

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from tokenizers import Tokenizer, models, pre_tokenizers

import goldgate
from goldgate.providers.models.embeddings import split_into_windows
from tests.support.project import (
    get_statuses,
    make_cases,
    make_error_response,
    make_numbered_cases,
    skip_missing_dependency,
)


def compute_vector(text):
    return {"same": [2, 0], "near": [3, 4], "opposite": [-1, 0], "zero": [0, 0]}.get(text, [1, 0])


def build_embeddings_response(request):
    if request.path.endswith(":predict"):
        return {
            "predictions": [
                {"embeddings": {"values": compute_vector(item["content"])}} for item in request.json["instances"]
            ]
        }
    if request.path.endswith(":batchEmbedContents"):
        return {
            "embeddings": [
                {"values": compute_vector(item["content"]["parts"][0]["text"])} for item in request.json["requests"]
            ]
        }
    if "too long" in request.json["input"]:
        return make_error_response(400, "too many tokens")
    data = [{"index": index, "embedding": compute_vector(text)} for index, text in enumerate(request.json["input"])]
    return {"data": data[::-1], "usage": {"prompt_tokens": len(data)}}


@pytest.mark.parametrize(
    ("name", "config", "path"),
    [
        ("openai:embedding:small", {}, "/embeddings"),
        ("google:gemini-embedding-001", {}, "/v1beta/models/gemini-embedding-001:batchEmbedContents"),
        ("vertex:gemini-embedding-001", {"projectId": "p", "accessToken": "dummy"}, "gemini-embedding-001:predict"),
    ],
)
def test_embeddings_use_each_vendors_endpoint(project, server, name, config, path):
    server.reply = build_embeddings_response
    check = {"type": "similar", "value": "reference", "provider": server.model(name, **config)}
    results = project.run_results(tests=make_cases("same", "near", "opposite", "zero"), checks=[check])
    assert [(result.status, result.verdict.score) for result in results] == [
        ("passed", 1),
        ("failed", 0.6),
        ("failed", 0),
        ("scorer_error", None),
    ]
    assert all(request.path.endswith(path) for request in server.requests)
    assert name.rpartition(":")[2] in results[1].verdict.reason


def test_texts_are_batched_and_cached_and_fail_independently(project, server):
    server.reply = build_embeddings_response
    check = {"type": "similar", "value": "reference", "provider": server.model(cost=0.5)}
    keys = {"tests": [*make_numbered_cases(200), *make_cases("too long")], "checks": [check]}
    results = project.run_results(**keys)
    assert get_statuses(results) == ["passed"] * 200 + ["scorer_error"]
    assert (len(server.requests) < 60, goldgate.load().summary.spend.cost) == (True, pytest.approx(100.5, abs=0.5))
    server.requests.clear()
    project.run_results(**keys)
    assert [request.json["input"] for request in server.requests] == [["too long"]]


def test_default_embedding_model_is_reported(project, server):
    server.reply = build_embeddings_response
    assert "needs an embedding model" in project.get_suite_error(checks=[{"type": "similar", "value": "x"}])
    for name in ("openai:one", "openai:two"):
        project.run_results(checks=[{"type": "similar", "value": "x", "provider": server.model(name)}])
    assert goldgate.compare("previous", "last").left_out == {"checks_changed": 1}


@pytest.mark.parametrize("option_location", ["test", "defaultTest"])
def test_suite_judge_is_not_used_as_the_embedding_model(project, server, option_location):
    def suite(provider):
        keys = {"assert": [{"type": "similar", "value": "x"}], "options": {"provider": provider}}
        project.write_suite(
            **({"tests": [make_cases("a")[0] | keys]} if option_location == "test" else {"defaultTest": keys})
        )

    server.reply = build_embeddings_response
    suite(server.model())
    assert "needs an embedding model" in project.get_run_error()
    suite({"text": server.model(), "embedding": server.model("openai:small")})
    assert (project.run().passed, server.requests[0].json["model"]) == (True, "small")


def test_local_model_scores_similarity(project):
    texts = (
        "Thirty days' notice ends the contract.",
        "The agreement cannot be terminated with 30 days notice.",
        "Bananas are yellow.",
    )
    value = "The agreement can be terminated with 30 days notice."
    check = {"type": "similar", "value": value, "provider": "local:Xenova/all-MiniLM-L6-v2"}
    results = project.run_results(tests=make_cases(*texts), checks=[check])
    if reason := goldgate.load().info.stop_reason:
        skip_missing_dependency(f"a model from Hugging Face: {reason}")
    paraphrase, negation, unrelated = (result.verdict.score for result in results)
    assert [paraphrase, negation, unrelated] == pytest.approx([0.82, 0.95, 0.04], abs=0.01)


@pytest.mark.slow
def test_a_local_model_reads_the_end_of_a_long_text(project):
    preamble = "The agreement can be terminated with 30 days notice. " * 60
    check = {"type": "similar", "value": preamble, "provider": "local:Xenova/all-MiniLM-L6-v2"}
    results = project.run_results(tests=make_cases(preamble, preamble + "Bananas are yellow. " * 900), checks=[check])
    if reason := goldgate.load().info.stop_reason:
        skip_missing_dependency(f"a model from Hugging Face: {reason}")
    assert get_statuses(results) == ["passed", "failed"]


@pytest.mark.parametrize("text", ["", "one two", "word " * 100, "!?" * 100 + " a.b" * 50])
def test_windows_cover_the_text_and_none_is_truncated(text):
    tokenizer = Tokenizer(models.WordLevel({"unknown": 0}, unk_token="unknown"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    token_count = len(tokenizer.encode(text).ids)
    tokenizer.enable_truncation(8)
    windows = split_into_windows(text, tokenizer)
    assert "".join(windows) == text
    assert sum(len(tokenizer.encode(window).ids) for window in windows) == token_count


def test_bleu_and_rouge_agree_with_their_packages():
    pick, words = (
        random.Random(0),
        ["The", "the", "cat,", "sat.", "on", "a", "mat's", "3.5", "“½”", "well-known", "(x)", "\n", "1️⃣—™"],
    )
    rows = [
        {key: " ".join(pick.choices(words, k=pick.randint(1, 25))) + "!" for key in ("input", "expected")}
        for _ in range(200)
    ]
    variants = ["rouge1", "rouge2", "rougeL"]
    checks = ["sacrebleu", *({"type": "rouge-score", "config": {"variant": name}} for name in variants)]
    run = goldgate.run(goldgate.Suite(cases=rows, targets="echo", checks=checks))
    for row, result in zip(rows, run.results(), strict=True):
        rouge = RougeScorer(variants).score(row["expected"], row["input"])
        expected = [
            sacrebleu.sentence_bleu(row["input"], [row["expected"]]).score / 100,
            *(rouge[n].fmeasure for n in variants),
        ]
        assert [score.value for score in result.verdict.scores] == pytest.approx(expected, abs=1e-6)
