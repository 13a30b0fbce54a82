"""An agent traced by OpenTelemetry. Arguments: `batch` or `each`, then instrumentations.

The standard variables say where its model is and where its spans go.
"""

import importlib
import json
import sys
from typing import Any

from openai import OpenAI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

LIBRARIES = {
    "openllmetry": "opentelemetry.instrumentation.openai",
    "openinference": "openinference.instrumentation.openai",
}
TOOLS: Any = [{"type": "function", "function": {"name": "lookup_order", "parameters": {}}}]


def work(tracer: trace.Tracer) -> None:
    client = OpenAI()
    messages: list[Any] = [{"role": "user", "content": "Where is order 7?"}]
    while True:
        reply = client.chat.completions.create(model="gpt", messages=messages, tools=TOOLS)
        said = reply.choices[0].message.model_dump(exclude_none=True)
        if not said.get("tool_calls"):
            return
        messages.append(said)
        for call in said["tool_calls"]:
            result = json.dumps({"city": "Oslo"})
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call["function"]["name"],
                "gen_ai.tool.call.id": call["id"],
                "gen_ai.tool.call.arguments": call["function"]["arguments"],
                "gen_ai.tool.call.result": result,
            }
            with tracer.start_as_current_span("execute_tool", attributes=attributes):
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def main(processor: str, *libraries: str) -> None:
    provider = TracerProvider()
    kind = BatchSpanProcessor if processor == "batch" else SimpleSpanProcessor
    provider.add_span_processor(kind(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    for library in libraries:
        importlib.import_module(LIBRARIES[library]).OpenAIInstrumentor().instrument()
    tracer = trace.get_tracer("clerk")
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}
    with tracer.start_as_current_span("invoke_agent clerk", attributes=attributes):
        work(tracer)
    provider.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
