"""The page in headless Chromium, which is the one on the PATH."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)><b>"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Fails on a script's error, and on a request to any other server."""
    page, faults = browser.new_context().new_page(), []
    page.on("pageerror", lambda it: faults.append(it))
    page.on("console", lambda it: "Content Security" in it.text and faults.append(it.text))
    page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or faults.append(it.url))
    yield page
    page.context.close()
    assert not faults


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Send")).to_be_visible()


def open_chat(page, address, max_tokens=8):
    page.goto(address)
    page.get_by_label("Most tokens").fill(str(max_tokens))
    page.get_by_label("Temperature").fill("0")


def tab_to(page, target):
    for _ in range(30):
        page.keyboard.press("Tab")
        if target.evaluate("it => it === document.activeElement"):
            return
    pytest.fail("the keyboard does not reach it")


def metrics(steps):
    line = {"grad_norm": 1.5, "tokens_per_second": 1234}
    return "".join(json.dumps({"step": it, "loss": 9 - it / 100} | line) + "\n" for it in steps)


@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_a_chat_shows_its_figures_and_is_kept(page, serve, model):
    open_chat(page, serve("--model", model))
    expect(page.locator("#badge")).to_contain_text(f"{model} on cpu")
    say(page, "first")
    expect(page.locator("#tokens")).to_have_text("8")
    expect(page.locator("#latency")).to_contain_text("ms")
    expect(page.locator("#speed")).not_to_have_text("–")  # noqa: RUF001
    expect(page.locator("#candidates li").first).to_have_class("drawn")
    answer = page.locator(".assistant").text_content()

    page.get_by_role("button", name="New conversation").click()
    say(page, "second")
    page.reload()
    page.get_by_role("button", name="first", exact=True).click()
    assert page.locator(".message").all_text_contents() == ["first", answer]
    page.get_by_role("button", name="Delete first").click()
    page.reload()
    expect(page.locator("#conversations li")).to_have_count(1)
    expect(page.locator(".user")).to_have_text("second")


def test_stored_conversations_of_format_1_open(page, serve):
    page.goto(serve("--model", "llama"))
    sample = Path(__file__).with_name("conversation-sample-v1.json").read_text()
    for name, text in [("1-2", sample), ("damaged", "{"), ("later", '{"format": 2}')]:
        page.evaluate("it => localStorage.setItem(...it)", [f"lanefuse.conversation.{name}", text])
    page.reload()
    expect(page.locator(".message")).to_have_text(["Hello", "Hi there"])
    page.locator(".token").first.click()
    expect(page.locator("#candidates li")).to_have_text(['"Hello"60.0%', '"Hi"25.0%'])
    assert page.evaluate("localStorage.length") == 3


def test_all_by_keyboard(page, serve):
    page.goto(serve("--model", "llama", "--api-key", "secret"))
    for key in ["wrong", "secret"]:
        expect(page.locator("#key")).to_be_focused()
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.type(key)
        with page.expect_response("**/page/about"):
            page.keyboard.press("Enter")
    expect(page.locator("#badge")).to_be_visible()
    tab_to(page, page.get_by_label("Temperature"))
    page.keyboard.type("0")
    tab_to(page, page.get_by_label("Message", exact=True))
    page.keyboard.type("hello\n")
    expect(page.locator("#conversations li")).to_have_count(1)
    tab_to(page, page.locator(".assistant"))
    shown = []
    for at in range(2):
        page.keyboard.press("ArrowRight")
        expect(page.locator(".token").nth(at)).to_have_class("token chosen")
        shown.append(page.locator("#candidates").text_content())
    assert shown[0] != shown[1]
    tab_to(page, page.get_by_role("link", name="Kernels"))
    page.keyboard.press("Enter")
    tab_to(page, page.locator("#op"))
    page.keyboard.type("gemv")
    expect(page.locator("#shapes")).to_contain_text("ggml")


def test_a_refused_message_comes_back_with_the_reason(page, serve):
    open_chat(page, serve("--model", "llama"))
    say(page, "word " * 200)
    expect(page.get_by_role("alert")).to_contain_text("context of 96")
    expect(page.get_by_label("Message", exact=True)).to_have_value("word " * 200)
    expect(page.locator(".message")).to_have_count(0)


def test_stop_ends_a_request(page, serve):
    open_chat(page, serve("--model", "llama"))
    page.route("**/chat/completions", lambda _: None)
    page.get_by_label("Message", exact=True).fill("hello")
    page.get_by_role("button", name="Send").click()
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_markup_from_anywhere_stays_text(page, serve, tmp_path):
    variants = [{"variant": it, "time_us": 2, "bound": "memory"} for it in [MARKUP, "baseline"]]
    shape = {"op": MARKUP, "shape": MARKUP, "set": "real", "floor_us": 1, "chosen": MARKUP}
    ceilings = {"read_gb_per_s": 1, "copy_gb_per_s": 1, "launch_us": 0}
    ours = {
        "format": 1,
        "device": {"name": MARKUP, "key": ""},
        "results": [shape | {"variants": variants}],
    }
    (tmp_path / "ours.json").write_text(json.dumps(ours | ceilings))
    peer = shape | {"name": MARKUP, "time_us": 6, "ours": False}
    (tmp_path / "peers.json").write_text(json.dumps({"results": [peer]}))
    open_chat(page, serve("--model", "llama", "--bench", tmp_path, "--run", tmp_path / MARKUP))

    odds = {"token": MARKUP, "logprob": -1}
    choice = {
        "delta": {"content": MARKUP},
        "logprobs": {"content": [odds | {"top_logprobs": [odds]}]},
    }
    stream = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
    page.route("**/chat/completions", lambda it: it.fulfill(body=stream))
    say(page, MARKUP)
    for place in [".user", ".assistant", "#conversations", "#candidates"]:
        expect(page.locator(place)).to_contain_text(MARKUP)
    page.get_by_role("link", name="Kernels").click()
    expect(page.locator("#shapes p")).to_have_text(
        "50% of the floor; 3 times the best peer's speed"
    )
    expect(page.locator("#shapes .peer")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Training").click()
    expect(page.locator("#progress")).to_contain_text(f"{MARKUP}: no step yet")
    expect(page.locator("img, b")).to_have_count(0)


def test_curves_follow_a_run_and_its_resumption(page, serve, tmp_path):
    page.goto(serve("--run", tmp_path))
    expect(page.locator("#progress")).to_contain_text("no step yet")
    for steps, loss in [(1, "9"), (301, "6"), (101, "8")]:
        (tmp_path / "metrics.jsonl").write_text(metrics(range(steps)) + '{"step": 9')
        captions = [f"Loss {loss}", "Gradient norm 1.5", "Tokens a second 1,234"]
        expect(page.locator("figcaption")).to_have_text(captions)
        assert "NaN" not in page.locator("#charts").inner_html()


def test_nothing_is_wider_than_a_phone(page, serve, tmp_path):
    (tmp_path / "metrics.jsonl").write_text(metrics(range(300)))
    page.set_viewport_size(PHONE)
    page.goto(serve("--model", "llama", "--run", tmp_path))
    say(page, "e" * 50)
    for view, part in [("Chat", ".assistant"), ("Kernels", "#shapes li"), ("Training", "svg")]:
        page.get_by_role("link", name=view).click()
        expect(page.locator(part).first).to_be_in_viewport()
        for box in ["html", "main"]:
            assert page.locator(box).evaluate("it => it.scrollWidth") <= PHONE["width"]
