"""The status page in Chromium."""

import re

import pytest
from operations_fixtures.tools import import_library, run_chromium
from operations_fixtures.traffic import EVENTS_TABLE_ARGUMENTS, send_call

from spark_fixtures.proxy import run_proxy

MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def expect():
    """Playwright's assertions, which wait for the page."""
    expect = import_library("playwright.sync_api").expect
    expect.set_options(timeout=60_000)
    return expect


@pytest.fixture(scope="module")
def browser():
    with run_chromium() as browser:
        yield browser


@pytest.fixture
def open_status_page(browser):
    """Opens a proxy's status page, which must raise no error and request only its own files."""
    with browser.new_context() as context:
        page = context.new_page()
        origins, requests, errors = [], [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        # A resource that the Content Security Policy blocks is never requested, and appears only in
        # the console.
        page.on(
            "console",
            lambda message: "Content Security" in message.text and errors.append(message.text),
        )

        def open_status_page(proxy):
            origins.append(f"http://{proxy.admin}/")
            page.goto(origins[0])
            return page

        yield open_status_page
    assert errors == []
    assert set(requests) == {origins[0] + path for path in ("", "page.css", "page.js", "status")}


@pytest.fixture(scope="module")
def proxy(metastore):
    with run_proxy(metastore.uri) as proxy:
        proxy.warm("sales.events")
        for _ in range(20):
            assert send_call(proxy, "get_table", EVENTS_TABLE_ARGUMENTS)
        for user in ("etl", "etl", MARKUP):
            assert send_call(proxy, "get_partitions", EVENTS_TABLE_ARGUMENTS, user)
        assert send_call(proxy, "get_table", {1: "sales", 2: MARKUP})
        yield proxy


def locate_first_row(page, table):
    return page.locator(f"#{table} tr:has(td)").first.locator("td")


def test_figures_tables_and_charts_are_populated(metastore, proxy, open_status_page, expect):
    page = open_status_page(proxy)
    hit_count = proxy.fetch_metrics().get_total("calls_total", outcome="hit")
    assert hit_count > 0

    expect(page.locator("#statistics dd")).to_have_text(
        [
            f"{100 * hit_count / 24:.3g}%of 24 reads",
            re.compile(r"^[\d.]+ (µs|ms|s)an estimate$"),
            "00 calls failed",
            "00 calls queued",
            re.compile(r"^[\d.]+ [KM]iBof 1 GiB · RSS [\d.]+ MiB$"),
            re.compile(r"^[\d.]+ (µs|ms|s)0 events behind$"),
        ]
    )
    expect(locate_first_row(page, "members")).to_contain_text([metastore.uri, "3.", "up"])
    expect(page.locator("#forwarded")).to_contain_text("exception HMS returned an error")
    expect(locate_first_row(page, "hottest")).to_contain_text(["sales.events", "23", "%"])
    expect(locate_first_row(page, "largest")).to_contain_text(["sales.events", "2,000", "iB"])
    expect(locate_first_row(page, "full-scans")).to_have_text(
        ["sales.events", "etl 127.0.0.1", "2"]
    )
    expect(page.locator("#findings")).to_contain_text("The notification log is followed")
    expect(page.locator("#notice")).to_be_hidden()
    for chart, line_count in {"hits": 1, "rate": 1, "latency": 2}.items():
        points = page.locator(f"#{chart} path[d^=M]:not([d*=NaN])")
        expect(points).to_have_count(line_count)


def test_caching_disabled_notice_is_the_first_element(
    metastore, open_status_page, expect, tmp_path
):
    # HMS denies this user access to the notification log.
    (tmp_path / "metafront.toml").write_text("upstream.user = 'unprivileged'", encoding="utf-8")
    with run_proxy(metastore.uri, "--config", str(tmp_path / "metafront.toml")) as proxy:
        notice = open_status_page(proxy).locator("main > :first-child")

        expect(notice).to_be_visible()
        expect(notice).to_contain_text(re.compile(r"^Nothing can be cached.*--max-staleness"))


def test_client_supplied_names_are_escaped(proxy, open_status_page, expect):
    page = open_status_page(proxy)

    expect(page.locator("#hottest")).to_contain_text(f"sales.{MARKUP}")
    expect(page.locator("#full-scans")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.title() == "metafront"


def test_page_fits_a_narrow_viewport(proxy, open_status_page, expect):
    page = open_status_page(proxy)
    page.set_viewport_size({"width": 360, "height": 740})

    expect(page.locator("#full-scans")).to_contain_text(MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_token_is_requested_once_and_an_outage_is_reported(
    metastore, open_status_page, expect, tmp_path
):
    token = "ключ-1"
    (tmp_path / "token").write_text(token, encoding="utf-8")
    with run_proxy(metastore.uri, "--admin-token-file", str(tmp_path / "token")) as proxy:
        page = open_status_page(proxy)
        prompt, alert = page.get_by_label("Admin token"), page.get_by_role("alert")

        prompt.fill("wrong-token")
        prompt.press("Enter")
        expect(alert).to_have_text("The admin token is incorrect.")
        expect(page.locator("main")).to_be_hidden()

        prompt.fill(token)
        prompt.press("Enter")
        expect(page.locator("#members")).to_contain_text(metastore.uri)
        expect(prompt).to_be_hidden()
        expect(alert).to_be_hidden()

        page.reload()
        expect(page.locator("main")).to_be_visible()
    expect(alert).to_contain_text("The proxy is not responding")
