"""Multi-turn conversations, and outputs stored for later cases."""

import itertools
import json
import re

import pytest

import goldgate
from tests.support.project import MockResponse, get_outputs, get_statuses, make_chat_response, make_error_response

HISTORY_PROMPT = """[{% for turn in _conversation %}
    {"role": "user", "content": {{ turn.input | dump }}}, {"role": "assistant", "content": {{ turn.output | dump }}},
{% endfor %}{"role": "user", "content": {{ text | dump }}}]"""


def get_message_contents(http_request):
    return [message["content"] for message in http_request.json["messages"]]


def make_turn(conversation, text, **fields):
    return {"vars": {"text": text}, "metadata": {"conversationId": conversation}, **fields}


@pytest.fixture
def counting_server(server):
    """Return a server whose every response is unique."""
    numbers = itertools.count()
    server.reply = lambda http_request: (
        make_error_response(400) if http_request.prompt == "bad" else make_chat_response(f"answer {next(numbers)}")
    )
    return server


@pytest.mark.parametrize(
    ("prompts", "turns", "leading_messages"),
    [
        (None, ["a", {"user": "{{ 'b' }}"}], []),
        (["Be {{tone}}."], ["a", "b"], [("system", "Be brief.")]),
        (
            [[{"role": "system", "content": "S"}, {"role": "user", "content": "{{user}}"}]],
            ["a", "b"],
            [("system", "S")],
        ),
        (["{{text}}"], [{"vars": {"text": "a"}}, {"vars": {"text": "b"}}], []),
    ],
)
def test_each_turn_sends_the_whole_history(project, counting_server, prompts, turns, leading_messages):
    project.run_results(
        prompts=prompts, providers=[counting_server.model()], tests=[{"vars": {"tone": "brief"}, "turns": turns}]
    )
    sent_messages = [(message["role"], message["content"]) for message in counting_server.requests[1].json["messages"]]
    assert sent_messages == [*leading_messages, ("user", "a"), ("assistant", "answer 0"), ("user", "b")]


def test_turn_checks_receive_the_earlier_turns(project, counting_server):
    history_check = {
        "type": "python",
        "value": "[(t['input'], t['output']) for t in context['conversation']] == [('a', 'answer 0')]",
    }
    turns = [
        {"user": "a", "assert": [{"type": "contains", "value": "never"}]},
        {"user": "b", "assert": [history_check]},
    ]
    test = {"id": "chat", "turns": turns, "assert": [{"type": "starts-with", "value": "answer"}]}
    results = project.run_results(prompts=None, providers=[counting_server.model()], tests=[test])
    assert [(r.case.id, r.status, len(r.verdict.scores)) for r in results] == [
        ("chat/1", "failed", 2),
        ("chat/2", "passed", 2),
    ]
    assert get_statuses(goldgate.rescore("last").results()) == ["failed", "passed"]


@pytest.mark.parametrize("uses_turns_key", [True, False])
def test_conversations_run_concurrently_with_isolated_history(project, counting_server, uses_turns_key):
    counting_server.delay = 0.05
    tests = [{"turns": [f"{name}{n}" for n in range(3)]} for name in "abcd"]
    tests = tests if uses_turns_key else [make_turn(name, f"{name}{n}") for name in "abcd" for n in range(3)]
    project.write_suite(
        prompts=None if uses_turns_key else [HISTORY_PROMPT],
        providers=[counting_server.model("openai:x"), counting_server.model("openai:y")],
        tests=tests,
    )
    histories = {}
    for result in project.run(repeat=2).results():
        request = result.trial.request
        history = histories.setdefault((request.case.conversation, request.variant.index, request.repeat), [])
        assert [message["content"] for message in json.loads(request.prompt)][:-1] == history
        history += [json.loads(request.prompt)[-1]["content"], result.output.value]
    assert (len(histories), counting_server.peak > 8) == (16, True)


@pytest.mark.parametrize("uses_turns_key", [True, False])
def test_turns_after_a_target_error_are_not_sent(project, counting_server, uses_turns_key):
    texts = [["a", "bad", "c"], ["d"]]
    tests = [{"turns": t} for t in texts] if uses_turns_key else [make_turn(t[0], text) for t in texts for text in t]
    results = project.run_results(
        prompts=None if uses_turns_key else [HISTORY_PROMPT], providers=[counting_server.model()], tests=tests
    )
    assert get_statuses(results) == ["passed", "target_error", "target_error", "passed"]
    assert ("not sent" in results[2].verdict.reason, len(counting_server.requests)) == (True, 3)


def test_resumed_conversation_continues_from_stored_outputs(project, server):
    server.script = [make_chat_response("first"), make_error_response(401)]
    project.write_suite(prompts=None, providers=[server.model()], tests=[{"turns": ["a", "b"]}])
    assert project.run(cache=False).info.stop_kind == "credentials"
    assert project.run(resume=True).passed
    assert (len(server.requests), get_message_contents(server.requests[-1])) == (3, ["a", "first", "b"])


def test_filter_includes_the_earlier_turns(project):
    project.write_suite(
        prompts=[HISTORY_PROMPT],
        tests=[
            make_turn("x", "a"),
            make_turn("y", "other"),
            make_turn("x", "b", description="this"),
            make_turn("x", "c"),
        ],
    )
    run = project.run(select=goldgate.Selection(pattern="this"))
    assert [result.case.vars["text"] for result in run.results()] == ["a", "b"]


def test_changed_turn_changes_the_hash_of_later_turns(project):
    first, second = (
        project.run_results(prompts=None, tests=[{"id": "c", "turns": [text, "b"]}])[1].case for text in "xy"
    )
    assert (first.id == second.id, first.hash == second.hash) == (True, False)


class TestStoredOutputs:
    STORING_TEST = {"vars": {"text": "ask"}, "options": {"storeOutputAs": "got"}}  # noqa: RUF012

    def test_stored_output_is_per_repeat_and_not_rendered(self, project, server):
        server.script = [make_chat_response("{{ 1 + 1 }}"), make_chat_response("two")]
        project.write_suite(providers=[server.model()], tests=[self.STORING_TEST, {"vars": {"text": "<{{got}}>"}}])
        first, second, *dependent_outputs = get_outputs(project.run(repeat=2, concurrency=1).results())
        assert dependent_outputs == [f"<{first}>", f"<{second}>"] == ["<{{ 1 + 1 }}>", "<two>"]

    def test_missing_stored_output_fails_only_dependent_cases(self, project, server):
        server.script = [make_error_response(400)]
        tests = [self.STORING_TEST, {"vars": {"text": "{{got}}"}}, {"vars": {"text": "free"}}]
        assert get_statuses(project.run_results(providers=[server.model()], tests=tests)) == [
            "target_error",
            "target_error",
            "passed",
        ]

    def test_stored_output_is_visible_to_other_conversations(self, project, server):
        server.delay = 0.05
        tests = [
            make_turn("x", "a", options={"storeOutputAs": "got"}),
            make_turn("y", "<{{got}}>"),
            {"vars": {"text": "[{{got}}]"}},
        ]
        assert get_outputs(project.run_results(providers=[server.model()], tests=tests)) == ["a", "<a>", "[a]"]

    def test_stored_output_cannot_be_rendered_into_code(self, project):
        dependent_test = {"vars": {"text": "{{got}}"}, "assert": [{"type": "python", "value": "'{{text}}' == output"}]}
        assert "would let data run" in project.get_suite_error(tests=[self.STORING_TEST, dependent_test])


class TestStatefulApplications:
    def test_each_conversation_of_each_run_has_its_own_session(self, project, server):
        server.reply = "a"
        provider = {"id": server.url, "config": {"body": {"session": "{{sessionId}}", "text": "{{user}}"}}}
        project.write_suite(prompts=None, providers=[provider], tests=[{"turns": ["1", "2"]}] * 2)
        project.run(repeat=2)
        project.run()
        sessions = {}
        for http_request in server.requests:
            sessions.setdefault(http_request.json["session"], []).append(http_request.json["text"])
        assert list(sessions.values()) == [["1", "2"]] * 6

    def test_application_can_assign_the_session_id(self, project, server):
        server.script, server.reply = [MockResponse("a", headers={"X-Session": "s1"})], "b"
        config = {"body": {"session": "{{sessionId}}"}, "sessionParser": "data.headers['x-session']"}
        project.run_results(
            prompts=None, providers=[{"id": server.url, "config": config}], tests=[{"turns": ["1", "2", "3"]}]
        )
        assert [http_request.json["session"] for http_request in server.requests] == ["", "s1", "s1"]

    def test_a_conversation_stays_in_one_python_process(self, project):
        app = """
            import collections, time
            turns = collections.Counter()
            def call_api(prompt, options, context):
                time.sleep(0.01)
                turns[context["sessionId"]] += 1
                return str(turns[context["sessionId"]])
        """
        project.write("app.py", app)
        results = project.run_results(prompts=None, providers=["file://app.py"], tests=[{"turns": ["a", "b", "c"]}] * 8)
        assert re.fullmatch("(123){8}", "".join(get_outputs(results)))
