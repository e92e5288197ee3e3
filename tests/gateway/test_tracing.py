import asyncio
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from gateway.metrics import spans as spans_module
from tests.support import otlp
from tests.support.rig import ask, until

TRACE_ID, CLIENT_SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACED = {"traceparent": f"00-{TRACE_ID}-{CLIENT_SPAN}-01"}


@pytest.fixture
def spans(monkeypatch):
    with otlp.receiver() as (url, received):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
        yield received


async def root_of(spans):
    await until(lambda: any(span.name.startswith("/") for span in spans))
    (root,) = (span for span in spans if span.name.startswith("/"))
    return root


async def test_each_phase_has_a_span_below_the_clients(spans, rig):
    gateway = await rig.gateway(*await rig.simulated(1))
    headers = TRACED | {"x-request-id": "r-1", "x-session-id": "s-1"}
    reply = await gateway.post(ask("A private question"), headers=headers)
    root = await root_of(spans)
    assert (root.service, root.trace_id, root.parent_id) == ("warmgate", TRACE_ID, CLIENT_SPAN)
    assert root.attributes["warmgate.request_id"] == "r-1"
    below = sorted((s for s in spans if s.parent_id == root.id), key=lambda s: s.ended_ns)
    assert [s.name for s in below] == ["parse", "queue", "prepare", "schedule", "chat simulated"]
    assert all(root.started_ns <= s.started_ns <= s.ended_ns <= root.ended_ns for s in below)
    attempt = below[-1].attributes
    assert attempt["gen_ai.usage.input_tokens"] == reply.json["usage"]["prompt_tokens"]
    assert (attempt["gen_ai.operation.name"], attempt["gen_ai.conversation.id"]) == ("chat", "s-1")
    assert "private" not in repr(spans)


async def test_each_attempt_is_its_workers_parent(spans, rig):
    workers = [await rig.stub(), await rig.stub()]
    gateway, parents, answer = await rig.gateway(*workers), [], workers[0].reply

    async def fail_once(request):
        parents.append(request.headers["traceparent"].split("-")[2])
        return web.json_response({}, status=500) if len(parents) == 1 else await answer(request)

    for worker in workers:
        worker.reply = fail_once
    assert (await gateway.post(ask())).status == 200
    root = await root_of(spans)
    attempts = [(s.id, s.parent_id, s.failed) for s in spans if s.name.startswith("chat")]
    assert attempts == [(parents[0], root.id, True), (parents[1], root.id, False)]
    assert (root.parent_id, root.failed) == ("", False)


async def test_an_attempt_names_the_prefiller_that_it_asked(spans, rig):
    decoder, prefiller = await rig.stub(), await rig.stub()
    gateway = await rig.gateway(decoder, prefill_workers=[prefiller.url], split="always")
    await gateway.post(ask())
    await root_of(spans)
    (attempt,) = (span for span in spans if span.name.startswith("chat"))
    assert attempt.attributes["warmgate.prefill_worker"] == prefiller.url


async def test_a_clients_choice_not_to_sample_holds(spans, rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    await gateway.post(ask(), headers={"traceparent": f"00-{TRACE_ID}-{CLIENT_SPAN}-00"})
    await gateway.post(ask())
    assert (await root_of(spans)).trace_id != TRACE_ID
    assert worker.received[0].headers["traceparent"].split("-")[1::2] == [TRACE_ID, "00"]


async def test_spans_can_go_by_grpc(monkeypatch, rig):
    spans = []

    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, _):
            spans.extend(otlp.spans_of(request))
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(rig.enter_context(ThreadPoolExecutor(1)))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    rig.callback(server.stop, 0)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "front")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    await (await rig.gateway(await rig.stub())).post(ask())
    assert (await root_of(spans)).service == "front"


async def test_requests_end_while_the_collector_hangs(monkeypatch, rig):
    collector = socket.create_server(("127.0.0.1", 0))
    collector.setblocking(False)
    url = f"http://127.0.0.1:{collector.getsockname()[1]}"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    with collector:
        process, gateway = await rig.process("--worker", (await rig.stub()).url)
        assert await answers(gateway)
        export, _ = await asyncio.get_running_loop().sock_accept(collector)
        with export:
            assert [(await gateway.post(ask())).status for _ in range(20)] == [200] * 20
            process.process.terminate()
            assert await asyncio.to_thread(process.process.wait, 60) == 0


async def answers(gateway):
    return (await gateway.post(ask())).status == 200


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")]
)
async def test_tracing_can_be_turned_off(spans, monkeypatch, rig, name, value):
    monkeypatch.setenv(name, value)
    worker = await rig.stub()
    await (await rig.gateway(worker)).post(ask(), headers=TRACED)
    assert worker.received[0].headers["traceparent"] == TRACED["traceparent"]


async def test_without_the_extra_the_gateway_says_so_and_serves(spans, monkeypatch, rig, caplog):
    monkeypatch.setitem(sys.modules, spans_module.__name__, None)
    assert await answers(await rig.gateway(await rig.stub()))
    assert "warmgate[tracing]" in caplog.records[0].fields["problem"]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("OTEL_BSP_MAX_QUEUE_SIZE", "100", "max_queue_size"),
        ("OTEL_BSP_SCHEDULE_DELAY", "-1", "schedule_delay"),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
    ],
)
async def test_a_bad_value_turns_tracing_off(spans, monkeypatch, rig, caplog, name, value, cause):
    monkeypatch.setenv(name, value)
    assert await answers(await rig.gateway(await rig.stub()))
    (logged,) = (record for record in caplog.records if record.msg == "tracing_off")
    assert cause in logged.fields["problem"]


async def test_a_propagator_that_is_not_installed_turns_tracing_off(spans, monkeypatch, rig):
    monkeypatch.setenv("OTEL_PROPAGATORS", "tracecontext,baggage,b3")
    process, gateway = await rig.process("--worker", (await rig.stub()).url)
    assert await answers(gateway)
    assert "b3" in process.events("tracing_off")[0]["problem"]
