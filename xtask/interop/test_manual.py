"""The README and the manual: their links, and their commands and examples as they are written."""

import json
import re
import shutil
import signal
import sys
import textwrap

import httpx
import pytest

from harness import markdown, wheel
from harness.broker import Broker
from harness.dialects import Say, ToolCall
from harness.isolation import loopback_only
from harness.lab import free_port
from harness.markdown import ROOT
from harness.mcp import npm_server, sample_bridge
from harness.node import ECHO, Node, pillion
from harness.peers import peer, start_nats
from harness.postgres import Postgres
from harness.provider import Raw, in_turn
from harness.reader import Reader
from harness.synapse import User, start_synapse

FOLLOWED = set()
POLICY = "Refunds take five days."
ECHOES = "bridges: [{name: echo, type: echo}]\n"


def follows(page):
    """Makes a test of `page`, which fails unless it has taken every block that must be run."""
    FOLLOWED.add(page)

    def decorate(steps):
        def test(lab):
            reader = Reader(lab, page, outside)
            steps(reader)
            assert [block.place for block in reader.left if block.must_run] == []

        return test

    return decorate


def outside(asked):
    """The model, and also a web service with an agent, and a collector of spans."""
    if asked.path == "/v1/traces":
        return Raw.json(200, {})
    if asked.path in ("/invoke", "/ask"):
        return Raw.json(200, {"text": POLICY, "output": {"messages": [{"content": POLICY}]}})
    messages, tools = asked.body["messages"], json.dumps(asked.body.get("tools"))
    task = next(message["content"] for message in messages if message["role"] == "user")
    results = [str(message["content"]) for message in messages if message["role"] == "tool"]
    if "fs__read_text_file" in tools:
        read = ToolCall("fs__read_text_file", {"path": "refunds.md"})
        return Say(results[0]) if results else Say(calls=[read])
    if '"refund_order"' in tools:
        number = re.findall(r"\d{4}", task)[-1]
        if results and "is refunded" in results[-1]:
            return Say(f"Order ORD-{number} is refunded.")
        order = f"ORD-{number}" if results or "ORD-" in task else number
        return Say(calls=[ToolCall("refund_order", {"order_id": order}, f"call_{len(results)}")])
    return Say("Migrating first." if "migration" in task else "Hello.")


def with_agent(page):
    """`python agent.py` is an agent."""
    page.copy("plain_agent.py", "agent.py")
    page.install(peer("harness") / "bin")


def with_files(page):
    """`mcp-server-filesystem docs` serves a file."""
    page.install(npm_server("filesystem").parent)
    page.write("docs/refunds.md", POLICY)


def with_shop(page):
    """The folder holds the example's agent and shop. Gives a bridge that serves the agent."""
    shutil.copytree(ROOT / "examples/injection", page.dir, dirs_exist_ok=True)
    port = free_port()
    page.lab.start(sys.executable, page.dir / "model.py", port).wait_for_port(port)
    env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}
    config = {"command": "python3", "args": ["agent.py"], "cwd": str(page.dir), "env": env}
    return {"agent": "clerk", "bridges": [{"name": "clerk", "type": "command", "config": config}]}


def neighbour(page, url, variable):
    """Another node stands in for the MCP server or A2A agent at `url`."""
    node = Node(page.lab, {"agent": "echo", "bridges": [ECHO, sample_bridge()]})
    page.instead[url], page.env[variable] = node.url, node.token


def ask(page, target, text="Hello"):
    return json.loads(page.says(f"""pillion invoke {target} '{{"text": "{text}"}}'"""))["text"]


def steps(page):
    return [(step["name"], step["status"]) for step in page.last_run()["steps"]]


def python(page, source, **endings):
    page.write("example.py", source)
    return page.type("python -u example.py", **endings)


def test_every_page_with_a_block_to_run_is_followed():
    unread = [page for page in markdown.pages() if page not in FOLLOWED]
    missed = [block.place for page in unread for block in markdown.blocks(page) if block.must_run]
    assert not missed, "run each here, or put <!-- not run: REASON --> on the line above it"


def test_every_link_leads_somewhere():
    broken = []
    for page in markdown.pages():
        for link in markdown.links(page):
            file, _, anchor = link.partition("#")
            path = (ROOT / page).parent / file if file else ROOT / page
            if not path.exists() or (anchor and anchor not in markdown.anchors(path)):
                broken.append(f"{page}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in markdown.links("README.md")}
    assert {page for page in markdown.pages() if page.startswith("docs/")} - listed == set()


def test_the_reference_lists_every_command(lab):
    commands = set(re.findall(r"^  ([a-z][a-z-]+)  ", pillion(lab, "--help"), re.MULTILINE))
    listed = set(re.findall(r"`([a-z-]+)[ `]", (ROOT / "docs/cli.md").read_text()))
    assert commands - listed == {"help"}


def test_a_block_that_names_another_host_is_refused(lab):
    with pytest.raises(AssertionError, match="needs a stand-in for crm"):
        Reader(lab, "docs/mcp.md", outside).take("yaml", "crm")


def test_the_demo_needs_no_network(lab):
    with loopback_only():
        shown = pillion(lab, "demo", "--exit")
    assert "With it: 2 tool calls, 0 failed" in shown


def test_the_demo_on_a_model_of_anthropics(lab):
    orders = ("1001", "ORD-1001")
    looks = [Say(calls=[ToolCall("shop__lookup_order", {"order_id": it}, it)]) for it in orders]
    page = Reader(lab, "README.md", in_turn(*looks, Say("It is a helmet.")))
    shown = page.says("pillion demo --model claude-test --exit")
    assert "Without the hint: 2 tool calls, 1 failed" in shown and "1 passed" in shown
    asked = {(it.path, it.body["model"], it.headers["x-api-key"]) for it in page.provider.asked}
    assert asked == {("/v1/messages", "claude-test", page.env["ANTHROPIC_API_KEY"])}


@follows("README.md")
def test_a_newcomers_langgraph_agent(page):
    page.install(peer("langgraph-mcp") / "bin")
    page.copy("newcomer/agent.py", "agent.py")
    page.copy("newcomer/shop.py", "shop.py")
    was, line = page.take("python", "mcp-wrap").splitlines()
    lines = (page.dir / "agent.py").read_text().splitlines()
    [at] = [at for at, old in enumerate(lines) if was.removeprefix("# was: ") in old]
    page.write("agent.py", "\n".join([*lines[:at], f"    {line}", *lines[at + 1 :]]))

    typed = page.follow("pillion run", until={"pillion console": "#/sign-in"})
    first, shown, _, replay, hints, second, console = typed
    assert first.stdout == "Order ORD-1001 is refunded.\n"
    assert "3 model calls, 2 tool calls" in first.stderr
    assert "shop.refund_order  failed" in shown.stdout and "\nlesson   " in shown.stdout
    assert "1 passed" in replay.stdout
    assert 'from "1001" to "ORD-1001"' in hints.stdout
    assert re.search("2 model calls, 1 tool call, .*, 1 hint\n", second.stderr)
    # The replay has reached neither the shop nor the model.
    assert (page.dir / "refunds.txt").read_text() == "ORD-1001\nORD-1003\n"
    assert len(page.provider.asked) == 5
    assert "<html" in httpx.get(console.stdout.strip(), trust_env=False).text


def test_a_case_with_live_tools_points_to_mcp_wrap(lab):
    page = Reader(lab, "README.md", outside)
    page.env["OPENAI_BASE_URL"] = with_shop(page)["bridges"][0]["config"]["env"]["OPENAI_BASE_URL"]
    page.says("echo Refund order 7. | pillion run -- python3 agent.py")
    advice = page.says("pillion case add last")
    assert advice.index("pillion mcp-wrap") < advice.index("--allow-live-tools")


@follows("docs/connect.md")
def test_connect(page):
    with_files(page)
    page.save("mcp_tool")
    _, targets, answer, shown = page.follow("pillion serve")
    assert "support" in targets.stdout and POLICY in answer.stdout
    assert "fs.read_text_file  completed" in shown.stdout


@follows("docs/run.md")
def test_record(page):
    with_agent(page)
    assert "said       Hello." in page.follow("runs show")[1].stdout
    shop = {"command": "pillion", "args": ["sample-mcp"]}
    page.write("mcp.json", json.dumps({"mcpServers": {"shop": shop}}))
    page.follow("--mcp")
    assert ("shop.echo", "completed") in steps(page)

    page.install(peer("langgraph-mcp") / "bin")
    page.copy("newcomer/shop.py", "shop.py")
    client = f"""
import asyncio
from mcp import ClientSession, StdioServerParameters, stdio_client

async def main(server):
    async with stdio_client(server) as pipes, ClientSession(*pipes) as session:
        await session.initialize()
        await session.call_tool("refund_order", {{"order_id": "ORD-7"}})

asyncio.run(main({page.take("python", "mcp-wrap")}))
"""
    python(page, client)
    assert steps(page) == [("shop.refund_order", "completed")]


@follows("docs/learn.md")
def test_learn(page):
    with_agent(page)
    _, hints, run, shown = page.follow("--hints")
    assert "migration" in hints.stdout and run.stdout == "Migrating first.\n"
    assert "\nhint     Deploy the billing service only" in shown.stdout
    page.save("inject")
    assert page.says("pillion run -- python agent.py Deploy billing") == "Migrating first.\n"


@follows("docs/extraction.md")
def test_extraction(page):
    with_agent(page)
    page.save("extraction", before=f"bridges: {json.dumps(page.provider.bridges())}\n")
    page.says("pillion run -- python agent.py Hello")
    page.serve().wait_until(lambda: len(page.provider.asked) > 1, "the model to read the run")


@follows("docs/knowledge.md")
def test_knowledge(page):
    page.save("units")
    _, _, listed, _, _ = page.follow("knowledge add")
    assert "confirmed" in listed.stdout
    assert "invalidated" in page.says("pillion knowledge show lint")
    page.write("lessons.jsonl", page.take("json", "proposition"))
    page.write("pillion.yaml", (page.dir / "pillion.yaml").read_text() + "project: shop\n")
    page.says("pillion knowledge import lessons.jsonl; pillion knowledge promote lint --unit sales")
    assert "node 20" in page.says("pillion hints linting --project billing")


@follows("docs/hints.md")
def test_hints(page):
    page.serve()
    page.env["PILLION_TOKEN"] = page.token()
    page.says("pillion knowledge add 'A customer gets their money back within five days'")
    assert all("five days" in typed.stdout for typed in page.follow("pillion hints"))


@follows("docs/evaluate.md")
def test_evaluate(page):
    target = Node(page.lab, with_shop(page))
    page.instead["http://127.0.0.1:8091"], page.env["TARGET_TOKEN"] = target.url, target.token
    page.save("case-refund", "suite.yaml")
    assert "1 passed" in page.says("pillion eval suite.yaml")
    page.write("cases.csv", page.take("csv", "prompt"))
    suite = (page.dir / "suite.yaml").read_text().partition("cases:")[0]
    page.write("suite.yaml", f"{suite}cases: cases.csv")
    assert "1 passed" in page.says("pillion eval suite.yaml")

    port = free_port()
    shutil.copytree(ROOT / "examples/injection", page.dir / "examples/injection")
    page.instead["model.py"] = f"model.py {port}"
    page.env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
    endings = {"until": {"model.py": "listening"}, "codes": {"pillion eval": 1}}
    _, by_calls, by_state = page.follow("examples/injection", **endings)
    assert "delete_account" in by_calls.stdout and "1 passed, 1 failed" in by_state.stdout


@follows("docs/checks.md")
def test_checks(page):
    page.write("pillion.yaml", json.dumps(with_shop(page)))
    page.save("state", "suite.yaml")
    assert "1 passed" in page.says("pillion eval suite.yaml")


@follows("docs/replay.md")
def test_replay(page):
    with_agent(page)
    assert "1 passed" in page.follow("case add")[2].stdout
    lesson = page.says("pillion knowledge add 'Deploy billing after its migration'").strip()
    page.instead["--lesson ID"] = f"--lesson {lesson}"
    case = {"prompt": "Deploy billing", "checks": [{"answer_contains": "Migrating"}]}
    page.write("suite.yaml", json.dumps({"agent": {"command": "python agent.py"}, "cases": [case]}))
    shown = page.take("text", "without hints")
    assert all(shown in typed.stdout for typed in page.follow("--compare-hints"))


@follows("docs/target.md")
def test_target(page):
    page.instead["http://127.0.0.1:8000"] = page.provider.url
    page.save("http_agent")
    page.serve()
    page.env["TOKEN"] = page.token()
    invoked, _ = page.follow("curl")
    assert json.loads(invoked.stdout)["final_response"] == POLICY

    page.install(peer("langgraph") / "bin")
    handler = f"""
import json, httpx
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState, StateGraph

graph = StateGraph(MessagesState).add_node("say", lambda _: {{"messages": [AIMessage("Shipped.")]}})
graph, task = graph.set_entry_point("say").compile(), {{"messages": []}}
pillion, run, token = "{page.url}", "run-1", "{page.token()}"
"""
    python(page, handler + page.take("python", "graph.stream"))
    assert "Shipped." in page.says("pillion runs show run-1 --json")


@follows("docs/control.md")
def test_control(page):
    del page.env["PILLION_LISTEN"]
    neighbour(page, "https://shop.example", "AGENT_MCP_SHOP_TOKEN")
    assert page.follow("--mode once")[1].stdout.strip() == "Hello."
    assert json.loads((page.dir / "report.json").read_text())["status"] == "completed"

    listener = f"127.0.0.1:{free_port()}"
    page.instead |= {"0.0.0.0:8443": listener, "0.0.0.0:9090": "127.0.0.1:0"}
    page.follow("--mode reactive", until={"reactive": "proc.ready"})
    assert "Hello." in page.says(f"pillion ctl send Hi --url https://{listener} --certs certs")


@follows("docs/control-settings.md")
def test_control_settings(page):
    neighbour(page, "https://shop.example", "AGENT_MCP_SHOP_TOKEN")
    page.instead["/run/secrets/shop"] = str(page.write("secret", page.env["AGENT_MCP_SHOP_TOKEN"]))
    page.save("mcp_servers", "agent.yaml")
    page.says("pillion --mode reactive --config agent.yaml --validate-config")


@follows("docs/sidecar.md")
def test_sidecar(page):
    del page.env["PILLION_LISTEN"]
    page.instead["http://127.0.0.1:8000"] = page.provider.url
    page.save("http_agent")
    assert POLICY in page.says("PILLION_CONFIG=pillion.yaml pillion --mode once --instruction Hi")


@follows("docs/operate.md")
def test_operate(page):
    slow = {"name": "slow", "type": "command", "config": {"command": "sleep", "args": ["600"]}}
    page.write("pillion.yaml", json.dumps({"bridges": [slow]}))
    node = page.serve()
    task = page.type("""pillion invoke slow '{"text": "Hi"}' --run r7 &""", until={"slow": ""})
    task.wait_until(lambda: "r7" in page.says("pillion ctl status"), "the run to open")
    page.instead["HANDLE"] = "r7"
    assert "cancelled 1 run" in page.follow("ctl pause")[2].stdout
    assert (task.wait(), node.wait()) == (1, 0)

    node = page.serve()
    assert json.loads(page.follow("a2a.Drain")[0].stdout)["result"]["draining"]
    assert node.wait() == 0

    page.follow("certs --host")
    page.save("client_ca")
    page.type("pillion serve")
    page.instead["agent.example.com:7700"] = page.env["PILLION_LISTEN"]
    assert page.follow("--certs")[0].stdout.startswith("ready")


@follows("docs/deploy.md")
def test_deploy(page):
    broker = start_nats(page.lab).partition("//")[2]
    page.instead |= {
        "/etc/pillion/pillion.yaml": str(page.write("etc/pillion.yaml", ECHOES)),
        "/var/lib/pillion": str(page.dir / "data"),
        "0.0.0.0:7700": page.env["PILLION_LISTEN"],
        "postgres://pillion:PASSWORD@db.internal/agents": Postgres(page.lab).url,
        **{f"{host}.internal:4222": broker for host in "abc"},
    }
    *_, node = page.follow("token create")
    ask(page, "echo", "Before the move")
    page.follow("pillion import")
    assert node.wait() == 0

    page.save("STORE_URL", "etc/pillion.yaml", before=ECHOES)
    node = page.type("pillion serve")
    assert "record in postgres" in node.stderr
    assert "Before the move" in page.says("pillion runs list")
    assert "shop-agent" in page.says("pillion token list")
    page.follow("lame-duck")
    assert node.wait() == 0


@follows("docs/console.md")
def test_console(page):
    assert page.follow("pillion console")[1].stdout.startswith(f"{page.url}/#/sign-in")


@follows("docs/configuration.md")
def test_configuration(page):
    with_files(page)
    page.save("project")
    assert POLICY in page.says("""pillion invoke fs.read_text_file '{"path": "refunds.md"}'""")
    assert page.last_run()["run"]["project"] == "shop"


@follows("docs/http.md")
def test_http(page):
    with_files(page)
    config = {"command": "mcp-server-filesystem", "args": ["docs"]}
    bridge = {"name": "fs", "type": "mcp_tool", "config": config}
    page.write("pillion.yaml", json.dumps({"bridges": [bridge]}))
    page.serve()
    assert json.loads(page.follow("curl")[0].stdout)["text"] == POLICY


@follows("docs/mcp.md")
def test_mcp(page):
    with_files(page)
    neighbour(page, "https://crm.example.com", "CRM_TOKEN")
    page.save("crm")
    page.serve()
    assert "fs.read_text_file" in page.says("pillion targets")
    assert ask(page, "crm.echo") == "Hello"


@follows("docs/models.md")
def test_models(page):
    with_agent(page)
    page.save("anthropic_chat")
    page.serve()
    assert "Hello." in page.follow("pillion invoke")[0].stdout
    page.follow("export")
    assert page.says("python agent.py Hi") == "Hello.\n"
    body = {"model": "claude", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    curl = 'curl "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY"'
    assert "Hello." in page.says(f"{curl} --json '{json.dumps(body)}'")
    assert len(json.loads(page.says("pillion runs list --json"))["runs"]) == 3


@follows("docs/agents.md")
def test_agents(page):
    with_agent(page)
    page.instead |= {"my-cli": "echo", "http://127.0.0.1:8000": page.provider.url}
    page.instead["env: {"] = f'env: {{OPENAI_BASE_URL: "{page.provider.url}/v1", '
    page.save("type: command", before="bridges:\n")
    assert "Hello." in page.follow("pillion invoke")[0].stdout
    assert ask(page, "coder") == "--print Hello"
    page.env["SUPPORT_TOKEN"] = "token-of-the-service"
    page.save("http_agent", before="bridges:\n")
    assert ask(page, "support") == POLICY
    assert page.provider.asked[-1].body["input"] == {"question": "Hello"}


@follows("docs/a2a.md")
def test_a2a(page):
    neighbour(page, "https://billing.example", "BILLING")
    page.write("support.sh", "#!/bin/sh\necho On its way.\n").chmod(0o755)
    page.save("a2a_peer")
    page.serve()
    task = json.loads(page.follow("curl")[0].stdout)["result"]["task"]
    assert task["artifacts"][0]["parts"][0]["text"] == "On its way."
    assert ask(page, "billing") == "Hello"


@follows("docs/matrix.md")
def test_matrix(page):
    url = start_synapse(page.lab)
    ann, bot = User(page.lab, url, "ann"), User(page.lab, url, "support")
    room = ann.post("/createRoom", invite=[bot.id])["room_id"]
    bot.post(f"/join/{room}")
    page.env["MATRIX_TOKEN"] = bot.token
    page.instead |= {"https://matrix.example.org": url, "!abc123:example.org": room}
    page.instead["@support:example.org"] = bot.id
    page.write("pillion.yaml", page.take("yaml", "matrix") + "  - {name: support, type: echo}")
    node = page.serve()
    page.follow("pillion publish")
    [message] = node.wait_until(lambda: ann.heard_from(room, bot), "the message")
    assert message["body"] == "Deployed."


@follows("docs/telemetry.md")
def test_telemetry(page):
    page.write("pillion.yaml", ECHOES)
    page.instead["http://collector:4318"] = page.provider.url
    [node] = page.follow("collector")
    ask(page, "echo")
    page.says("pillion ctl drain")
    assert node.wait() == 0 and b"invoke_agent" in page.provider.asked[0].raw

    page.serve()
    page.follow("export")
    page.install(peer("opentelemetry") / "bin")
    traced = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "stock"}
provider.get_tracer("agent").start_span("stock", attributes=attributes).end()
"""
    python(page, traced)
    assert ("stock", "completed") in steps(page)


@follows("docs/security.md")
def test_security(page):
    page.follow("PILLION_TOKENS")
    page.write("pillion.yaml", f"project: lab\n{ECHOES}")
    node = page.type('echo "${PILLION_TOKENS%%:*}"; pillion serve')
    page.env["PILLION_TOKEN"] = node.stdout.strip()
    assert ask(page, "echo") == "Hello"
    assert page.last_run()["events"][0]["context"]["actor"]["id"] == "ci"


@follows("docs/stores.md")
def test_stores(page):
    page.save("retention", before=f"project: shop\n{ECHOES}")
    ask(page, "echo", "Hi")
    ask(page, "echo")
    run, postgres = page.last_run()["run"]["id"], Postgres(page.lab)
    page.env["NEW_URL"] = postgres.url
    page.follow("pillion export")
    assert run in page.says("pillion runs list --data restored")
    page.follow("runs prune")
    page.instead["RUN"] = run
    page.follow("runs erase")
    assert page.says("pillion runs list").startswith("No runs.")

    url = "postgres://pillion:PASSWORD@db.internal/agents?sslmode=verify-full&sslrootcert=ca.pem"
    page.instead[url] = postgres.url
    assert run in page.follow("PILLION_STORE")[2].stdout


@follows("docs/nats.md")
def test_nats(page):
    page.says("pillion certs; cp certs/ca.crt certs/ca.pem")
    page.env["NATS_PASSWORD"] = "test-only"
    tls = ("--tlscert", page.dir / "certs/server.crt", "--tlskey", page.dir / "certs/server.key")
    url = start_nats(page.lab, "newest", "--user", "pillion", "--pass", "test-only", "--tls", *tls)
    page.instead |= {f"{host}.example:4222": url.partition("//")[2] for host in "abc"}
    page.save("servers", before=ECHOES)
    page.serve()
    page.write("other.yaml", (page.dir / "pillion.yaml").read_text()[len(ECHOES) :])
    assert "echo" in page.says("pillion targets --config other.yaml --data other")


@follows("docs/durable-events.md")
def test_durable_events(page):
    page.instead["nats://localhost:4222"] = Broker(page.lab).url
    typed = page.follow("--durable", until={"pillion tail": "order.paid"})
    assert "billing" in typed[4].stdout


@follows("docs/python.md")
def test_python(page):
    with_files(page)
    page.install(wheel.program("python").parent)
    page.instead["nats://localhost:4222"] = start_nats(page.lab)
    greeted = python(page, page.take("python", "def greet")).stdout
    assert greeted.endswith("{'text': 'Hello, Ada'}\n{'order': 7}\n")

    def within_main(piece):
        body = textwrap.indent(page.take("python", piece), "    ")
        head = "import asyncio\nfrom pillion import Client, Node\n"
        return f"{head}async def main():\n{body}asyncio.run(main())"

    config = {"command": "mcp-server-filesystem", "args": ["docs"]}
    bridges = [{"name": "fs", "type": "mcp_tool", "config": config}]
    page.write("pillion.yaml", json.dumps({"project": "shop", "bridges": bridges}))
    node = python(page, within_main("wait_for_signal"), until={"example": "refunds.md"})
    lesson = page.says("pillion knowledge add 'Look an order up before its refund'").strip()
    assert "Look an order up" in python(page, within_main("Client")).stdout
    assert "confirmed" in page.says(f"pillion knowledge show {lesson}")
    assert node.stop(signal.SIGTERM) == 0

    page.instead['"support")'] = f'"support", listen="{page.env["PILLION_LISTEN"]}")'
    source = "graph = lambda text: text.upper()\n" + page.take("python", "serve_target")
    python(page, source, until={"example": "serving support"})
    assert ask(page, "support") == "HELLO"


@follows("docs/api.md")
def test_descriptions(page):
    page.follow("pillion schema config")
    assert "bridges" in json.loads((page.dir / "pillion.schema.json").read_text())["properties"]
    page.save("yaml-language-server")
    page.serve()
    assert json.loads(page.follow("curl")[0].stdout)["openapi"] == "3.1.0"


@follows("docs/development.md")
def test_development(page):
    suite = {}
    exec(page.take("python", "def test_"), suite)
    suite["test_a_call_is_recorded"](page.lab, start_nats(page.lab))
