"""The page, in Chromium."""

import http.server
import itertools
import re
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from program import KEY, MEDIUM, serving

# A script that records when each piece of sound is to start, and how long and how loud it is.
LISTEN = """
window.heard = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  const peak = this.buffer.getChannelData(0).reduce((a, b) => Math.max(a, b), 0);
  heard.push({ when, seconds: this.buffer.duration, peak });
  start.call(this, when);
};
"""
INKED_PIXELS = """canvas => canvas.getContext("2d")
  .getImageData(0, 0, canvas.width, canvas.height).data.filter((x, i) => i % 4 == 3 && x).length"""
CALL_FROM_ANOTHER_SITE = """url =>
  fetch(url, {method: "POST", mode: "no-cors", body: '{"input": "Hi."}'})
  .then(() => "answered", () => "blocked")"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "install chromium"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as it:
        yield it


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page() as page:
        page.add_init_script(LISTEN)
        page.on("pageerror", errors.append)
        yield page
    assert not errors


@pytest.fixture
def unlocked(page, service):
    page.goto(service.url)
    expect(page.get_by_role("alert")).to_contain_text("API key")
    page.get_by_label("API key").fill(KEY)
    page.get_by_role("button", name="Use this key").click()
    expect(page.get_by_label("Voice")).to_have_value(MEDIUM)
    return page


def speak(page, text):
    page.get_by_label("Text").fill(text)
    page.get_by_role("button", name="Speak").click()


def test_it_plays_and_draws_a_text_with_its_times(unlocked):
    speak(unlocked, "Good morning. Welcome aboard.")
    expect(unlocked.get_by_role("status")).to_have_text("Done")
    expect(unlocked.locator("#first-audio")).to_have_text(re.compile(r"^\d+ ms$"))
    expect(unlocked.locator("#factor")).to_have_text(re.compile(r"^\d+\.\d{3}$"))
    heard = unlocked.evaluate("heard")
    assert max(each["peak"] for each in heard) > 0.05
    assert all(b["when"] >= a["when"] + a["seconds"] for a, b in itertools.pairwise(heard))
    expect(unlocked.locator("#length")).to_have_text(f"{sum(x['seconds'] for x in heard):.1f} s")
    assert unlocked.get_by_role("img").evaluate(INKED_PIXELS) > 5000


def test_a_long_text_sounds_at_once_and_can_be_stopped(unlocked):
    speak(unlocked, "The long train rolled through the valley. " * 4000)
    expect(unlocked.get_by_role("status")).to_have_text("Playing")
    with unlocked.expect_event("requestfailed"):
        unlocked.get_by_role("button", name="Stop").click()
    expect(unlocked.get_by_role("status")).to_have_text("Stopped")


def test_names_and_errors_are_shown_as_text(unlocked):
    unlocked.get_by_label("Voice").select_option(label="english:<b>cy</b>")
    unlocked.get_by_label("Voice").evaluate("list => list.selectedOptions[0].value = '<b>x</b>'")
    speak(unlocked, "Hi.")
    expect(unlocked.get_by_role("alert")).to_contain_text("got '<b>x</b>', expected one of")
    assert unlocked.locator("b").count() == 0


def test_another_sites_page_cannot_call(page, echoes):
    handler = http.server.BaseHTTPRequestHandler
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site,
        serving(echoes[0]) as ours,
    ):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        site.shutdown()
        assert page.evaluate(CALL_FROM_ANOTHER_SITE, f"{ours.url}/v1/audio/speech") == "blocked"
        assert "first audio" not in ours.read_log()
        page.goto(ours.url)
        assert page.evaluate(CALL_FROM_ANOTHER_SITE, f"{ours.url}/v1/audio/speech") == "answered"
        assert "first audio" in ours.read_log()
