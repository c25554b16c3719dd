"""`goldgate.trace` records calls without changing them."""

import asyncio
import inspect
import os
import socket
import subprocess
import sys
import textwrap

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from goldgate import flush_traces, trace
from tests.support.live_traffic import run_server
from tests.support.project import UNREACHABLE_URL, make_chat_response, make_error_response


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("receiver"), "serve", sampleRate=1) as server:
        yield server


@pytest.fixture
def get_new_traces(receiver, monkeypatch):
    """Return a function that flushes and loads the traces created by the test."""
    monkeypatch.setenv("GOLDGATE_URL", receiver.url)
    before = {stored.key for stored in receiver.load_traces()}

    def load_new_traces():
        assert flush_traces(60)
        return [stored.trace for stored in receiver.load_traces() if stored.key not in before]

    return load_new_traces


def run_script(text, url, *arguments, **env):
    command = [sys.executable, "-c", "from goldgate import flush_traces, trace\n" + textwrap.dedent(text), *arguments]
    result = subprocess.run(command, env=os.environ | {"GOLDGATE_URL": url} | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_functions_methods_and_tools_are_traced(get_new_traces):
    @trace(tool=True)
    def find_order(number):
        return {"status": "shipped"}

    class SupportAgent:
        @trace(app="support", model="house-model")
        def answer(self, question):
            """Its docstring."""
            return f"It has {find_order(7)['status']}."

    @trace
    def raise_error(question, language="en", **options):
        raise KeyError("no such order")

    assert SupportAgent().answer("Where is it?") == "It has shipped."
    assert (SupportAgent.answer.__doc__, list(inspect.signature(SupportAgent().answer).parameters)) == (
        "Its docstring.",
        ["question"],
    )
    with pytest.raises(KeyError):
        raise_error("Why?", "de", api_key="hunter2", tone="dry")
    successful, failed = get_new_traces()
    assert (successful.app, successful.model, successful.input, successful.output) == (
        "support",
        "house-model",
        "Where is it?",
        "It has shipped.",
    )
    assert [(call.name, call.arguments) for call in successful.tool_calls] == [("find_order", {"number": 7})]
    assert successful.latency_ms > 0 and successful.cost is None
    assert failed.input == {"question": "Why?", "language": "de", "api_key": "[redacted]", "tone": "dry"}
    assert (failed.app, failed.error) == ("default", "KeyError: 'no such order'")


def test_concurrent_coroutines_have_separate_traces(get_new_traces):
    @trace(tool=True)
    async def look_up(word):
        await asyncio.sleep(0)

    @trace
    async def answer(word):
        await asyncio.gather(look_up(word), look_up(word))
        return word.upper()

    async def run_concurrently():
        return await asyncio.gather(answer("a"), answer("b"))

    assert inspect.iscoroutinefunction(answer) and asyncio.run(run_concurrently()) == ["A", "B"]
    arguments_by_output = {
        item.output: [call.arguments["word"] for call in item.tool_calls] for item in get_new_traces()
    }
    assert arguments_by_output == {"A": ["a", "a"], "B": ["b", "b"]}


def test_generators_keep_their_protocol_and_are_active_only_while_running(get_new_traces):
    closed = []

    @trace
    def echo_text(text):
        return text

    @trace
    def stream_text(opening):
        try:
            yield (yield opening)
        except ValueError:
            yield " caught"
        finally:
            closed.append(opening)

    first = stream_text("one")
    assert (next(first), echo_text("apart"), first.send(" two")) == ("one", "apart", " two")
    assert (first.throw(ValueError()), list(first)) == (" caught", [])
    second = stream_text("cut")
    next(second)
    second.close()
    assert closed == ["one", "cut"]
    assert [(item.output, item.error) for item in get_new_traces()] == [
        ("one two caught", None),
        ("apart", None),
        ("cut", None),
    ]


def test_async_generators_keep_their_protocol(get_new_traces):
    @trace
    async def stream_text(opening):
        yield (yield opening)
        raise OSError("dropped")

    async def consume_stream():
        stream = stream_text("one")
        assert (await anext(stream), await stream.asend(" two")) == ("one", " two")
        with pytest.raises(OSError):
            await anext(stream)
        stream = stream_text("cut")
        await anext(stream)
        await stream.aclose()

    asyncio.run(consume_stream())
    assert [(item.output, item.error) for item in get_new_traces()] == [("one two", "OSError: dropped"), ("cut", None)]


def test_openai_response_objects_are_parsed(get_new_traces):
    response = ChatCompletion.model_validate(
        make_chat_response("I cannot help with that.", usage=(1000, 100)) | {"model": "gpt-4o-mini"}
    )
    chunks = [
        ChatCompletionChunk(id="c", object="chat.completion.chunk", created=0, model="m", choices=choices)
        for choices in ([{"index": 0, "delta": {"content": "So"}}], [{"index": 0, "delta": {"content": "on."}}], [])
    ]
    assert trace(lambda: response)() is response
    assert list(trace(lambda: (yield from chunks))()) == chunks
    complete, streamed = get_new_traces()
    assert (complete.output, complete.refused, complete.model) == ("I cannot help with that.", True, "gpt-4o-mini")
    assert (complete.input_tokens, complete.cost, streamed.output) == (1000, pytest.approx(0.00021), "Soon.")


def test_non_json_values_are_returned_unchanged(get_new_traces):
    class Touchy:
        def __repr__(self):
            raise AssertionError

        def model_dump(self, mode):
            raise RuntimeError

    cyclic_list = []
    cyclic_list.append(cyclic_list)
    numbers = iter([1, 2])
    values = [Touchy(), cyclic_list, {(1, 2): 3}, "half \ud83d", [object()], numbers, "x" * 10**6, 10**5000]
    echo = trace(lambda value: value)
    assert all(echo(value) is value for value in values) and list(numbers) == [1, 2]
    assert [item.input for item in get_new_traces()] == [
        *("<Touchy>", "<list>", {"<tuple>": 3}, "half ?", ["<object>"], "<list_iterator>", "x" * 100_000, "<int>")
    ]


APPLICATION_PROVIDER_SCRIPT = """
    import sys, openai
    from opentelemetry import trace as otel
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    OpenAIInstrumentor().instrument()
    client = openai.OpenAI(base_url=sys.argv[1], api_key="dummy")

    def ask(question):
        messages = [{"role": "user", "content": question}]
        return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content

    answer = trace(app="nested")(ask)
    answer("before any provider")
    ask("not traced")

    provider, seen = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(seen))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(sys.argv[2] + "/v1/traces", timeout=60)))
    otel.set_tracer_provider(provider)
    assert otel.get_tracer_provider() is provider
    with otel.get_tracer("app").start_as_current_span("job"):
        answer("private one"), answer("private two")

    spans = seen.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert [span.parent and names[span.parent.span_id] for span in spans] == ["ask", "job", "ask", "job", None]
    assert not any("private" in span.to_json() for span in spans)
    assert flush_traces(60)
"""


@pytest.mark.slow
def test_instrumented_calls_join_the_trace_and_the_application_provider_still_works(receiver, server, get_new_traces):
    server.reply = make_chat_response("Yes.")
    run_script(APPLICATION_PROVIDER_SCRIPT, receiver.url, server.url, receiver.url)
    assert [
        (item.app, item.input, item.output, item.model, item.input_tokens, len(item.steps)) for item in get_new_traces()
    ] == [
        ("nested", question, "Yes.", "gpt-4o-mini", 10, 2)
        for question in ("before any provider", "private one", "private two")
    ]


def test_opentelemetry_contract_for_a_provisional_tracer_provider():
    script = """
        from opentelemetry import trace as otel
        from opentelemetry.sdk.trace import TracerProvider
        from goldgate.production.sdk.span_processor import set_provisional_tracer_provider

        assert type(otel.get_tracer_provider()) is otel.ProxyTracerProvider
        early_tracer = otel.get_tracer("library")
        provisional_provider = TracerProvider()
        set_provisional_tracer_provider(provisional_provider)
        assert otel.get_tracer_provider() is provisional_provider
        assert early_tracer.start_span("span").is_recording()
        application_provider = TracerProvider()
        otel.set_tracer_provider(application_provider)
        assert otel.get_tracer_provider() is application_provider
    """
    assert run_script(script, UNREACHABLE_URL).stderr == ""


def test_span_decorators_resolve_the_provider_at_each_call():
    script = """
        import asyncio
        from opentelemetry import trace as otel
        from opentelemetry.sdk.trace import TracerProvider
        from goldgate.production.sdk.span_processor import get_tracer_and_resource

        get_tracer_and_resource()
        tracer = otel.get_tracer("library")

        @tracer.start_as_current_span("sync")
        def is_recording():
            return otel.get_current_span().is_recording()

        @tracer.start_as_current_span("async")
        async def is_recording_async():
            return otel.get_current_span().is_recording()

        assert not is_recording() and not asyncio.run(is_recording_async())
        otel.set_tracer_provider(TracerProvider())
        assert is_recording() and asyncio.run(is_recording_async())
    """
    assert run_script(script, UNREACHABLE_URL).stderr == ""


def test_spans_are_sent_at_exit_from_forks_and_despite_the_application_sampler(server):
    server.reply = {}
    text = """
        import multiprocessing
        from opentelemetry import trace as otel
        from opentelemetry.sdk.trace import TracerProvider

        otel.set_tracer_provider(TracerProvider())
        echo = trace(lambda text: None)
        echo("before the fork")
        child = multiprocessing.get_context("fork").Process(target=echo, args=["in the child"])
        child.start(), child.join()
        echo("at the very end")
    """
    vendor_environment = {"OTEL_TRACES_SAMPLER": "always_off", "OTEL_EXPORTER_OTLP_HEADERS": "x-vendor-key=theirs"}
    run_script(text, server.url, GOLDGATE_TOKEN="ours", **vendor_environment)
    bodies = b"".join(request.body for request in server.requests)
    assert [bodies.count(fragment) for fragment in (b"before the fork", b"in the child", b"at the very end")] == [
        1,
        1,
        1,
    ]
    assert {(item.headers["authorization"], "x-vendor-key" in item.headers) for item in server.requests} == {
        ("Bearer ours", False)
    }


def test_http_429_is_retried_and_http_401_fails_the_flush(server, monkeypatch):
    monkeypatch.setenv("GOLDGATE_URL", server.url)
    server.script = [make_error_response(429), {}, make_error_response(401)]
    trace(lambda: "first")()
    assert flush_traces(60) and server.requests[0].body == server.requests[1].body
    trace(lambda: "second")()
    assert not flush_traces(60) and len(server.requests) == 3


@pytest.mark.slow
def test_unreachable_or_unresponsive_server_does_not_block_the_application():
    text = "print(sum(map(trace(lambda number: number), range(300))))"
    refused_result = run_script(text, UNREACHABLE_URL)
    assert (
        refused_result.stdout == "44850\n"
        and refused_result.stderr.count("\n") == 1
        and "goldgate serve" in refused_result.stderr
    )
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        unresponsive_result = run_script(text, f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}")
    assert (unresponsive_result.stdout, unresponsive_result.stderr) == (
        "44850\n",
        "",
    )  # it exited before a request could time out
