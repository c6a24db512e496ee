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


def delete(page, title):
    page.once("dialog", lambda it: it.accept())
    page.get_by_role("button", name=f"Delete {title}").click()


def ask_and_hold(page, text):
    """Gives the request, which waits until it is let go on."""
    held = []
    page.route("**/chat/completions", lambda it: held.append(it), times=1)
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    while not held:
        page.wait_for_timeout(10)
    return held[0]


def answer_with(page, token, count=1):
    odds = {"token": token, "logprob": -1}
    choice = {
        "delta": {"content": token},
        "logprobs": {"content": [odds | {"top_logprobs": [odds] * 5}]},
    }
    stream = f"data: {json.dumps({'choices': [choice]})}\n\n" * count + "data: [DONE]\n\n"
    page.route("**/chat/completions", lambda it: it.fulfill(body=stream))


def stored_questions(page):
    kept = [json.loads(it) for it in page.evaluate("Object.values(localStorage)") if '"' in it]
    return sorted([turn["pieces"][0]["text"] for turn in it["messages"][::2]] for it in kept)


def fill_storage(page, room):
    """Leaves so many characters free."""
    script = """room => {
        let size = 0;
        for (let more = 1 << 23; more; more >>= 1) {
            try { localStorage.setItem("filler", "x".repeat(size + more)); size += more; } catch {}
        }
        localStorage.setItem("filler", "x".repeat(size - room));
    }"""
    page.evaluate(script, room)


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
    answer = page.locator(".assistant.cut-short").text_content()

    page.get_by_role("button", name="New conversation").click()
    say(page, "second")
    page.reload()
    page.get_by_role("button", name="first", exact=True).click()
    assert page.locator(".message").all_text_contents() == ["first", answer]
    delete(page, "first")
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
    page.locator("#key").fill("ключ")
    with page.expect_response("**/page/about"):
        page.keyboard.press("Escape")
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


def test_escape_stops_from_anywhere(page, serve):
    open_chat(page, serve("--model", "llama"))
    ask_and_hold(page, "hello")
    page.get_by_label("Temperature").focus()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Send")).to_be_visible()


def test_a_fast_answer_is_not_laid_out_token_by_token(page, serve):
    open_chat(page, serve("--model", "llama"))
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")
    answer_with(page, " word", 1000)
    say(page, "hello")
    counts = {it["name"]: it["value"] for it in tools.send("Performance.getMetrics")["metrics"]}
    assert counts["LayoutCount"] < 200
    expect(page.locator(".token")).to_have_count(1000)
    expect(page.locator(".token").last).to_be_in_viewport()

    page.get_by_role("link", name="Kernels").click()
    page.reload()
    page.locator("#shapes li").first.wait_for()
    page.get_by_role("link", name="Chat").click()
    expect(page.locator(".token").last).to_be_in_viewport()


def test_an_answer_is_whole_in_a_tab_without_frames(page, serve):
    open_chat(page, serve("--model", "llama"))
    page.evaluate("void (requestAnimationFrame = () => 0)")
    say(page, "hello")
    expect(page.locator(".token")).to_have_count(8)


def test_deleting_asks_first_and_spares_another_answer(page, serve):
    open_chat(page, serve("--model", "llama"))
    for text in ["first", "second"]:
        say(page, text)
        page.get_by_role("button", name="New conversation").click()
    # Playwright declines a dialog that nothing listens for.
    page.get_by_role("button", name="Delete second").dblclick()
    assert stored_questions(page) == [["first"], ["second"]]
    request = ask_and_hold(page, "third")
    delete(page, "second")
    request.continue_()
    expect(page.locator("#conversations li")).to_contain_text(["third", "first"])
    expect(page.get_by_role("button", name="Delete first")).to_be_focused()


def test_a_full_storage_loses_nothing_once_there_is_room(page, serve):
    open_chat(page, serve("--model", "llama"))
    answer_with(page, " word", 50)
    say(page, "old")
    fill_storage(page, room=3000)
    for text in ["lean", "waiting"]:
        expect(page.get_by_role("alert")).to_be_hidden()
        page.get_by_role("button", name="New conversation").click()
        say(page, text)
    expect(page.get_by_role("alert")).to_contain_text("storage is full")
    assert stored_questions(page) == [["lean"], ["old"]]
    page.get_by_role("button", name="lean", exact=True).click()
    delete(page, "old")
    expect(page.get_by_role("alert")).to_be_hidden()
    assert stored_questions(page) == [["lean"], ["waiting"]]

    fill_storage(page, room=0)
    say(page, "more")
    page.evaluate("localStorage.removeItem('filler')")
    page.reload()
    assert stored_questions(page) == [["lean", "more"], ["waiting"]]


def test_two_tabs_keep_each_others_turns(page, serve):
    open_chat(page, serve("--model", "llama"), max_tokens=2)
    say(page, "a")
    request = ask_and_hold(page, "slow")
    other = page.context.new_page()
    open_chat(other, page.url, max_tokens=2)
    say(other, "quick")
    request.continue_()
    expect(page.locator("#conversations li")).to_have_count(2)
    assert stored_questions(page) == [["a", "quick"], ["a", "slow"]]


def test_a_reload_before_the_first_token_keeps_no_empty_answer(page, serve):
    open_chat(page, serve("--model", "llama"))
    ask_and_hold(page, "hello")
    page.reload()
    assert stored_questions(page) == []


def test_the_bars_agree_with_the_gain(page, serve):
    # Alone we took 9 µs, and 4 µs in the peers' run.
    boards = [{"device": "any", "ops": {"add": [["1x1", "vectors", 9, 2, ["peer", 6, 1.5]]]}}]
    page.route("**/page/boards", lambda it: it.fulfill(json=boards))
    page.goto(serve("--run", "none") + "#kernels")
    expect(page.locator(".race span:last-child")).to_have_text(["2 µs", "4 µs", "6 µs"])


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

    answer_with(page, MARKUP)
    say(page, MARKUP)
    for place in [".user", ".assistant", "#conversations", "#candidates"]:
        expect(page.locator(place)).to_contain_text(MARKUP)
    page.get_by_role("link", name="Kernels").click()
    expect(page.locator("#shapes p")).to_have_text(
        "50% of the estimated floor; 3 times the best peer's speed"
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


def test_a_run_that_diverged_says_so(page, serve, tmp_path):
    line = {"loss": None, "grad_norm": None, "tokens_per_second": 1234}
    broken = [line | {"step": it, "skipped": it < 110} for it in range(100, 301)]
    spike = line | {"step": 99, "loss": 9, "grad_norm": 3e19}
    text = metrics(range(99)) + "".join(json.dumps(it) + "\n" for it in [spike, *broken])
    (tmp_path / "metrics.jsonl").write_text(text)
    page.goto(serve("--run", tmp_path))
    expect(page.get_by_role("status")).to_have_text(
        "Steps whose loss or gradient is not finite: 201, the latest at step 300. "
        "Skipped updates: 10, the latest at step 109."
    )
    expect(page.locator("svg text").get_by_text("300", exact=True)).to_have_count(3)
    expect(page.locator("svg").nth(1)).to_contain_text("2E19")


def test_nothing_is_wider_than_a_phone(page, serve, tmp_path):
    (tmp_path / "metrics.jsonl").write_text(metrics(range(300)))
    page.set_viewport_size(PHONE)
    page.goto(serve("--model", "llama", "--run", tmp_path))
    answer_with(page, "e", 60)
    say(page, "e" * 50)
    page.locator(".token").first.click()
    expect(page.locator("#candidates li").last).to_be_in_viewport(ratio=1)
    for view, part in [("Chat", ".assistant"), ("Kernels", "#shapes li"), ("Training", "svg")]:
        page.get_by_role("link", name=view).click()
        expect(page.locator(part).first).to_be_in_viewport()
        for box in ["html", "main"]:
            assert page.locator(box).evaluate("it => it.scrollWidth") <= PHONE["width"]
