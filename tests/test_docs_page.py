"""/docs in a real browser. Set OPSERVE_TEST_EVERY_EXAMPLE=1 to click through all examples, which takes minutes."""

import json
import os

import pytest
from playwright.sync_api import expect, sync_playwright

from ops.registry import OPERATORS
from tests.servers import Server, need_program
from tests.test_openapi import EXAMPLES, OPERATIONS, with_prerequisites

PATIENCE = 60_000
# One operation for each way in which the page builds a request. test_openapi.py replays them all.
SPREAD = ("MergeIdLists", "MapUpdate", "getBlob", "listSessions", "runStoredPipeline", "infer", "listModels")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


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
def page(browser, new_server):
    """The page, which must ask for nothing beyond its own server and throw no errors."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(PATIENCE)
    page.route(
        lambda url: not url.startswith(f"{new_server.url}/"),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    page.on("pageerror", faults.append)
    page.goto(new_server.url)
    page.wait_for_selector(".opblock")
    yield page
    page.close()
    assert faults == []


def press(locator):
    # A mouse click waits for animation frames, which are slow without a GPU.
    locator.dispatch_event("click")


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
    with page.expect_response(lambda response: response.request.resource_type == "fetch") as caught:
        press(block.locator(".execute"))
    response = caught.value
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
    assert dict(shown).items() >= {f"/v1/ops/{name}": operator.family for name, operator in OPERATORS.items()}.items()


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
