"""/docs in a real browser. Set OPSERVE_TEST_EVERY_EXAMPLE=1 to click through all examples, which takes minutes."""

import json
import os
import re
import socket
import threading

import pytest
import uvicorn
from fastapi import FastAPI, Request, Response
from playwright.sync_api import expect, sync_playwright

from app.http.docs import add_docs
from tests.app.http.test_openapi import EXAMPLES, OPERATIONS, with_prerequisites
from tests.calls import blob_path, map_of, ok
from tests.operators import SERVED
from tests.servers import Nginx, Server, free_port, need_program

PATIENCE = 60_000
# One operation for each way in which the page builds a request. test_openapi.py replays them all.
SPREAD = ("MergeIdLists", "MapUpdate", "getBlob", "listSessions", "runStoredPipeline", "infer", "listModels")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LARGE_IDS = [2**53 + 1, 2**63 - 1, -(2**63)]
AWKWARD_TEXT = ['a, "b": [ {1.0} ]  \\', "<img src=x onerror=alert(1)>", "é\n", '{"$number":"1"}', ""]


@pytest.fixture(scope="module")
def browser():
    program = need_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def new_server(browser, tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("docs"))
    yield running
    running.stop()


@pytest.fixture
def visit(browser):
    """Opens the page under a URL. It must ask for nothing beyond that URL and throw no errors."""
    context, faults = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []

    def open_page(root):
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        page.route(
            lambda url: not url.startswith(f"{root}/"),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        page.on("pageerror", faults.append)
        page.goto(f"{root}/")
        page.wait_for_selector(".opblock")
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.fixture
def page(visit, new_server):
    return visit(new_server.url)


@pytest.fixture
def mounted_echo():
    """The URL of a small application under a prefix, with examples that none of opserve's operators has."""
    inner, outer = FastAPI(docs_url=None), FastAPI()
    examples = {"ids": {"value": {"ids": LARGE_IDS}}, "others": {"value": [1.0, -0.0, 2**64 - 1, {}, AWKWARD_TEXT]}}
    content = {"application/json": {"schema": {"type": "object"}, "examples": examples}}

    @inner.post("/echo", operation_id="echo", openapi_extra={"requestBody": {"content": content}})
    async def echo(request: Request):
        return Response(await request.body(), media_type="application/json")

    add_docs(inner)
    assert list(inner.openapi()["paths"]) == ["/echo"]
    outer.mount("/inner", inner)
    server = uvicorn.Server(uvicorn.Config(outer, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/inner", examples
        server.should_exit = True
        thread.join()


def press(locator):
    # A mouse click waits for animation frames, which are slow without a GPU.
    locator.dispatch_event("click")


def tokens(text):
    """JSON text without the space between its tokens."""
    return re.sub(r'("(?:[^"\\]|\\.)*")|\s+', r"\1", text)


def open_operation(page, name):
    block = page.locator(f'.opblock[id$="-{name}"]')
    # The page redraws every open section at each step.
    block.evaluate(
        """block => document.querySelectorAll(".opblock-tag")
            .forEach(heading => heading.parentNode.contains(block) || heading.click())"""
    )
    press(block.locator(".opblock-summary-control"))
    return block


def execute(block):
    with block.page.expect_response(lambda response: response.request.resource_type == "fetch") as caught:
        press(block.locator(".execute"))
    return caught.value


def download(control):
    with control.page.expect_download() as caught:
        press(control)
    return caught.value.path().read_bytes()


def try_out(page, name, title):
    example = OPERATIONS[name].examples[title]
    section = page.locator(f'.opblock-tag[data-tag="{OPERATIONS[name].described["tags"][0]}"]')
    block = page.locator(f'.opblock[id$="-{name}"]')
    press(section)
    press(block.locator(".opblock-summary-control"))
    if title:
        block.locator(".opblock-section-request-body .examples-select select").select_option(label=title, force=True)
    if "x-run-first" in example:
        expect(block).to_contain_text(f"of {example['x-run-first'][0]} first", timeout=PATIENCE)
    block.locator(".try-out__btn").first.wait_for(state="attached")
    # An entry that has been tried stays in that mode.
    if not block.locator(".execute").count():
        press(block.locator(".try-out__btn"))
    response = execute(block)
    assert response.ok, (name, title, response.text())
    assert json.loads(response.request.post_data or "null") == example.get("value")
    status = block.locator(".live-responses-table tbody .response-col_status")
    expect(status).to_have_text(str(response.status), timeout=PATIENCE)
    press(block.locator(".opblock-summary-control"))
    press(section)


def test_operators_are_grouped_by_family(page):
    assert page.url.endswith("/docs")
    shown = page.locator(".opblock-tag-section").evaluate_all(
        """sections => sections.flatMap(section => [...section.querySelectorAll(".opblock-summary-path")]
            .map(path => [path.dataset.path, section.querySelector(".opblock-tag").dataset.tag]))"""
    )
    assert dict(shown).items() >= {f"/v1/ops/{name}": operator.family for name, operator in SERVED.items()}.items()


def test_examples_succeed_under_try_it_out(page, new_server):
    # The page redraws every open section at each step.
    page.locator(".opblock-tag").evaluate_all("headings => headings.forEach(heading => heading.click())")
    examples = [(name, list(OPERATIONS[name].examples)[-1]) for name in SPREAD]
    if os.environ.get("OPSERVE_TEST_EVERY_EXAMPLE"):
        examples += [example for example in reversed(EXAMPLES) if example not in examples]
    for example in examples:
        new_server.http.delete("/v1/sessions/demo")
        for name, title in with_prerequisites(*example):
            try_out(page, name, title)


@pytest.mark.parametrize(
    "value",
    [map_of(LARGE_IDS, LARGE_IDS), {"dtype": "float64", "data": [1.0, -0.0, 1e21, 1e-7]}, AWKWARD_TEXT],
    ids=["large ids", "floats", "text"],
)
def test_a_reply_is_shown_copied_and_downloaded_as_its_own_text(page, new_server, value):
    ok(new_server.http.put(blob_path("demo", "sizes"), json=value))
    block = open_operation(page, "getBlob")
    press(block.locator(".try-out__btn"))
    reply = execute(block)
    assert reply.ok
    viewer = block.locator(".live-responses-table .highlight-code")
    shown = viewer.locator("pre").text_content()
    assert tokens(shown) == reply.text()
    assert download(viewer.locator(".download-contents")).decode() == shown
    viewer.locator(".copy-to-clipboard button").click(force=True)
    assert page.evaluate("navigator.clipboard.readText()") == shown


@pytest.mark.parametrize("media_type", ["application/msgpack", "application/x-protobuf"])
def test_a_binary_reply_is_downloaded_as_its_own_bytes(page, new_server, media_type):
    ok(new_server.http.put(blob_path("demo", "sizes"), json=map_of(LARGE_IDS, LARGE_IDS)))
    block = open_operation(page, "getBlob")
    press(block.locator(".try-out__btn"))
    block.locator(".response-control-media-type--accept-controller select").select_option(media_type, force=True)
    execute(block)
    expected = new_server.http.get(blob_path("demo", "sizes"), headers={"accept": media_type}).content
    assert download(block.locator(".live-responses-table").get_by_text("Download")) == expected


def test_a_typed_body_is_sent_and_shown_unchanged(page, new_server):
    typed = json.dumps(map_of(LARGE_IDS, LARGE_IDS))
    block = open_operation(page, "putBlob")
    press(block.locator(".try-out__btn"))
    block.locator("textarea").fill(typed, force=True)
    assert execute(block).request.post_data == typed
    assert typed in block.locator(".curl-command pre").text_content()
    assert ok(new_server.http.get(blob_path("demo", "sizes")))["keys"] == LARGE_IDS


@pytest.mark.parametrize("title", ["ids", "others"])
def test_examples_are_shown_and_sent_unchanged_in_a_mounted_application(visit, mounted_echo, title):
    root, examples = mounted_echo
    written = tokens(json.dumps(examples[title]["value"], ensure_ascii=False))
    block = open_operation(visit(root), "echo")
    block.locator(".examples-select select").select_option(title, force=True)
    shown = block.locator(".body-param__example")
    assert tokens(shown.text_content()) == written
    press(block.locator(".try-out__btn"))
    reply = execute(block)
    assert (reply.url, tokens(reply.text())) == (f"{root}/echo", written)


def test_the_page_works_behind_a_proxy_that_removes_a_prefix(visit, new_server, own, tmp_path):
    port = free_port()
    location = f"location /team/ops/ {{ proxy_pass {new_server.url}/; proxy_set_header Host $http_host; }}"
    root = own(Nginx(tmp_path, port, f"server {{ listen 127.0.0.1:{port}; {location} }}")).url + "/team/ops"
    block = open_operation(visit(root), "IsEmpty")
    press(block.locator(".try-out__btn"))
    reply = execute(block)
    assert (reply.status, reply.url.partition("?")[0]) == (200, f"{root}/v1/ops/IsEmpty")
