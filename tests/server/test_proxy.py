"""`goldgate proxy` forwards unchanged, and records."""

import asyncio
import gzip
import json
import queue
import signal
import threading
import uuid
from http.client import IncompleteRead
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import brotli
import openai
import pytest
from aiohttp.test_utils import TestClient, TestServer
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import Response
from yarl import URL

from goldgate.server.proxy import create_proxy_app
from tests.support.live_traffic import run_server
from tests.support.project import UNREACHABLE_URL, RecordedRequest, make_chat_response, wait_until

API_KEY = "plainwordsfortheupstream"
CHAT_PATH = "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "Mail ann@example.com"}]
STREAM_HEADERS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


class UpstreamHandler(BaseHTTPRequestHandler):
    """Writes the bytes in its server's `script`, as they are queued. None ends a response."""

    protocol_version = "HTTP/1.1"

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(RecordedRequest(self.command, self.path, dict(self.headers), body))
        while (part := self.server.script.get(timeout=60)) is not None:
            part(self) if callable(part) else self.wfile.write(part)

    do_GET = do_POST = do_DELETE = handle_request  # noqa: N815


@pytest.fixture(scope="module")
def upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), UpstreamHandler) as server:
        server.requests = []
        server.script = queue.Queue()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.enqueue = lambda *parts: [server.script.put(part) for part in parts]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream):
    with run_server(
        tmp_path_factory.mktemp("proxy"), "proxy", "--upstream", f"{upstream.url}/api/v1", sampleRate=1
    ) as server:
        yield server


@pytest.fixture
def client(proxy):
    """Yield an OpenAI client with a unique app name. Its `wait_for_traces` returns that app's traces."""
    app = uuid.uuid4().hex[:6] + "-app"
    with openai.OpenAI(
        base_url=proxy.url, api_key=API_KEY, max_retries=0, default_headers={"X-Goldgate-App": app}
    ) as openai_client:
        openai_client.wait_for_traces = lambda count=1: [
            stored.trace for stored in proxy.wait_for_traces(count, app=app)
        ]
        yield openai_client


def encode_response(body, status="200 OK", headers="Content-Type: application/json\r\n"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(data)}\r\n\r\n".encode() + data


def encode_chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def encode_event(data):
    return encode_chunk(b"data: %s\n\n" % json.dumps(data).encode())


def encode_delta(finish=None, usage=None, **fields):
    choices = [] if usage else [{"index": 0, "delta": fields, "finish_reason": finish}]
    data = {
        "id": "c",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": "m",
        "choices": choices,
        "usage": usage,
    }
    ChatCompletionChunk.model_validate(data)
    return encode_event(data)


STREAM_END = encode_chunk(b"data: [DONE]\n\n") + encode_chunk(b"")


def close_connection(handler):
    handler.close_connection = True


@pytest.mark.parametrize(
    ("coding", "compress"), [("identity", bytes), ("gzip", gzip.compress), ("br", brotli.compress)]
)
@pytest.mark.slow
def test_a_completion_is_recorded(client, upstream, coding, compress):
    headers = f"Content-Type: application/json\r\nContent-Encoding: {coding}\r\n"
    upstream.enqueue(
        encode_response(compress(json.dumps(make_chat_response("Sent.", usage=(1000, 100))).encode()), headers=headers),
        None,
    )
    assert client.chat.completions.create(model="gpt-4o-mini", messages=MESSAGES).choices[0].message.content == "Sent."
    (trace,) = client.wait_for_traces()
    assert (trace.input, trace.output, trace.model, trace.error) == ("Mail [email]", "Sent.", "gpt-4o-mini", None)
    assert (trace.input_tokens, trace.output_tokens, trace.cost) == (1000, 100, pytest.approx(0.00021))
    assert (upstream.requests[-1].path, upstream.requests[-1].headers["Authorization"]) == (
        f"/api{CHAT_PATH}",
        f"Bearer {API_KEY}",
    )


@pytest.mark.parametrize("status", ["200 Fine", "307 Moved", "429 Slow Down"])
def test_requests_and_responses_are_forwarded_unchanged(proxy, upstream, status):
    body, response_body = gzip.compress(b'{ "odd":  1.0 }'), gzip.compress(bytes(range(256)))
    headers = [("Content-Encoding", "gzip"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Date", "today")]
    headers += [("Location", f"{upstream.url}/elsewhere"), ("Retry-After", "7")]
    upstream.enqueue(
        encode_response(response_body, status, "".join(f"{name}: {value}\r\n" for name, value in headers)), None
    )
    request_headers = {
        "Content-Encoding": "gzip",
        "Accept-Encoding": "zstd",
        "X-Own": "1",
        "Content-Length": str(len(body)),
    }
    response = proxy.request(
        "POST", "/v1/files/a%2Fb%20c?x=%26+&x=2", body, request_headers | {"Connection": "X-Hop", "X-Hop": "1"}
    )
    request = upstream.requests[-1]
    assert (request.path, request.body) == ("/api/v1/files/a%2Fb%20c?x=%26+&x=2", body)
    assert request.headers == request_headers | {"Host": upstream.url.removeprefix("http://")}
    assert (f"{response.status} {response.reason}", response.body) == (status, response_body)
    assert response.getheaders() == [*headers, ("Content-Length", str(len(response_body)))]


def test_stream_is_not_buffered_and_tool_call_deltas_are_merged(client, upstream):
    def encode_tool_call(index, arguments, name=None):
        identity = {"id": f"id{index}", "type": "function"} if name else {}
        return encode_delta(
            tool_calls=[{"index": index, **identity, "function": {"name": name, "arguments": arguments}}]
        )

    upstream.enqueue(STREAM_HEADERS, encode_delta(content="Let me "))
    stream = client.chat.completions.create(model="m", messages=MESSAGES, stream=True)
    assert next(stream).choices[0].delta.content == "Let me "  # The rest is not queued yet.
    upstream.enqueue(
        encode_delta(content="look."),
        encode_tool_call(0, '{"city"', "weather"),
        encode_tool_call(1, "{}", "time"),
        encode_tool_call(0, ': "Oslo"}'),
    )
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    upstream.enqueue(encode_delta("tool_calls"), encode_delta(usage=usage), STREAM_END, None)
    assert len(list(stream)) == 6
    (trace,) = client.wait_for_traces()
    assert (trace.output, trace.input_tokens, trace.output_tokens, trace.error) == ("Let me look.", 7, 3, None)
    assert [(call.name, call.arguments) for call in trace.tool_calls] == [("weather", {"city": "Oslo"}), ("time", {})]


def test_responses_api_calls_are_recorded(client, upstream):
    text = {"type": "output_text", "text": "Looking.", "annotations": []}
    details = {"cached_tokens": 0, "cache_write_tokens": 0}
    response = {"id": "r", "object": "response", "created_at": 0, "model": "m", "status": "completed", "tools": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    response["usage"] = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13, "input_tokens_details": details}
    response["usage"]["output_tokens_details"] = {"reasoning_tokens": 1}
    response["output"] = [
        {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]},
        {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"city": "Oslo"}'},
    ]
    Response.model_validate(response)
    upstream.enqueue(encode_response(response), None)
    assert client.responses.create(model="m", input="Weather?", instructions="Be brief.").output_text == "Looking."
    upstream.enqueue(
        STREAM_HEADERS, encode_event({"type": "response.completed", "response": response}), encode_chunk(b""), None
    )
    messages = [{"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]}]
    assert len(list(client.responses.create(model="m", input=messages, instructions="Be brief.", stream=True))) == 1
    for trace in client.wait_for_traces(2):
        assert trace.input == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
        assert (trace.output, trace.input_tokens, trace.output_tokens) == ("Looking.", 9, 4)
        assert [(call.name, call.arguments) for call in trace.tool_calls] == [("weather", {"city": "Oslo"})]


def test_errors_are_recorded_without_the_key(client, proxy, upstream):
    upstream.enqueue(encode_response({"error": {"message": f"{API_KEY} is wrong"}}, "401 Unauthorized"), None)
    with pytest.raises(openai.AuthenticationError, match=API_KEY):
        client.chat.completions.create(model="m", messages=MESSAGES)
    upstream.enqueue(
        STREAM_HEADERS,
        encode_delta(content="So"),
        encode_event({"error": {"message": "overloaded"}}),
        encode_chunk(b""),
        None,
    )
    with pytest.raises(openai.APIError):
        list(client.chat.completions.create(model="m", messages=MESSAGES, stream=True))
    upstream.enqueue(encode_response(b"<html>"), None)
    client.chat.completions.with_raw_response.create(model="m", messages=MESSAGES)
    errors = [trace.error for trace in client.wait_for_traces(3)]
    assert errors == ["HTTP 401: [redacted] is wrong", "overloaded", "the answer is not in OpenAI's format"]
    assert API_KEY.encode() not in proxy.bytes_on_disk() and API_KEY not in proxy.stderr


def test_upstream_disconnect_truncates_the_client_stream(proxy, upstream):
    upstream.enqueue(STREAM_HEADERS, encode_delta(content="Half"), close_connection, None)
    with pytest.raises(IncompleteRead, match="read"):
        proxy.request("POST", CHAT_PATH, b"{}", {"X-Goldgate-App": "broken"})
    assert "upstream disconnected" in proxy.wait_for_traces(1, app="broken")[0].trace.error


def test_client_disconnect_closes_the_upstream_connection(client, upstream):
    ended = queue.Queue()
    upstream.enqueue(
        STREAM_HEADERS,
        encode_delta(content="One"),
        lambda handler: ended.put(handler.rfile.read(1)),
        close_connection,
        None,
    )
    with client.chat.completions.create(model="m", messages=MESSAGES, stream=True) as stream:
        next(stream)
    assert ended.get(timeout=60) == b""
    assert "client disconnected" in client.wait_for_traces()[0].error


@pytest.mark.parametrize(
    ("target", "expected_path"),
    [
        ("/models", "/models"),
        ("/api/v1/models", "/models"),
        ("/v1x", "/v1x"),
        ("/@{other}/x", "/@{other}/x"),
        ("http://{other}/v1/x", "/x"),
        ("//{other}/x", "//{other}/x"),
    ],
)
def test_a_request_cannot_name_another_host(proxy, upstream, server, target, expected_path):
    other_host = server.url.removeprefix("http://")
    upstream.enqueue(encode_response({}), None)
    assert proxy.request("GET", target.format(other=other_host), headers={"Host": other_host}).status == 200
    assert (upstream.requests[-1].path, server.requests) == ("/api/v1" + expected_path.format(other=other_host), [])


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/v1/../../admin", {}, 400),
        ("/v1/%2e%2e/admin", {}, 400),
        (CHAT_PATH, {"Origin": "https://pages.example"}, 403),
        (CHAT_PATH, {"Sec-Fetch-Site": "cross-site"}, 403),
        (CHAT_PATH, {"Host": "rebound.example"}, 403),
    ],
)
def test_path_traversal_and_cross_origin_requests_are_rejected(proxy, upstream, path, headers, status):
    before = len(upstream.requests)
    assert (proxy.request("POST", path, b"{}", headers).status, len(upstream.requests)) == (status, before)


@pytest.mark.slow
def test_forwarding_continues_when_recording_fails(tmp_path, server):
    (tmp_path / ".goldgate").write_text("a file where the directory should be")
    with run_server(tmp_path, "proxy", "--upstream", server.url) as proxy:
        client = openai.OpenAI(base_url=proxy.url, api_key=API_KEY)
        for _ in range(2):
            assert client.chat.completions.create(model="m", messages=MESSAGES).choices[0].message.content
            wait_until(lambda: "Recording failed" in proxy.stderr, 60)
    assert [request.path for request in server.requests] == [CHAT_PATH, CHAT_PATH] and proxy.stderr.count(
        "Recording failed"
    ) == 1


@pytest.mark.slow
def test_unreachable_upstream_returns_502_and_shutdown_flushes_traces(tmp_path):
    with run_server(tmp_path, "proxy", "--upstream", UNREACHABLE_URL, "--app", "shop", sampleRate=0) as proxy:
        response = proxy.request("POST", CHAT_PATH, json.dumps({"model": "m", "messages": MESSAGES}))
        proxy.stop(signal.SIGINT)
    assert response.status == 502 and UNREACHABLE_URL in json.loads(response.body)["error"]["message"]
    (stored,) = proxy.load_traces()
    assert (stored.measurement.app, stored.measurement.model, stored.measurement.failed) == ("shop", "m", True)
    assert stored.trace is None and proxy.process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--upstream", "localhost"], "not a URL"),
        (["--upstream", "http://me:pass@127.0.0.1:9"], "no password"),
        (["--upstream", UNREACHABLE_URL, "--host", "0.0.0.0"], "GOLDGATE_TOKEN"),
    ],
)
@pytest.mark.slow
def test_invalid_options_are_usage_errors(project, arguments, message):
    completed = project.run_cli("proxy", *arguments, env={"GOLDGATE_TOKEN": ""})
    assert completed.returncode == 1 and message in completed.stderr


def test_token_is_required_and_not_forwarded(tmp_path, server):
    async def get_statuses():
        async with TestClient(TestServer(create_proxy_app(URL(server.url), tmp_path, None, "token"))) as client:
            return [
                (await client.get("/v1/models", headers={"X-Goldgate-Token": token})).status for token in ("", "token")
            ]

    server.reply = {}
    assert asyncio.run(get_statuses()) == [401, 200]
    assert ["x-goldgate-token" in request.headers for request in server.requests] == [False]
