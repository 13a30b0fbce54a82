"""The web console in a real browser: Debian's chromium, driven by Playwright."""

import json
import re
import shutil
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.events import reported
from harness.knowledge import report
from harness.lab import PATIENCE, wait_for
from harness.node import ECHO, Node, pillion
from harness.peers import binary
from harness.shop import Shop, story
from harness.terminal import Terminal

CONFIG = {"bridges": [ECHO], "knowledge": {"embedding_model": "none"}}
MARKUP = '<img src=x onerror="document.title=1"><b id=bold>bold</b>'

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "this suite needs a browser: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A fresh profile. A script's error, a breach of the policy or an outside request fails."""
    faults = []
    with browser.new_context(locale="en-US", ignore_https_errors=True) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield page
    assert not faults


def sign_in(page, node, *options):
    link = node.cli("console", *options).strip()
    page.goto(link)
    expect(title(page)).to_have_text("Runs")
    return link


def title(page):
    return page.get_by_role("heading", level=1)


def go(page, tab):
    page.get_by_role("navigation").get_by_role("link", name=tab).click()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def session(page):
    return {"authorization": f"Bearer {page.evaluate('localStorage[`pillion.session`]')}"}


def test_a_link_signs_in_once(lab, page):
    node = Node(lab, CONFIG)
    link = sign_in(page, node)
    assert page.url == f"{node.url}/#/runs"
    assert page.context.cookies() == []
    token = session(page)
    assert node.token not in link + token["authorization"]
    assert link.partition("code=")[2] not in node.process.stderr
    assert node.http.get("/v1/tokens", headers=token).status_code == 403
    page.reload()
    expect(page.get_by_text("No runs yet")).to_be_visible()

    press(page, "Sign out")
    expect(title(page)).to_have_text("Sign in")
    assert node.http.get("/v1/runs", headers=token).status_code == 401
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")
    page.get_by_label("Or paste a token").fill(f" {node.token} ")
    page.keyboard.press("Enter")
    expect(title(page)).to_have_text("Runs")
    assert node.token not in page.evaluate("JSON.stringify(localStorage)")


def test_serve_shows_a_link_on_a_terminal_only(lab, page):
    assert "code=" not in Node(lab, CONFIG).process.stderr
    terminal = Terminal(lab, binary("pillion"), "serve", "--listen", "127.0.0.1:0")
    terminal.wait_for("It works once")
    page.goto(re.search(r"Console: (\S+)", terminal.shown.decode())[1])
    for tab, nothing in [
        ("Knowledge", "No lessons yet"),
        ("Queue", "Nothing here"),
        ("Evaluations", "No evaluations yet"),
        ("Node", "No bridges"),
    ]:
        go(page, tab)
        expect(page.get_by_text(nothing)).to_be_visible()


def test_the_command_serves_a_record_that_has_no_node(lab, page):
    pillion(lab, "run", "--", "echo", "hello")
    command = lab.start(binary("pillion"), "console")
    command.wait_for_output("until Ctrl-C")
    page.goto(command.stdout.strip())
    expect(page.get_by_role("row").last).to_contain_text("completed")


def test_roles_apply_and_revoking_ends_the_session(lab, page):
    node = Node(lab, CONFIG)
    report(node, [reported("", "knowledge.proposed", knowledge_id="a", proposition="Ours")])
    foreign = [
        {**event, "context": {"project": "x", "run": "r"}} for event in story("r", "Theirs", 1)
    ]
    report(node, [*story("ours", "Our task", 1), *foreign])
    wanted = {"subject": "ann", "role": "reader", "projects": ["default"]}
    made = node.http.post("/v1/tokens", json=wanted).json()
    sign_in(page, node, "--token", made["token"])
    expect(page.get_by_role("row")).to_have_text([re.compile("Task"), re.compile("Our task")])
    expect(page.get_by_role("navigation")).not_to_contain_text("Queue")
    for address, name in [("lesson?id=a", "Lesson"), ("node", "Node")]:
        page.goto(f"{node.url}/#/{address}")
        expect(title(page)).to_have_text(name)
        expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    for path in ("/v1/cases/r?project=x", "/v1/observations/knowledge/topics?project=x"):
        assert node.http.get(path, headers=session(page)).status_code == 403
    assert node.http.post("/v1/agents/echo/invoke", headers=session(page)).status_code == 403

    node.http.delete(f"/v1/tokens/{made['id']}").raise_for_status()
    expect(page.get_by_role("alert")).to_have_text("Your session has ended.")


@pytest.mark.parametrize("options", [[], ["--no-auth"]])
def test_a_page_on_another_port_cannot_act(lab, page, options):
    node = Node(lab, CONFIG, *options)
    sign_in(page, node)
    (lab.dir / "index.html").write_text(f'<iframe src="{node.url}/"></iframe>')
    site = HTTPServer(("127.0.0.1", 0), lambda *a: SimpleHTTPRequestHandler(*a, directory=lab.dir))
    threading.Thread(target=site.serve_forever, daemon=True).start()
    lab.callback(site.server_close)
    lab.callback(site.shutdown)

    other = page.context.new_page()
    other.goto(f"http://127.0.0.1:{site.server_port}/")
    assert other.frames[1].url.startswith("chrome-error:")
    assert other.evaluate("localStorage.length") == 0
    send = """([url, body]) =>
        fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include', body})"""
    pause = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "a2a.Pause", "params": {}})
    other.evaluate(send, [f"{node.url}/v1/agents/echo/invoke", "{}"])
    other.evaluate(send, [f"{node.url}/mcp", pause])
    assert node.get("/v1/runs")["runs"] == []
    assert node.get("/v1/console/node")["paused"] is False
    with other.expect_response("**/v1/runs") as linked:
        other.evaluate("url => { location = url }", f"{node.url}/v1/runs")
    assert linked.value.status in (401, 403)


def test_the_console_works_over_tls(lab, page):
    certs = lab.dir / "certs"
    pillion(lab, "certs")
    tls = {"cert": str(certs / "server.crt"), "key": str(certs / "server.key")}
    node = Node(lab, {"tls": tls}, trust=ssl.create_default_context(cafile=certs / "ca.crt"))
    assert node.url.startswith("https://")
    page.goto(f"{node.url}/#{node.cli('console').strip().partition('#')[2]}")
    go(page, "Node")
    press(page, "Pause")
    expect(page.locator(".about")).to_contain_text("paused")


def test_verbs_work_from_a_console_under_any_name(lab):
    node = Node(lab, {})
    pause = {"jsonrpc": "2.0", "id": 1, "method": "a2a.Pause", "params": {}}
    for site, paused in [("cross-site", False), ("same-site", False), ("same-origin", True)]:
        headers = {"origin": "https://pillion.example", "sec-fetch-site": site}
        node.http.post("/mcp", json=pause, headers=headers)
        assert node.get("/v1/console/node")["paused"] is paused


def test_codes_are_bounded_and_are_no_tokens(lab):
    node = Node(lab, {})
    codes = [node.http.post("/v1/console/codes").json() for _ in range(65)]
    bearer = {"authorization": f"Bearer {codes[-1]['code']}"}
    assert node.http.get("/v1/runs", headers=bearer).status_code == 401
    replies = [node.http.post("/v1/console/session", json=code) for code in codes]
    assert [reply.status_code for reply in replies] == [401] + [201] * 64


def test_runs_are_found_read_compared_and_made_cases(lab, page):
    shop = Shop(lab)
    sign_in(page, shop.node)
    shop.ask("Refund order 1001")
    shop.ask("Where is order 1002")
    report(shop.node, story("count", "Count the helmets", 6, end="failed"))
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(3)
    page.get_by_label("Status").select_option("failed")
    expect(rows).to_have_text([re.compile("Count the helmets")])
    page.get_by_label("Status").select_option("")
    page.get_by_label("Search").fill("ORDER support")
    expect(rows).to_have_count(2)

    for box in page.get_by_role("checkbox").all():
        box.check()
    press(page, "Compare")
    expect(page.get_by_text("They first differ in the input of step 1.")).to_be_visible()
    expect(region(page, "Steps").get_by_text("No step")).to_have_count(2)

    page.get_by_role("link", name="Refund order 1001").click()
    calls = page.locator("summary.row")
    expect(calls).to_have_count(8)
    expect(calls.nth(1)).to_contain_text(re.compile("asks for shop__lookup_order18"))
    page.get_by_label("Which calls").select_option("failed")
    calls.click()
    expect(page.locator(".inside")).to_contain_text('"order_id": "1001"')

    press(page, "Make a case")
    with page.expect_download() as download:
        confirm(page, "Download")
    case = lab.dir / "cases" / download.value.suggested_filename
    download.value.save_as(case)
    shop.node.cli("eval", case, "--replay", "--config", shop.node.config)


def test_a_long_run_is_followed_by_keyboard(lab, page):
    node = Node(lab, CONFIG)
    events = story("short", "Short task", 6, minutes_ago=1)
    report(node, story("long", "Long task", 450) + events[:-3])
    sign_in(page, node)
    page.keyboard.press("/")
    page.keyboard.type("short")
    expect(page.locator("tbody tr")).to_have_count(1)
    for key in ["Tab"] * 5 + ["Enter"]:
        page.keyboard.press(key)
    expect(title(page)).to_have_text("Short task")
    expect(page.locator(".quiet")).to_have_text("No call was seen4 s")
    for key in ["/", "Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".inside")).to_contain_text("800 tokens in")
    report(node, events[-3:])
    expect(page.locator("summary.row")).to_have_count(6)
    expect(page.locator("details[open] > summary")).to_be_focused()

    report(node, story("stuck", "Stuck task", 2, minutes_ago=1, end="running"))
    page.goto(f"{node.url}/#/run?id=stuck")
    press(page, "Stop run")
    confirm(page, "Stop run")
    expect(page.locator(".about")).to_contain_text("cancelled")

    page.goto(f"{node.url}/#/run?id=long")
    press(page, "Last")
    expect(page.get_by_role("status")).to_have_text("401\N{EN DASH}450 of 450 calls")


def test_lessons_are_found_traced_and_curated(lab, page):
    shop = Shop(lab)
    shop.teach()
    shop.ask("Where is order 1002")
    wait_for(lambda: "lookup_order" in shop.node.cli("knowledge", "list"), "a lesson")
    sign_in(page, shop.node)
    go(page, "Knowledge")
    region(page, "Topics").get_by_role("button", name="shop.lookup_order").click()
    expect(region(page, "Lessons").get_by_role("link")).to_have_count(1)
    region(page, "Lessons").get_by_role("link").click()
    region(page, "Evidence").get_by_role("link", name="shop.lookup_order").nth(1).click()
    expect(page.locator("details[open] > summary")).to_contain_text("failed")

    go(page, "Knowledge")
    page.get_by_label("Search").fill("which size of helmet")
    hints = region(page, "Hints for this task")
    expect(hints).to_contain_text("word helmet")
    assert shop.node.get("/v1/observations/events", type="hint.query")["events"] == []
    hints.get_by_role("link", name="Helmets run").click()
    press(page, "Correct")
    page.get_by_label("New text").fill("Helmets run true to size")
    confirm(page, "Correct")
    expect(page.locator(".proposition")).to_have_text("Helmets run true to size")
    page.go_back()
    expect(region(page, "Neighbours")).to_contain_text("replaced byHelmets run true to size")
    expect(region(page, "History")).to_contain_text("Superseded by admin")

    go(page, "Queue")
    page.get_by_label("Kind").select_option("Contradiction")
    expect(page).to_have_url(re.compile("family="))
    page.reload()
    press(page.locator(".side", has_text="5 working days"), "Invalidate")
    page.get_by_label("Reason").fill("The bank is slower now")
    confirm(page, "Invalidate")
    expect(page.locator(".side", has_text="5 working days")).to_contain_text("invalidated")
    press(page, "Close case")
    confirm(page, "Close case")
    expect(page.get_by_text("Nothing here")).to_be_visible()
    assert "The bank is slower now" in shop.node.cli("knowledge", "show", "days")


def test_a_regression_leads_to_its_run(lab, page):
    shop = Shop(lab)
    shop.evaluate()
    shop.refunds = False
    shop.evaluate()
    sign_in(page, shop.node)
    go(page, "Evaluations")
    expect(page.get_by_role("row").nth(1)).to_contain_text("1 of 2▼ 50 points")
    page.get_by_role("link", name=re.compile("^50% on")).click()
    worst = page.get_by_role("row").nth(1)
    expect(worst).to_contain_text(re.compile("refund.*tool_called.*failed.*regressed"))
    expect(page.get_by_role("row").nth(2)).not_to_contain_text("regressed")
    worst.get_by_role("link", name="Trial 2: failed").click()
    expect(title(page)).to_have_text("Refund order 1003")
    expect(region(page, "Lessons and evaluations")).to_contain_text("support: refund")


def test_the_node_is_watched_and_controlled(lab, page):
    node = Node(lab, CONFIG)
    node.invoke("echo", {"text": "hello"})
    sign_in(page, node)
    go(page, "Node")
    expect(region(page, "Bridges")).to_contain_text("healthy")
    expect(
        region(page, "Targets").get_by_role("row", name="echo").get_by_role("cell").nth(1)
    ).to_have_text("1")
    expect(
        page.get_by_role("img", name=re.compile("Calls a minute: at most [1-9]"))
    ).to_be_visible()

    press(page, "Pause")
    expect(page.locator(".about")).to_contain_text("paused")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(node.invoke, "echo", {"text": "held"})
        expect(page.locator(".stats")).to_contain_text("1 call held")
        press(page, "Resume")
        assert held.result() == {"text": "held"}
    press(page, "Report not ready")
    expect(page.locator(".about")).to_contain_text("lame duck")
    assert node.http.get("/readyz").status_code == 503
    press(page, "Drain")
    press(page.get_by_role("dialog"), "Drain")
    assert node.process.wait() == 0


def test_many_targets_are_shown_in_parts_that_outlast_a_refresh(lab, page):
    node = Node(lab, {**CONFIG, "bridges": [{**ECHO, "name": f"e{n:03}"} for n in range(120)]})
    sign_in(page, node)
    go(page, "Node")
    rows = region(page, "Targets").locator("tbody tr")
    expect(rows).to_have_count(100)
    press(region(page, "Targets"), "Show more")
    node.invoke("e119", {})
    expect(rows.first).to_contain_text("e119")
    expect(rows).to_have_count(len(node.targets()))


def test_a_refresh_takes_neither_a_click_nor_the_focus(lab, page):
    sign_in(page, Node(lab, CONFIG))
    go(page, "Node")

    def refreshed():
        page.wait_for_event("requestfinished", lambda sent: sent.url.endswith("/v1/targets"))
        page.wait_for_timeout(300)

    page.get_by_role("button", name="Pause").hover()
    page.mouse.down()
    refreshed()
    page.mouse.up()
    expect(page.locator(".about")).to_contain_text("paused")

    drain = page.get_by_role("main").get_by_role("button", name="Drain")
    drain.press("Enter")
    refreshed()
    page.keyboard.press("Escape")
    expect(drain).to_be_focused()


def test_recorded_text_stays_text(lab, page):
    node = Node(lab, CONFIG)
    run = f"a/b?c#d&{MARKUP}"
    call = {"tool": MARKUP, "arguments": {"id": 12345678901234567891, "text": MARKUP}}
    lesson = {"knowledge_id": MARKUP, "proposition": MARKUP, "topics": [MARKUP]}
    evidence = [{"ref": "javascript:document.title=1"}]
    events = [
        reported(run, "run.started", prompt=MARKUP),
        reported(run, "tool.started", **call),
        {**reported(run, "knowledge.proposed", **lesson), "evidence": evidence},
    ]
    report(node, events)
    sign_in(page, node)
    page.get_by_role("link", name=MARKUP).click()
    expect(title(page)).to_have_text(MARKUP)
    page.locator("summary.row").click()
    expect(page.locator(".inside")).to_contain_text('"id": 12345678901234567891')
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator(".proposition")).to_have_text(MARKUP)
    expect(region(page, "Evidence")).to_contain_text("javascript:")
    expect(page.locator("main img, #bold, a:not([href^='#/'])")).to_have_count(0)


def test_every_file_is_served_under_the_policy(lab):
    node = Node(lab, {})
    web = Path(__file__).parents[2] / "crates/services/console/web"
    files = [file for kind in ("js", "css", "svg") for file in web.rglob(f"*.{kind}")]
    assert files
    for file in files:
        reply = node.http.get(f"/console/{file.relative_to(web)}", headers={"authorization": ""})
        assert reply.text == file.read_text()
        assert "default-src 'none'" in reply.headers["content-security-policy"]


def test_the_theme_follows_the_system_until_one_is_chosen(lab, page):
    sign_in(page, Node(lab, {}))
    body, dark = page.locator("body"), "rgb(15, 18, 23)"
    expect(body).not_to_have_css("background-color", dark)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(title(page)).to_have_text("Runs")
    expect(body).not_to_have_css("background-color", dark)
