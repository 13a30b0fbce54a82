"""The model door beside nginx as a plain proxy, the built-in agent, and `pillion run`."""

import asyncio
import json
import resource
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from typing import Any

from bench.measures import command, timed, with_peak
from bench.row import CALLERS, SMALL, Figure, Measure, Row, Sides, at_sizes, prose, text
from bench.rows.http import recorded
from bench.wrk import wrk
from harness.dialects import APIS, Say, ToolCall, completions
from harness.lab import ENVIRONMENT, PATIENCE, Lab, free_port
from harness.node import Config, Node
from harness.peers import PROGRAMS, binary, peer
from harness.provider import event_bytes, model_bridge
from harness.recording import pointed_at

CHAT = "/v1/chat/completions"
ANSWER = Say("It arrives on Friday.")
KEEP_CONNECTIONS = "keepalive_requests 1000000000;"

# A target takes 4,096 calls at once.
MODELS = ("gpt", "gpt2", "gpt3")


def door(lab: Lab, record: bool = False) -> Sides[Measure]:
    body = request(text(SMALL - len(request(""))))
    reply = compact(completions(ANSWER, "1")[0])
    provider = nginx(lab, "1", f"default_type application/json; return 200 '{reply}';")
    bridge = model_bridge("gpt", "openai_chat", f"http://{provider}/v1")
    node = Node(lab, {"record": record, "bridges": [bridge]})

    def side(url: str) -> Measure:
        return wrk(lab, url + CHAT, node.token, body=body, expect=reply)

    ours = recorded(node, side(node.url)) if record else side(node.url)
    return Sides(ours, side(proxy(lab, provider)))


def turns(lab: Lab, size: int) -> Sides[Measure]:
    reply = completions(Say(calls=[ToolCall("look_up", {"order": 7})]), "1")[0]
    asking = compact(reply["choices"][0]["message"])

    def side(url: str, token: str) -> Measure:
        def measure(_: int) -> Figure:
            body, times, runs = bytearray(request(str(uuid.uuid4()))[:-2].encode()), [], set()
            with client(url, token) as post:
                for turn in range(size):
                    started = time.monotonic()
                    runs.add(post(CHAT, bytes(body + b"]}"), "look_up"))
                    times.append(time.monotonic() - started)
                    body += (
                        f",{asking},{compact(result('call_1', f'{turn} {prose(260)}'))}".encode()
                    )
            assert len(runs) == 1
            return Figure.of(times, size / sum(times))

        return measure

    return beside_nginx(lab, provider(lab, {"completions": whole(reply)}), side)


def parallel(lab: Lab, size: int) -> Sides[Measure]:
    calls = [ToolCall("look_up", {"order": order}, f"call_{order}") for order in range(size)]
    reply = completions(Say(calls=calls), "1")[0]
    rest = [reply["choices"][0]["message"], *(result(call.id, prose(100)) for call in calls)]
    added = f",{compact(rest)[1:]}}}".encode()

    def side(url: str, token: str) -> Measure:
        def task() -> None:
            body = request(str(uuid.uuid4())).encode()
            with client(url, token) as post:
                assert post(CHAT, body, "call_0") == post(CHAT, body[:-2] + added, ANSWER.text)

        return timed(task, each=size)

    replies = {"completions": whole(reply), "completions.next": whole(completions(ANSWER, "2")[0])}
    return beside_nginx(lab, provider(lab, replies), side)


def large(lab: Lab, size: int) -> Sides[Measure]:
    body = request(prose(size << 20), "claude")

    def side(url: str, token: str) -> Measure:
        return wrk(lab, f"{url}/v1/messages", token, body=body, expect=ANSWER.text, callers=2)

    replies = {"messages": whole(APIS["messages"](ANSWER, "1")[0])}
    return beside_nginx(lab, provider(lab, replies), side)


def events(lab: Lab, size: int) -> Sides[Measure]:
    said = Say("Größe 届きます " * (size // 2) + "Friday")
    replies = {api: streamed(write(said, "1")[1]) for api, write in APIS.items()}

    def side(url: str, token: str) -> Measure:
        def each_api() -> None:
            with client(url, token) as post:
                for path, model in (
                    (CHAT, "gpt"),
                    ("/v1/responses", "gpt"),
                    ("/v1/messages", "claude"),
                ):
                    post(path, request("When?", model).encode(), "Friday")

        return timed(each_api, each=len(APIS) * size)

    return beside_nginx(lab, provider(lab, replies), side)


def streams(lab: Lab, size: int) -> Sides[Measure]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))
    reply = streamed(completions(ANSWER, "1")[1]).replace(b"\r\n0\r\n\r\n", b"\r\n\x000\r\n\r\n")

    def side(url: str, token: str) -> Measure:
        async def one(model: str, opening: asyncio.Semaphore) -> float:
            body = request(prose(1000), model).encode()
            head = f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n"
            async with opening:
                started = time.monotonic()
                reader, writer = await asyncio.open_connection(*url[len("http://") :].split(":"))
                writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
                await reader.readuntil(b"Friday")
                waited = time.monotonic() - started
            await reader.readuntil(b"\r\n0\r\n\r\n")
            writer.close()
            return waited

        async def everyone() -> Figure:
            started, opening = time.monotonic(), asyncio.Semaphore(CALLERS)
            calls = (one(MODELS[at % len(MODELS)], opening) for at in range(size))
            times = await asyncio.wait_for(asyncio.gather(*calls), PATIENCE)
            return Figure.of(times, size / (time.monotonic() - started))

        return lambda _: asyncio.run(everyone())

    return beside_nginx(lab, provider(lab, {"completions": reply}, size), side)


def agent(lab: Lab, size: int) -> Sides[Measure]:
    asking = Say(calls=[ToolCall("t__echo", {"text": "order 7"})])
    replies = {"completions": asking, "completions.next": ANSWER}
    address = provider(lab, {k: streamed(completions(v, "1")[1]) for k, v in replies.items()})
    idle = {"type": "agent", "config": {"model": "gpt", "description": prose(300)}}
    tools: list[Config] = [
        {"name": "t.echo", "type": "echo"},
        *({"name": f"t.{n}", **idle} for n in range(1, size)),
    ]
    support = {"name": "support", "type": "agent", "config": {"model": "gpt", "tools": ["t.*"]}}
    node = serve(lab, address, *tools, support)
    url, task = f"{node.url}/v1/agents/support/invoke", compact({"text": prose(SMALL)})
    load = wrk(lab, url, node.token, body=task, expect=ANSWER.text, callers=1)
    return Sides(with_peak(node.process, recorded(node, load)))


def run(lab: Lab, size: int) -> Sides[Measure]:
    address = provider(lab, {"completions": whole(completions(ANSWER, "1")[0])})
    env = {**ENVIRONMENT, **pointed_at(f"http://{address}")}
    urls = " $OPENAI_BASE_URL/chat/completions" * size
    program = ("sh", "-c", f'curl -fsS --noproxy "*" -d "$0" {urls}', request(prose(SMALL)))
    side = partial(command, lab, expect=ANSWER.text, env=env)
    return Sides(side(binary("pillion"), "run", "--", *program), side(*program))


def beside_nginx(lab: Lab, address: str, side: Callable[[str, str], Measure]) -> Sides[Measure]:
    """`side` takes a URL and a token. Neither side holds a request or a reply back."""
    node = serve(lab, address)
    direct = "client_max_body_size 0; proxy_request_buffering off; proxy_buffering off;"
    ours = with_peak(node.process, recorded(node, side(node.url, node.token)))
    return Sides(ours, side(proxy(lab, address, direct), node.token))


def serve(lab: Lab, address: str, *others: Config) -> Node:
    models = [model_bridge(name, "openai_chat", f"http://{address}/v1") for name in MODELS]
    claude = model_bridge("claude", "anthropic_chat", f"http://{address}")
    return Node(lab, {"bridges": [*models, claude, *others]})


@contextmanager
def client(url: str, token: str) -> Iterator[Callable[[str, bytes, str], str | None]]:
    """Posts a body to a path, checks that the reply has a text, and gives the reply's run."""
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)) as connection:

        def post(path: str, body: bytes, expect: str) -> str | None:
            connection.request("POST", path, body, {"authorization": f"Bearer {token}"})
            reply = connection.getresponse()
            assert expect.encode() in reply.read(), reply.status
            return reply.getheader("x-run-id")

        yield post


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def request(prompt: str, model: str = "gpt") -> str:
    return compact({"model": model, "messages": [{"role": "user", "content": prompt}]})


def result(call: str, content: str) -> dict[str, str]:
    return {"role": "tool", "tool_call_id": call, "content": content}


def whole(reply: Any) -> bytes:
    body = compact(reply).encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


def streamed(events: list[Any]) -> bytes:
    head = (
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    )
    chunks = [*map(event_bytes, events), b""]
    return head + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)


def provider(lab: Lab, replies: Mapping[str, bytes], together: int = 1) -> str:
    """Starts `instant_provider.py`, and gives its address."""
    folder, port = lab.folder("replies"), free_port()
    for name, reply in replies.items():
        (folder / name).write_bytes(reply)
    program = PROGRAMS / "instant_provider.py"
    lab.start(sys.executable, program, port, folder, together).wait_for_port(port)
    return f"127.0.0.1:{port}"


def proxy(lab: Lab, provider: str, settings: str = "") -> str:
    passing = 'proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection "";'
    upstream = f"upstream provider {{ server {provider}; keepalive {CALLERS}; {KEEP_CONNECTIONS} }}"
    return f"http://{nginx(lab, 'auto', passing + settings, upstream)}"


def nginx(lab: Lab, workers: str, location: str, upstream: str = "") -> str:
    """Starts an nginx that handles every path in one way, and gives its address."""
    folder, port = lab.folder("nginx"), free_port()
    spools = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; pid nginx.pid; worker_processes {workers};
        events {{ worker_connections 19000; }}
        http {{
            access_log off; {KEEP_CONNECTIONS}
            {" ".join(f"{spool}_temp_path {spool};" for spool in spools)}
            {upstream}
            server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
        }}
    """)
    program = peer("nginx") / "usr/sbin/nginx"
    lab.start(program, "-p", folder, "-c", "nginx.conf", "-e", "stderr").wait_for_port(port)
    return f"127.0.0.1:{port}"


ROWS = [
    Row("model-door", "Model door, not recorded", "nginx", 0.5, door),
    Row("model-recorded", "Model door, recorded", "nginx", 0.2, partial(door, record=True)),
    *at_sizes("model-turns", "Turns of a conversation of {:,}, 500 B each", "nginx", 200, turns),
    *at_sizes("model-parallel", "Tool calls, {:,} in one reply", "nginx", 500, parallel),
    *at_sizes("model-large", "Model requests of {:,} MiB", "nginx", 1, large),
    *at_sizes("model-events", "Events of model streams of {:,}", "nginx", 1000, events),
    *at_sizes("model-streams", "Model streams, {:,} open at once", "nginx", 900, streams),
    *at_sizes("agent-tools", "Tasks of the built-in agent, {:,} tools", "", 500, agent),
    *at_sizes("run-start", "`pillion run`, model calls: {:,}", "the program alone", 1, run),
]
