"""Time the OTLP receiver, the proxy and the `trace` decorator: `python bench/capture.py [--seconds 20]`."""

import argparse
import contextlib
import http.client
import json
import multiprocessing
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from goldgate.production.storage.store import TraceStore

WORDS = ["order", "refund", "the", "shipped", "invoice", "please", "on", "Tuesday", "and", "your", "parcel", "42"]
SPANS_PER_BATCH = 512  # OpenTelemetry's default
SENDER_COUNT = 3


class RequestTiming(NamedTuple):
    """The status of a response, and the milliseconds until the first and the last byte of its body."""

    status: int
    first_byte_ms: float
    total_ms: float


@contextlib.contextmanager
def start_server(*arguments):
    """Start a Goldgate server command on a free port, and yield its URL, its process and its store directory."""
    with tempfile.TemporaryDirectory() as home:
        process = subprocess.Popen(
            [sys.executable, "-m", "goldgate", *arguments, "--port", "0"],
            cwd=home,
            env=os.environ | {"GOLDGATE_HOME": home},
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        try:
            yield process.stdout.readline().split()[-1], process, Path(home)
        finally:
            process.terminate()
            process.wait()


def open_connection(url):
    return http.client.HTTPConnection(urlsplit(url).netloc)


def time_request(connection, method, path, body=None, *, content_type="application/json"):
    start_time = time.perf_counter()
    connection.request(method, path, body, {"Content-Type": content_type})
    response = connection.getresponse()
    response.read(1)
    first_byte_time = time.perf_counter()
    response.read()
    end_time = time.perf_counter()
    return RequestTiming(response.status, (first_byte_time - start_time) * 1000, (end_time - start_time) * 1000)


def generate_text(word_count):
    return " ".join(random.choices(WORDS, k=word_count))


def generate_messages(role, word_count):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": generate_text(word_count)}]}])


def generate_span_attributes(span_index):
    """Return the `gen_ai.` attributes of the span at `span_index` in its trace, without that prefix."""
    if span_index == 1:
        return {"operation.name": "execute_tool", "tool.name": "search"}
    if span_index == 3:
        return {"operation.name": "invoke_agent", "agent.name": "clerk"}
    return {
        "operation.name": "chat",
        "provider.name": "openai",
        "request.model": "gpt-4o-mini",
        "usage.input_tokens": random.randint(50, 900),
        "usage.output_tokens": random.randint(5, 200),
        "input.messages": generate_messages("user", 250),
        "output.messages": generate_messages("assistant", 80),
    }


def build_export_request(spans_per_trace):
    """Return an OTLP export request without trace ids, and its spans.

    A trace of 1 span is a model call. A trace of 4 spans is an agent with two model calls and a tool call.
    A model call has about 2 kB of text.
    """
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for batch_index in range(SPANS_PER_BATCH):
        span_index = batch_index % spans_per_trace
        is_root = span_index == spans_per_trace - 1
        span = spans.add(span_id=bytes([span_index + 1] * 8), start_time_unix_nano=time.time_ns())
        span.end_time_unix_nano = span.start_time_unix_nano + random.randint(10**8, 10**9)
        span.parent_span_id = b"" if is_root else bytes([spans_per_trace] * 8)
        for name, value in generate_span_attributes(span_index).items():
            value_field = "int_value" if isinstance(value, int) else "string_value"
            setattr(span.attributes.add(key=f"gen_ai.{name}").value, value_field, value)
    return request, spans


def post_batch(connection, body):
    """Post one OTLP batch, retrying each second while the server responds with 429 or 503."""
    while True:
        timing = time_request(connection, "POST", "/v1/traces", body, content_type="application/x-protobuf")
        if timing.status not in (429, 503):
            break
        time.sleep(1)
    assert timing.status == 200, timing.status


def send_spans(url, spans_per_trace, deadline):
    """Send batches without pause until `deadline`, at least one, and return the number of acknowledged spans."""
    connection = open_connection(url)
    request, spans = build_export_request(spans_per_trace)
    span_count = 0
    while span_count == 0 or time.monotonic() < deadline:
        for index, span in enumerate(spans):
            span.trace_id = spans[index - 1].trace_id if index % spans_per_trace else os.urandom(16)
        post_batch(connection, request.SerializeToString())
        span_count += SPANS_PER_BATCH
    return span_count


def poll_home_page(url, stop_event):
    """Request the home page every 0.1 s until `stop_event` is set, and return the latencies in milliseconds."""
    connection = open_connection(url)
    latencies = []
    while not stop_event.wait(0.1):
        latencies.append(time_request(connection, "GET", "/").total_ms)
    return latencies


def get_child_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def benchmark_otlp(spans_per_trace, duration_seconds):
    initial_cpu_seconds = get_child_cpu_seconds()
    with start_server("serve") as (url, _, home), ThreadPoolExecutor() as pool:
        warmup_span_count = send_spans(url, spans_per_trace, deadline=0)
        stop_event = threading.Event()
        page_poller = pool.submit(poll_home_page, url, stop_event)
        start_time = time.monotonic()
        deadline = start_time + duration_seconds
        senders = [pool.submit(send_spans, url, spans_per_trace, deadline) for _ in range(SENDER_COUNT)]
        span_count = sum(sender.result() for sender in senders)
        elapsed_seconds = time.monotonic() - start_time
        stop_event.set()
        with TraceStore(home) as store:
            ((stored_count, count_with_tokens),) = store.query("SELECT count(*), count(input_tokens) FROM traces")
        latencies = page_poller.result()
    cpu_seconds = get_child_cpu_seconds() - initial_cpu_seconds
    total_span_count = span_count + warmup_span_count
    lost_count = total_span_count // spans_per_trace - min(stored_count, count_with_tokens)
    print(
        f"OTLP, {spans_per_trace} spans per trace: {span_count / elapsed_seconds:,.0f} spans/s"
        f" for {elapsed_seconds:.0f} s ({total_span_count / cpu_seconds:,.0f} per CPU second),"
        f" {lost_count} traces lost."
        f" Home page latency: median {statistics.median(latencies):.0f} ms, maximum {max(latencies):.0f} ms."
    )


async def handle_chat_completion(request):
    """Respond without delay with 50 words, in one body or streamed as one word per event."""
    usage = {"prompt_tokens": 400, "completion_tokens": 50}
    if not (await request.json())["stream"]:
        return web.json_response({"choices": [{"message": {"content": "word " * 50}}], "usage": usage})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(50):
        await response.write(b'data: {"choices": [{"index": 0, "delta": {"content": "word "}}]}\n\n')
    await response.write(b"data: %s\n\ndata: [DONE]\n\n" % json.dumps({"usage": usage}).encode())
    return response


def serve_upstream(server_socket):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle_chat_completion)
    web.run_app(app, sock=server_socket, print=None, access_log=None)


@contextlib.contextmanager
def start_upstream():
    """Start a model server and yield its base URL. Unlike the shared model stub, it supports streaming."""
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        process = multiprocessing.get_context("spawn").Process(target=serve_upstream, args=[server_socket])
        process.start()
        try:
            yield f"http://127.0.0.1:{server_socket.getsockname()[1]}/v1"
        finally:
            process.kill()
            process.join()


def measure_median_latencies(connections, body, call_count):
    """Post `body` to each of `connections` in turn, `call_count` times, and return the median timing of each."""
    timings = [[] for _ in connections]
    for _ in range(call_count):
        for connection, samples in zip(connections, timings, strict=True):
            timing = time_request(connection, "POST", "/v1/chat/completions", body)
            assert timing.status == 200, timing.status
            samples.append(timing)
    return [
        RequestTiming(
            status=200,
            first_byte_ms=statistics.median(sample.first_byte_ms for sample in samples),
            total_ms=statistics.median(sample.total_ms for sample in samples),
        )
        for samples in timings
    ]


def benchmark_proxy(call_count):
    workloads = [("2 kB prompt", 300, False), ("2 kB prompt, streamed", 300, True), ("200 kB prompt", 30_000, False)]
    with start_upstream() as upstream_url, start_server("proxy", "--upstream", upstream_url) as (url, process, home):
        connections = [open_connection(upstream_url), open_connection(url)]
        for label, word_count, is_streamed in workloads:
            messages = [{"role": "user", "content": generate_text(word_count)}]
            body = json.dumps({"model": "gpt-4o-mini", "messages": messages, "stream": is_streamed}).encode()
            direct, proxied = measure_median_latencies(connections, body, call_count)
            print(
                f"Proxy, {label}: {direct.total_ms:.2f} ms direct, {proxied.total_ms:.2f} ms proxied,"
                f" {proxied.total_ms - direct.total_ms:.2f} ms added"
                f" ({proxied.first_byte_ms - direct.first_byte_ms:.2f} ms to the first byte)."
            )
        process.terminate()
        process.wait()
        with TraceStore(home) as store:
            ((recorded_count,),) = store.query("SELECT count(*) FROM traces WHERE length = 250")
        print(f"Proxy: {recorded_count:,} of {call_count * len(workloads):,} calls recorded.")


def benchmark_decorator(call_count):
    from goldgate.production.sdk import flush_traces, trace

    with start_server("serve") as (url, _, _):
        os.environ["GOLDGATE_URL"] = url
        traced_echo = trace(lambda text: text)
        text = generate_text(300)
        start_time = time.thread_time()
        for _ in range(call_count):
            traced_echo(text)
        cpu_ms_per_call = (time.thread_time() - start_time) / call_count * 1000
        print(f"Decorator: {cpu_ms_per_call:.3f} ms of the caller's CPU time per call.")
        assert flush_traces(60)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="duration of each OTLP load test")
    parser.add_argument("--calls", type=int, default=2000, help="calls per proxy workload, and to the decorator")
    options = parser.parse_args()
    for spans_per_trace in (1, 4):
        benchmark_otlp(spans_per_trace, options.seconds)
    benchmark_proxy(options.calls)
    benchmark_decorator(options.calls)


if __name__ == "__main__":
    main()
