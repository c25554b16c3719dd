"""Only a judge's final, well-formed verdict counts."""

import json

import pytest

from tests.support.project import get_statuses, make_chat_response

PASS, FAIL = '{"pass": true, "score": 1}', '{"pass": false, "score": 0}'
CUSTOM = {"type": "judge", "value": {"prompt": "Rate {{ output }}", "scale": [1, 5]}}
LLM_RUBRIC = {"type": "llm-rubric", "value": "is polite"}
ITEMS = ['{"items": [{"text": "claim", "holds": true}]}', '{"items": [{"text": "claim", "holds": false}]}']
CHECKS_WITH_VERDICTS = [
    (LLM_RUBRIC, PASS, FAIL),
    ({"type": "g-eval", "value": "is clear"}, '{"score": 10}', '{"score": 0}'),
    ({"type": "factuality"}, '{"score": "same"}', '{"score": "disagrees"}'),
    ({"type": "model-graded-closedqa", "value": "greets"}, '{"score": "pass"}', '{"score": "fail"}'),
    ({"type": "answer-relevance"}, *ITEMS),
    ({"type": "context-faithfulness"}, *ITEMS),
    ({"type": "context-recall"}, *ITEMS),
    ({"type": "context-relevance"}, *ITEMS),
    ({"type": "judge", "value": "context-precision"}, *ITEMS),
    ({"type": "judge"}, '{"score": 5}', '{"score": 1}'),
    (CUSTOM, "\nSCORE: 5\n", "\nSCORE: 1\n"),
]


def run_check(project, server, check, response, **message):
    server.reply = make_chat_response(response, **message)
    test = {"vars": {"text": "hello", "context": "a passage"}, "expected": "hi"}
    project.write_suite(tests=[test], checks=[{"provider": server.model()} | check])
    (result,) = project.run(cache=False).results()
    return result


@pytest.mark.parametrize(("check", "draft", "final"), CHECKS_WITH_VERDICTS)
@pytest.mark.slow
def test_every_judged_check_ignores_a_draft(project, server, check, draft, final):
    assert run_check(project, server, check, draft).status == "passed"
    assert run_check(project, server, check, f"<think>{draft}</think>{final}").status == "failed"
    assert run_check(project, server, check, f"<think>{draft}</think>It is wrong.").status == "scorer_error"


@pytest.mark.parametrize(
    "block",
    [
        "<thinking>DRAFT</thinking>",
        '<Reasoning effort="high">DRAFT</Reasoning>',
        "DRAFT</think>",
        "<think>a</think><think>DRAFT</think>",
        "<think><reasoning>a</reasoning>DRAFT</think>",
        "<think>a <think>b</think> DRAFT</think>",
        '<think>DRAFT or {"pass": tru</think>',
        "[THINK]DRAFT[/THINK]",
        "<|channel|>analysis<|message|>DRAFT<|end|><|start|>assistant<|channel|>final<|message|>",
    ],
)
def test_each_style_of_reasoning_block_is_ignored(project, server, block):
    block = block.replace("DRAFT", PASS)
    assert run_check(project, server, LLM_RUBRIC, block + FAIL).status == "failed"
    assert run_check(project, server, LLM_RUBRIC, block).status == "scorer_error"


@pytest.mark.parametrize("show_thinking", [False, True])
def test_the_reasoning_field_of_a_response_is_ignored(project, server, show_thinking):
    check = LLM_RUBRIC | {"rubricPrompt": "{{ output }}", "provider": server.model(showThinking=show_thinking)}
    assert run_check(project, server, check, "No.", reasoning_content=f"Draft:\n{PASS}").status == "scorer_error"
    assert run_check(project, server, check, FAIL, reasoning_content=PASS).status == "failed"


@pytest.mark.parametrize(
    ("check", "response"),
    [
        (LLM_RUBRIC, f"<think>{PASS}"),
        (LLM_RUBRIC, f"{PASS}<think>On second thought"),
        (LLM_RUBRIC, f"A match would be {PASS}. This is no match."),
        (LLM_RUBRIC, f"{PASS}\nCorrection: {{'pass': False}}"),
        (LLM_RUBRIC, f'{PASS}\nCorrection: {{"pass": fal'),
        (LLM_RUBRIC, f'{{"draft": {PASS}, "pass": false,}}'),
        (LLM_RUBRIC, f'{{"pass": false, "draft": {PASS}'),
        (LLM_RUBRIC, 'Verdict: {"pass": false, "pass": true}'),
        (LLM_RUBRIC, '{"pass": true, "score": NaN}'),
        (LLM_RUBRIC, '{"pass": true, "score": "NaN"}'),
        (LLM_RUBRIC, '{"pass": true, "score": 0}'),
        (LLM_RUBRIC | {"type": "not-llm-rubric"}, '{"pass": false, "score": 1}'),
        (LLM_RUBRIC, '{"score": true}'),
        (LLM_RUBRIC, '{"pass": false, "pass": true}'),
        ({"type": "g-eval", "value": "is clear"}, '{"score": 0.9}'),
        ({"type": "g-eval", "value": "is clear"}, '{"score": "7.5"}'),
        ({"type": "judge"}, '{"score": 4.5}'),
        (CUSTOM, '{"score": 1, "score": 5}'),
        ({"type": "factuality"}, "It is the same, so A."),
        (CUSTOM, "SCORE: 4.5"),
        (CUSTOM, "Fluency score: 5\nThe answer is factually wrong, overall I give it 1 out of 5."),
        (CUSTOM, "Overall I give it 1 out of 5.\nFluency score: 5"),
        (CUSTOM, "Fluency score: 5\nGrammar score: 5"),
        (CUSTOM, "Maximum score: 5\nRating: 1"),
        (CUSTOM, "It is useless.\nMaximum score: 5"),
        (CUSTOM, "Initial score: 5\nOn reflection it is wrong.\nFinal score = 1"),
        (CUSTOM, "SCORE: 5\nREASONING: fine. Wait, the date is off."),
        (LLM_RUBRIC, f"Draft:\n{PASS}\nWait, that is wrong. Final verdict: FAIL"),
        (LLM_RUBRIC, f"Draft:\n```json\n{PASS}\n```"),
        (LLM_RUBRIC, f"A good answer would get:\n{PASS}\nBut this one is wrong, so it fails."),
        (LLM_RUBRIC, f"{PASS}\nThe answer does not meet the rubric."),
        (LLM_RUBRIC | {"type": "not-llm-rubric"}, f"{FAIL}\nRead again, it passes."),
        (LLM_RUBRIC, f"Let me check <think>{PASS}"),
        (CUSTOM, "A right answer would get SCORE: 5\nThis one is wrong."),
        (CUSTOM, "It is wrong, or else it would have score: 5."),
    ],
)
@pytest.mark.slow
def test_an_unreadable_response_is_retried_once_and_is_then_a_scorer_error(project, server, check, response):
    assert (run_check(project, server, check, response).status, len(server.requests)) == ("scorer_error", 2)


@pytest.mark.parametrize(
    ("check", "response", "status", "score"),
    [
        (LLM_RUBRIC, '{"pass": "false"}', "failed", 0),
        (LLM_RUBRIC, '{"score": 0.14}', "failed", 0.14),
        (LLM_RUBRIC, '{"score": 0.5}', "passed", 0.5),
        (LLM_RUBRIC | {"threshold": 0.1}, '{"score": 0.14}', "passed", 0.14),
        (LLM_RUBRIC | {"threshold": 0.5}, '{"pass": true, "score": 0}', "failed", 0),
        (LLM_RUBRIC, '{"reason": "It leaks </think> and <think> }", "pass": false}', "failed", 0),
        (LLM_RUBRIC, f'The output {{"a": 1 lacks a brace.\n{FAIL}', "failed", 0),
        (LLM_RUBRIC, f'The format is {{"pass": bool}}.\n```json\n[{PASS}]\n```\nAsk for more.', "passed", 1),
        (LLM_RUBRIC, f"Here is my verdict: {PASS} I hope it helps.", "passed", 1),
        (LLM_RUBRIC, f"It explains itself in a <reasoning> tag, as required.\n{PASS}", "passed", 1),
        (LLM_RUBRIC, f"<think>{PASS}</think>It leaks <think> and stops.\n{FAIL}", "failed", 0),
        (LLM_RUBRIC, f"{FAIL}\nThe date is wrong, so it does not pass.", "failed", 0),
        (LLM_RUBRIC, f"I would give:\n{PASS}\nThe answer greets the user.", "passed", 1),
        (CUSTOM, "SCORE: 4\nREASONING: It is clear. However, one date is wrong.", "passed", 0.75),
        (CUSTOM, "It is on topic.\nRelevance score: 4", "passed", 0.75),
        (LLM_RUBRIC, f"<answer>{PASS}</answer>", "passed", 1),
        ({"type": "g-eval", "value": "is clear"}, '{"score": 8.0}', "passed", 0.8),
        (CUSTOM, "<reasoning>It has 2 of 3 points.</reasoning>\nFinal score: 4\nThanks.", "passed", 0.75),
        (CUSTOM, "REASONING: it leaks a `<think>` tag SCORE: 2", "failed", 0.25),
        ({"type": "judge", "value": {"prompt": "Rate {{ output }}", "scale": [0, 1]}}, "SCORE: 0.8", "passed", 0.8),
    ],
)
def test_a_final_verdict_is_read(project, server, check, response, status, score):
    result = run_check(project, server, check, response)
    assert (result.status, result.verdict.score, len(server.requests)) == (status, pytest.approx(score), 1)


def test_a_retry_can_replace_a_fraction(project, server):
    server.script = [make_chat_response('{"score": 0.9}')]
    assert run_check(project, server, {"type": "g-eval", "value": "is clear"}, '{"score": 9}').verdict.score == 0.9


def test_comparisons_ignore_a_draft(project, server):
    server.reply = make_chat_response('<think>{"score": "1"}</think>{"score": "2"}')
    check = {"type": "select-best", "value": "the kindest", "provider": server.model()}
    assert get_statuses(project.run_results(prompts=["a", "b"], checks=[check])) == ["failed", "passed"]
    server.reply = make_chat_response(f"<think>{json.dumps({'score': 'first'})}</think>Neither.")
    assert project.run_result(checks=[check | {"type": "preferred-to"}]).status == "scorer_error"
