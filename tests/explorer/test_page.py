import shutil
import subprocess

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=90_000)

MARKUP = "</script><img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that fails the test on any script error or external request."""
    page = browser.new_page(viewport={"width": 1500, "height": 900})
    faults = []
    page.on("pageerror", lambda error: faults.append(error.message))
    own = ("http://127.0.0.1:", "file:", "data:")
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def edit(page, graph, status="Done"):
    page.get_by_label("Graph text").fill(graph)
    expect(page.locator("#status")).to_have_text(status)


def assert_no_markup(page):
    assert page.locator("main img, main b, main i").count() == 0
    assert page.title() == "Kernelbay explorer"


def test_the_page_handles_an_edit_an_error_a_diff_and_a_reload(page, address):
    page.goto(address + "#arch=")
    left, right = page.get_by_label("Left pane"), page.get_by_label("Right pane")
    edit(page, "x: f32[64,64]\ny = softmax(x @ x)  # größer & <")
    expect(left.locator(".steps")).to_contain_text("2. cpu/rows softmax")
    expect(left.locator("tr.picked")).to_contain_text("µs")
    assert page.locator("#drawing .op").count() == 2

    edit(page, "x: f32[64,64]\n\ny = softmax(z)", "Error")
    expect(page.locator("#error")).to_contain_text("line 3, column 13")
    expect(page.locator("#painted .faulty")).to_have_text("y = softmax(z)")

    graph = "x: f32[64,64]\ny = softmax(x)  # größer & <"
    edit(page, graph)
    expect(page.locator("#error")).to_be_hidden()
    right.get_by_role("button", name="decomposition").click()
    for pane in (left, right):
        pane.get_by_role("button", name="plan", exact=True).click()
    page.keyboard.press("Alt+KeyD")
    page.keyboard.press("Alt+KeyT")
    for _ in range(2):
        expect(page.locator("#status")).to_have_text("Done")
        expect(page.locator("#difference .code .removed")).to_have_text(["- cpu/rows: softmax"])
        expect(page.locator("#difference .code .added").first).to_contain_text("cpu/row_chain: max")
        expect(page.get_by_label("Graph text")).to_have_value(graph)
        expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
        page.reload()


def test_every_example_runs_and_keyboard_focus_is_kept(page, address):
    page.goto(address + "#arch=")
    for example in page.locator("#example option").all_text_contents()[1:]:
        page.get_by_label("Example").select_option(label=example)
        expect(page.locator("#status")).to_have_text("Done")
        assert page.locator(".failed").count() == 0
    steps = page.get_by_label("Left pane").locator(".steps button")
    steps.first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(steps.nth(1)).to_be_focused()
    expect(steps.nth(1)).to_have_attribute("aria-pressed", "true")


def test_html_is_escaped_in_the_served_page(page, address):
    page.goto(address + "#arch=")
    edit(page, MARKUP, "Error")
    expect(page.locator("#error")).to_contain_text("</script><img")
    edit(page, f"x: f32[8]; y = -x  # {MARKUP}")
    expect(page.get_by_label("Right pane").locator("tr.picked")).to_contain_text(
        f"markup/<b>bold</b>:{MARKUP}"
    )
    expect(page.get_by_label("Right pane").get_by_label("Code")).to_have_text(MARKUP)
    assert_no_markup(page)


def test_the_html_export_is_standalone_and_escapes_markup(page, kbay, environment, tmp_path):
    graph = f"x: f32[8]; y = -x  # {MARKUP} <!-- @STATE@ @SCRIPT@"
    command = [kbay, "explore", graph, "--backend", "cpu", "--html", tmp_path / "a.html"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    page.goto((tmp_path / "a.html").as_uri())
    expect(page.get_by_label("Graph text")).to_have_value(graph)
    expect(page.get_by_label("Graph text")).not_to_be_editable()
    expect(page.get_by_label("Right pane").get_by_label("Code")).to_have_text(MARKUP)
    assert_no_markup(page)
