"""The page, rendered in Chromium."""

import shutil
import signal
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from dualview import SAMPLE_PHOTO, Candidate
from dualview_testing import tiny
from dualview_testing.servers import BROWSER_FLAGS, QUIET
from dualview_testing.service import start_service, store_visit
from dualview_testing.sinks import record_result
from dualview_testing.support import (
    build_command_line,
    find_free_port,
    is_listening,
    require_programs,
    start_process,
    wait_until,
    write_video,
)

CAMERA_PIPELINE = (
    "videotestsrc is-live=true pattern=ball ! video/x-raw,width=160,height=90,framerate={}/1"
)


IMAGES_LOADED_SCRIPT = "[...document.querySelectorAll('main img')].map(i => i.naturalWidth > 0)"
pytestmark = pytest.mark.slow
SHORT_TIMEOUT = {"timeout": 3500}


@pytest.fixture(scope="module")
def browser():
    require_programs("chromium", "gst-launch-1.0")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=BROWSER_FLAGS
        )


@pytest.fixture
def page(browser):
    with closing(browser.new_page(viewport={"width": 1280, "height": 720})) as new_page:
        yield new_page


@pytest.fixture
def service():
    with start_service(keep="kept") as started:
        yield started


@contextmanager
def start_preview_run(page, *sources, **streams):
    port = find_free_port()
    command = build_command_line("run", *sources, "--model", tiny.BUNDLE, "--serve", port)
    with start_process(command, **QUIET | streams) as process:
        wait_until(lambda: is_listening(port))
        page.goto(f"http://127.0.0.1:{port}/")
        yield process


def expect_status(pane, status, reason="", **wait_options):
    expect(pane).to_have_attribute("data-status", status, **wait_options)
    expect(pane.locator(".notice")).to_contain_text(reason)


def test_page_shows_stall_offline_camera_and_shutdown(page):
    cameras = (
        f"z={CAMERA_PIPELINE.format(20)}",
        f"offline=rtsp://127.0.0.1:{find_free_port()}/",
        f"a={CAMERA_PIPELINE.format(5)}",
        "typo=rtps://127.0.0.1/",
    )
    with start_preview_run(page, *cameras) as process:
        fast, offline, slow = (page.locator(".pane").nth(n) for n in range(3))
        expect_status(slow, "online", timeout=20_000)
        expect_status(offline, "offline", "Connection refused")
        expect(page.locator("#problems")).to_contain_text("offline is offline")
        expect(page.locator("#problems")).to_contain_text("typo: a URL must be")
        expect(page.locator("#statistics")).to_contain_text("a: 5.0 fps", timeout=20_000)
        expect(page.locator(".pane .name")).to_have_text(["z", "offline", "a"])
        expect(page.locator("#visits figure").first).to_contain_text("here now")
        process.send_signal(signal.SIGSTOP)
        expect_status(fast, "stale", "dv-run has not responded", **SHORT_TIMEOUT)
        expect(page.locator("#visits")).not_to_contain_text("here now")
        page.wait_for_timeout(2500)  # until the page's requests time out
        process.send_signal(signal.SIGCONT)
        expect_status(fast, "online", timeout=20_000)
        process.terminate()
        expect_status(fast, "offline", "dv-run has stopped", **SHORT_TIMEOUT)


def test_end_of_video_is_not_shown_as_failure(page):
    video = write_video("a.mp4", ["red"] * 400)
    with start_preview_run(
        page, video, "--json", stdout=subprocess.PIPE
    ) as process:  # blocks on the full pipe
        expect(page.locator(".pane figcaption b")).to_contain_text("red", timeout=20_000)
        process.stdout.read()
        expect_status(page.locator(".pane"), "ended")
        expect(page.locator("#summary")).to_have_text("dv-run has stopped")


def test_eight_panes_fit_escape_html_and_fetch_each_frame_once(page, service, classifier):
    result = replace(next(classifier.stream(SAMPLE_PHOTO)), label="<img src=x onerror=alert(1)>")
    for number in range(8):
        name = f"<b>{number}"
        service.context.source_registry.record_liveness(name, is_live=True)
        service.context.source_registry.record_frame(name, 0.0)
        record_result(service.context, replace(result, source=name, time=0.0))
    store_visit(service.history, result.label, source="<b>0", start=time.time(), confidence=0.5)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(service.client.url)
    expect(page.locator(".pane figcaption b")).to_contain_text([result.label] * 8)
    expect(page.locator("#visits b")).to_have_text(result.label)
    expect(page.locator("#visits .badge")).to_have_text("50%")
    expect(page.locator(".pane").last).to_be_in_viewport(ratio=1)
    expect_status(page.locator(".pane").first, "stale", "no frame for", **SHORT_TIMEOUT)
    assert sum("frame.jpg" in url for url in requested_urls) == 8
    assert page.evaluate(IMAGES_LOADED_SCRIPT) == [True] * 9
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_label("Enlarge <b>3").click()
    assert page.locator(".pane").nth(3).bounding_box()["width"] == 390


def test_filters_corrections_undo_and_image_retry(page, service):
    page.clock.set_system_time(noon := time.mktime((2027, 1, 15, 12, 0, 0, 0, 0, -1)))
    top = Candidate("035.Purple_Finch", 0, 0.6), Candidate("red", 1, 0.3)
    store_visit(service.history, "red", start=noon - 86400, confidence=0.2)
    store_visit(service.history, None, start=noon - 7200, source="yard")
    store_visit(service.history, top[0].label, start=noon, confidence=0.6, top=top)
    page.route("**/image?*", lambda route: route.abort(), times=1)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(service.client.url)

    def click_and_expect(selector, *expected_labels):
        page.locator(selector).first.click()
        expect(page.locator(".visit .label")).to_have_text(list(expected_labels))

    expect(page.locator("#labels button")).to_have_text(["Unknown 1", "Purple Finch 1"])
    wait_until(lambda: page.evaluate(IMAGES_LOADED_SCRIPT) == [True] * 2)
    click_and_expect("#labels button", "Unknown")
    click_and_expect("#labels button", "Purple Finch", "Unknown")
    click_and_expect("#hours button >> nth=12", "Purple Finch")
    click_and_expect("#previous-day", "red")
    click_and_expect("#today", "Purple Finch", "Unknown")
    page.select_option("#source", "yard")
    expect(page.locator("#total")).to_have_text("1 visit today")
    click_and_expect("#review-tab", "red", "Purple Finch", "Unknown")
    click_and_expect("[data-action=confirm]", "Purple Finch", "Unknown")
    page.get_by_label("Relabel").first.click()
    page.get_by_label("Class name").fill("Grey Squirrel")
    click_and_expect("#editor-choices button:has-text('New class')", "Unknown")
    assert sorted(path.name for path in Path("kept").iterdir()) == ["Grey Squirrel", "red"]
    click_and_expect("[data-action=delete]")
    click_and_expect("#undo", "Unknown")
    click_and_expect("#undo", "Purple Finch", "Unknown")
    assert not Path("kept/Grey Squirrel").exists()


def test_token_is_asked_once_and_api_docs_load_from_this_host(page):
    with start_service(token="correct-token") as service:
        url = service.client.url
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url)
        for token, expected_text in (
            ("wrong-token", "token is wrong"),
            ("correct-token", "No visits"),
        ):
            page.get_by_label("Access token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("body")).to_contain_text(expected_text)
        page.goto(f"{url}/docs")
        expect(page.locator(".opblock-summary-path").first).to_have_text("/v1/classify")
    assert all(each.startswith((url, "data:")) for each in requested_urls)
