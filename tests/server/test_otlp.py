"""Spans sent to `goldgate serve` become traces."""

import gzip
import itertools
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPException

import pytest
from genai_prices import Usage, calc_price
from google.rpc.status_pb2 import Status

from goldgate.core.records import Score
from goldgate.production.capture.recorder import is_sampled
from goldgate.production.storage.store import TraceStore, hash_trace_id
from tests.support.live_traffic import (
    START,
    encode_attributes,
    export_spans,
    make_message,
    make_model_attributes,
    make_span,
    new_id,
    run_server,
)
from tests.support.project import is_alive, make_chat_response, make_error_response, wait_until

ERROR_STATUS = {"code": 2, "message": "it broke"}


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("receiver"), "serve", sampleRate=1) as server:
        yield server


def approx_price(input_tokens, output_tokens, model="gpt-4o-mini", **cached):
    return pytest.approx(
        float(calc_price(Usage(input_tokens=input_tokens, output_tokens=output_tokens, **cached), model).total_price)
    )


def make_agent_spans(trace_id):
    agent = {"operation.name": "invoke_agent", "agent.name": "clerk", "usage.input_tokens": 300}
    tool = {"operation.name": "execute_tool", "tool.name": "find_order", "tool.call.arguments": '{"id": 7}'}
    return [
        make_span(trace_id, 1, None, (0, 9), agent | {"usage.output_tokens": 30}),
        make_span(trace_id, 2, 1, (1, 8)),
        make_span(trace_id, 3, 2, (1, 3), make_model_attributes("Where is order 7?", tool="find_order")),
        make_span(trace_id, 4, 2, (3, 4), tool | {"tool.call.result": "shipped"}),
        make_span(trace_id, 5, 1, (5, 8), make_model_attributes("shipped", "It has shipped.", (200, 20))),
    ]


INSTRUMENTED_SCRIPT = """
import sys, openai
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(timeout=60)))
trace.set_tracer_provider(provider)
OpenAIInstrumentor().instrument()
client = openai.OpenAI(base_url=sys.argv[1], api_key="dummy", max_retries=0)
def ask(text):
    return client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": text}])

ask("Write to ann@example.com")
with trace.get_tracer("app").start_as_current_span("request"):
    ask("Weather?"), ask("And now?")
try:
    ask("Again")
except openai.APIError:
    pass
"""


@pytest.mark.slow
def test_the_real_exporter_and_openai_instrumentation(receiver, server):
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    server.script = [
        make_chat_response("Done."),
        make_chat_response(None, "tool_calls", tool_calls=[call]),
        make_chat_response("Rain."),
        make_error_response(500, "down"),
    ]
    env = os.environ | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "real",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
    }
    subprocess.run([sys.executable, "-c", INSTRUMENTED_SCRIPT, server.url], env=env, check=True)
    single_span, joined, failed = (stored.trace for stored in receiver.load_traces(app="real"))
    assert (single_span.input, single_span.output, single_span.model) == ("Write to [email]", "Done.", "gpt-4o-mini")
    assert (single_span.input_tokens, single_span.output_tokens, single_span.cost) == (10, 5, approx_price(10, 5))
    assert (joined.input, joined.output, joined.input_tokens, len(joined.steps)) == ("Weather?", "Rain.", 20, 2)
    assert [(call.name, call.arguments) for call in joined.tool_calls] == [("weather", {"city": "Oslo"})]
    assert "down" in failed.error and (failed.model, failed.cost) == ("gpt-4o-mini", None)


def test_trace_assembly_is_order_independent_and_idempotent(receiver):
    orders = list(itertools.permutations(range(5)))
    runs = {new_id(): (*order, random.Random(seed).randrange(5)) for seed, order in enumerate(orders)}
    for batch_index in range(6):
        receiver.send(
            *(make_agent_spans(trace_id)[order[batch_index]] for trace_id, order in runs.items()), service="agent"
        )
    stored_traces = receiver.load_traces(app="agent")
    assert len(stored_traces) == len(orders)
    for trace in (stored.trace for stored in stored_traces):
        assert (trace.input, trace.output, trace.timestamp) == ("Where is order 7?", "It has shipped.", START)
        assert (trace.input_tokens, trace.output_tokens, trace.cost) == (300, 30, approx_price(300, 30))
        assert (trace.latency_ms, trace.model) == (9000, "gpt-4o-mini")
        assert [(call.name, call.arguments) for call in trace.tool_calls] == [("find_order", {"id": 7})]
        steps = [(step.name, step.parent and int(step.parent)) for step in trace.steps]
        assert steps == [("clerk", None), ("chat", 1), ("find_order", 1), ("chat", 1)]


@pytest.mark.parametrize("missing", [1, 2, 3, 4])
def test_tokens_and_tools_count_once_when_a_span_is_missing(receiver, missing):
    trace_id = new_id()
    spans = make_agent_spans(trace_id)
    receiver.send(*spans[:missing], *spans[missing + 1 :])
    row = receiver.get_trace(trace_id).measurement
    assert (row.input_tokens, row.output_tokens, row.cost, row.tools) == (
        300,
        30,
        approx_price(300, 30),
        ("find_order",),
    )


def test_a_call_that_two_libraries_report_counts_once(receiver):
    call = make_model_attributes(tool="search")
    trace_id = new_id()
    receiver.send(make_span(trace_id, 1, None, (0, 1), call), make_span(trace_id, 2, 1, (0, 1), call))
    row = receiver.get_trace(trace_id).measurement
    assert (row.input_tokens, row.cost, row.tools) == (100, approx_price(100, 10), ("search",))


def test_latency_includes_a_child_span_that_ends_after_its_parent(receiver):
    trace_id = new_id()
    function = make_span(trace_id, 1, None, (0, 1), {"operation.name": "invoke_workflow"})
    receiver.send(function, make_span(trace_id, 2, 1, (0, 5), make_model_attributes()))
    assert (receiver.get_trace(trace_id).trace.output, receiver.get_trace(trace_id).trace.latency_ms) == (
        "Hello.",
        5000,
    )


def test_resent_spans_preserve_scores(receiver):
    trace_id = new_id()
    spans = make_agent_spans(trace_id)
    receiver.send(*spans)
    with TraceStore(receiver.directory / ".goldgate") as store:
        store.put_scores(receiver.get_trace(trace_id).key, [Score("polite", "f", value=1.0)])
    receiver.send(*spans)
    assert [score.name for score in receiver.get_trace(trace_id).scores] == ["polite"]


def test_trace_is_an_error_only_if_its_root_span_failed(receiver):
    first, second = new_id(), new_id()
    recovered, broken = make_agent_spans(first), make_agent_spans(second)
    recovered[3]["status"] = broken[0]["status"] = ERROR_STATUS
    receiver.send(*recovered, *broken)
    assert (receiver.get_trace(first).trace.error, receiver.get_trace(first).trace.steps[2].error) == (None, "it broke")
    assert (receiver.get_trace(second).trace.error, receiver.get_trace(second).measurement.length) == ("it broke", None)


def make_event(name, **attributes):
    return {"name": name, "attributes": encode_attributes(attributes)}


LEGACY_ATTRIBUTES = {
    "system": "openai",
    "request.model": "gpt-4o-mini",
    "usage.prompt_tokens": 100,
    "usage.completion_tokens": 10,
}
LEGACY_FORMATS = {
    "text": ({"prompt": "Hi?", "completion": "Hi."}, []),
    "messages": (
        {"prompt": '[{"role": "user", "content": "Hi?"}]', "completion": make_message("assistant", "Hi.")},
        [],
    ),
    "numbered": ({"prompt.0.role": "user", "prompt.0.content": "Hi?", "completion.0.content": "Hi."}, []),
    "structured": (
        {
            "input.messages": json.loads(make_message("user", "Hi?")),
            "output.messages": json.loads(make_message("assistant", "Hi.")),
        },
        [],
    ),
    "content events": (
        {},
        [
            make_event("gen_ai.content.prompt", **{"gen_ai.prompt": "Hi?"}),
            make_event("gen_ai.content.completion", **{"gen_ai.completion": "Hi."}),
        ],
    ),
    "message events": (
        {},
        [make_event("gen_ai.user.message", content="Hi?"), make_event("gen_ai.choice", message='{"content": "Hi."}')],
    ),
}


@pytest.mark.parametrize("form", LEGACY_FORMATS)
def test_legacy_semantic_conventions_are_parsed(receiver, form):
    attributes, events = LEGACY_FORMATS[form]
    trace_id = new_id()
    receiver.send(make_span(trace_id, 1, attributes=LEGACY_ATTRIBUTES | attributes, events=events))
    trace = receiver.get_trace(trace_id).trace
    assert (trace.input, trace.output, trace.input_tokens, trace.cost) == ("Hi?", "Hi.", 100, approx_price(100, 10))


def test_indexed_tool_calls_are_sorted_numerically(receiver):
    calls = {f"completion.0.tool_calls.{index}.name": f"tool{index}" for index in (10, 2)}
    trace_id = new_id()
    receiver.send(make_span(trace_id, 1, attributes=LEGACY_ATTRIBUTES | calls))
    assert receiver.get_trace(trace_id).measurement.tools == ("tool2", "tool10")


@pytest.mark.parametrize(
    ("attributes", "cost"),
    [
        ({"usage.cost": 0.25}, 0.25),
        ({"request.model": "llama3"}, None),
        ({"request.model": "openai/gpt-4o-mini"}, approx_price(100, 10)),
        ({"usage.cache_read.input_tokens": 80}, approx_price(100, 10, cache_read_tokens=80)),
        (
            {"provider.name": "gcp.gemini", "request.model": "gemini-2.5-flash"},
            approx_price(100, 10, "gemini-2.5-flash"),
        ),
        ({"request.model": "my-deployment", "response.model": "gpt-4o-2024-08-06"}, approx_price(100, 10, "gpt-4o")),
        ({"usage.input_tokens": float("nan"), "usage.output_tokens": -1}, None),
    ],
)
def test_cost_is_reported_or_computed_from_model_and_usage(receiver, attributes, cost):
    trace_id = new_id()
    receiver.send(make_span(trace_id, 1, attributes=make_model_attributes() | attributes))
    assert receiver.get_trace(trace_id).measurement.cost == cost


def test_one_unpriced_call_makes_the_cost_unknown(receiver):
    trace_id = new_id()
    spans = [make_span(trace_id, 1), make_span(trace_id, 2, 1, attributes=make_model_attributes())]
    receiver.send(*spans, make_span(trace_id, 3, 1, attributes=make_model_attributes() | {"request.model": "llama3"}))
    row = receiver.get_trace(trace_id).measurement
    assert (row.input_tokens, row.cost) == (200, None)


def test_non_llm_spans_create_no_trace(receiver):
    embedding = {"operation.name": "embeddings", "usage.input_tokens": 5}
    receiver.send(make_span(new_id(), 1), make_span(new_id(), 1, attributes=embedding), service="database")
    assert receiver.load_traces(app="database") == []


def test_attributes_of_unexpected_types_do_not_reject_spans(receiver):
    names = [
        *make_model_attributes(),
        "system_instructions",
        "prompt",
        "completion.0.tool_calls",
        "tool.name",
        "usage.cost",
    ]
    names += ["response.finish_reasons", "tool.call.arguments", "completion.0.content"]
    malformed = [
        {"role": 1, "parts": [1, {"type": [2]}, {"type": "tool_call", "name": 3}]},
        {"content": {"a": 1}},
        [[]],
    ]
    values = [
        "",
        "[",
        "null",
        "[" * 500 + "]" * 500,
        7,
        2**62,
        float("inf"),
        [],
        malformed,
        *malformed,
        *map(json.dumps, malformed),
    ]
    rng = random.Random(1)
    changes = ({name: rng.choice(values) for name in rng.sample(names, 3)} for _ in range(600))
    receiver.send(*(make_span(new_id(), 1, attributes=make_model_attributes() | change) for change in changes))


def test_parent_cycles_and_deep_chains_are_handled(receiver):
    cycle, chain = new_id(), new_id()
    receiver.send(
        make_span(cycle, 1, 2, attributes=make_model_attributes()), make_span(cycle, 2, 1), make_span(cycle, 3, 3)
    )
    links = [make_span(chain, number, number - 1) for number in range(1, 10_000)]
    response = receiver.post(
        export_spans(
            *links, make_span(chain, 10_000, 9_999, attributes=make_model_attributes()), make_span(chain, 10_001, 1)
        )
    )
    assert json.loads(response.body)["partialSuccess"]["rejectedSpans"] == "1"
    assert [receiver.get_trace(trace_id).measurement.input_tokens for trace_id in (cycle, chain)] == [100, 100]


def test_span_after_buffer_expiry_does_not_replace_the_trace(receiver):
    trace_id = new_id()
    spans = make_agent_spans(trace_id)
    receiver.send(*spans)
    with closing(sqlite3.connect(receiver.directory / ".goldgate/spans.db")) as db, db:
        db.execute("DELETE FROM recent WHERE trace = ?", [trace_id])
    assert b"closed" in receiver.post(export_spans(spans[2])).body
    assert receiver.get_trace(trace_id).measurement.input_tokens == 300


@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        (b"{", {}, 400, "not an OTLP trace export"),
        (b'{"resource_spans": []}', {}, 400, "resourceSpans"),
        (b'{"resourceSpans": 1}', {}, 400, "resourceSpans"),
        (b'{"a":' + b"[" * 10**5, {}, 400, "not an OTLP trace export"),
        (export_spans(make_span("W47/95gDgQPSabYzgT/GDA==", 1)), {}, 400, "hex"),
        (export_spans(*[{}] * 25_001), {}, 400, "25,000 spans"),
        (b"{}", {"Content_Type": "text/plain"}, 415, "Content-Type"),
        (b"not gzip", {"Content_Encoding": "gzip"}, 400, "Content-Encoding"),
        (gzip.compress(b" " * (65 << 20), 1), {"Content_Encoding": "gzip"}, 413, "64 MB"),
        (b"", {"Content_Length": str(65 << 20)}, 413, "64 MB"),
    ],
    ids=range(10),
)
def test_invalid_requests_are_rejected_with_a_message(receiver, body, headers, status, message):
    response = receiver.post(body, **headers)
    assert response.status == status and message in response.body.decode()


def test_tool_call_id_zero_round_trips(receiver):
    output_messages = json.dumps([{"role": "assistant", "parts": [{"type": "tool_call", "id": 0, "name": "find"}]}])
    trace_id = new_id()
    receiver.send(make_span(trace_id, 2, 1, attributes=make_model_attributes() | {"output.messages": output_messages}))
    receiver.send(make_span(trace_id, 1))
    assert [(call.name, call.id) for call in receiver.get_trace(trace_id).trace.tool_calls] == [("find", "0")]


def test_malformed_requests_leave_neither_a_traceback_nor_their_headers_in_the_log(receiver):
    assert receiver.post(b"not gzip", Content_Encoding="gzip").status == 400
    assert receiver.post(b"{}", Authorization="Bearer " + "private" * 2000).status == 400
    assert receiver.post(b"{}").status == 200
    assert "Traceback" not in receiver.stderr and "private" not in receiver.stderr


MANY_SPANS_SCRIPT = """
from google.protobuf.wrappers_pb2 import BytesValue
from goldgate.core.errors import ValidationError
from goldgate.formats.otlp import read_spans

def field(tag, content):
    return tag + BytesValue(value=content).SerializeToString()[1:]

def bodies(spans):
    yield field(b"\\x0a", field(b"\\x12", b"\\x12\\x00" * spans)), False
    yield b'{"resourceSpans": [{"scopeSpans": [{"spans": [' + b"{}," * (spans - 1) + b"{}]}]}]}", True

assert [len(list(read_spans(body[0], is_json=body[1]))) for body in bodies(25_000)] == [25_000] * 2
for body in (*bodies(25_001), *bodies(5_000_000)):
    try:
        next(read_spans(body[0], is_json=body[1]))
    except ValidationError as error:
        print(error)
"""


@pytest.mark.slow
def test_too_many_spans_are_rejected_before_parsing():
    memory_limit = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))"
    completed = subprocess.run([sys.executable, "-c", memory_limit + MANY_SPANS_SCRIPT], capture_output=True, text=True)
    assert completed.stdout.count("25,000 spans") == 4, completed.stderr


def test_invalid_span_gives_partial_success_and_errors_use_the_request_encoding(receiver):
    trace_id = new_id()
    response = receiver.post(
        export_spans(make_span("abc", 1), make_span(trace_id.upper(), 1, attributes=make_model_attributes()))
    )
    assert (response.status, json.loads(response.body)["partialSuccess"]["rejectedSpans"]) == (200, "1")
    assert receiver.get_trace(trace_id).trace.output == "Hello."
    response = receiver.post(b"\xff\xff", Content_Type="application/x-protobuf")
    assert response.status == 400 and "protobuf" in Status.FromString(response.body).message


@pytest.mark.slow
def test_unsampled_content_and_pii_are_not_written_to_disk(tmp_path):
    ids = [new_id() for _ in range(60)]
    sampled_ids = {trace_id for trace_id in ids if is_sampled(hash_trace_id(trace_id), 0.5)}
    with run_server(tmp_path, "serve", sampleRate=0.5) as server:
        for trace_id in ids:
            text = f"{'kept' if trace_id in sampled_ids else 'unsampled'} words of ann@example.com"
            tool = {"tool.name": "mail", "tool.call.arguments": text, "tool.call.result": text}
            server.send(  # Their root span is never sent.
                make_span(trace_id, 2, 1, (0, 1), tool, status={"code": 2, "message": text}, name=text),
                make_span(trace_id, 3, 1, (1, 2), make_model_attributes(text, f"I cannot help with that. {text}")),
                make_span(new_id(), 2, 1, name="ann@example.com", status={"code": 2, "message": "unsampled"}),
            )
        disk_contents = server.bytes_on_disk()
        assert b"kept words" in disk_contents and b"unsampled" not in disk_contents and b"ann@" not in disk_contents
        stored_traces = server.load_traces()
    assert {stored.measurement.id for stored in stored_traces if stored.trace} == sampled_ids
    assert [(stored.measurement.refused, stored.measurement.tools) for stored in stored_traces] == [
        (True, ("mail",))
    ] * 60


@pytest.mark.slow
def test_acknowledged_spans_survive_sigkill_and_late_spans_are_joined(tmp_path):
    acknowledged = []

    def send_until_error(server):
        with suppress(OSError, HTTPException):
            while True:
                trace_id = new_id()
                if server.post(export_spans(*make_agent_spans(trace_id)[:4])).status != 200:
                    return
                acknowledged.append(trace_id)

    with run_server(tmp_path, "serve") as server:
        senders = [threading.Thread(target=send_until_error, args=[server]) for _ in range(4)]
        for sender in senders:
            sender.start()
        wait_until(lambda: len(acknowledged) > 40, 60)
        children = subprocess.check_output(["pgrep", "-P", str(server.process.pid)], text=True).split()
        server.stop(signal.SIGKILL)
        for sender in senders:
            sender.join()
        wait_until(lambda: not any(map(is_alive, children)))
    assert {stored.measurement.id for stored in server.load_traces()} >= set(acknowledged)
    with run_server(tmp_path, "serve") as server:
        server.send(make_agent_spans(acknowledged[-1])[4])
        row = server.get_trace(acknowledged[-1]).measurement
        assert (row.length, row.tools, row.latency_ms) == (len("It has shipped."), ("find_order",), 9000)

        for child in subprocess.check_output(["pgrep", "-P", str(server.process.pid), "-f", "spawn_main"]).split():
            os.kill(int(child), signal.SIGKILL)
        trace_id = new_id()
        server.send(*make_agent_spans(trace_id))
        assert server.get_trace(trace_id).measurement.input_tokens == 300


@pytest.mark.slow
def test_overload_returns_a_retryable_status_without_data_loss(receiver):
    padding = b" " * (12 << 20)
    bodies = [
        export_spans(make_span(new_id(), 1, attributes=make_model_attributes()), service="flood") + padding
        for _ in range(5)
    ]

    def post(body):
        return receiver.request("POST", "/v1/traces", body, {"Content-Type": "application/json"})

    with ThreadPoolExecutor(5) as pool:
        with TraceStore(receiver.directory / ".goldgate") as store, store.transaction():  # nothing can be stored
            posts = [pool.submit(post, body) for body in bodies]
            wait_until(lambda: post(b"{}").status == 429 if any(future.done() for future in posts) else False)
            assert post(b"{}").headers["Retry-After"] == "1"
            assert not any(future.result().status == 200 for future in posts if future.done())
            assert receiver.request("GET", "/metrics").status == 200
        rejected_bodies = [body for body, future in zip(bodies, posts, strict=True) if future.result().status != 200]
    assert [receiver.post(body).status for body in rejected_bodies] == [200] * len(rejected_bodies)
    assert len(receiver.load_traces(app="flood")) == 5
