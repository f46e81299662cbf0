import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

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
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    faults = []
    page.on("pageerror", lambda error: faults.append(error.message))
    own = ("http://127.0.0.1:", "file:", "data:", "blob:")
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
        assert page.locator("main .failed").count() == 0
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


SQUARE = """#include <stdint.h>
void kernel(const float* x, float* y, int64_t N) {
  for (int64_t i = 0; i < N; ++i)
    y[i] = x[i] * x[i];
}"""
KERNEL_LINK = "#" + urlencode(
    {
        "graph": "x: f32[N]; y = x * x",
        "sizes": "N=99,999",
        "arch": "",
        "kernel": SQUARE,
        "tab": "kernel",
    }
)


def wait_until_done(page):
    expect(page.locator("#status")).to_have_text("Done")


def test_a_linked_kernel_runs_only_after_a_click_and_then_after_each_edit(page, kernel_address):
    tried = []
    page.on("request", lambda request: "/try" in request.url and tried.append(request))
    page.goto(kernel_address + KERNEL_LINK)
    wait_until_done(page)
    page.get_by_label("Kernel source").fill(SQUARE + "\n")
    wait_until_done(page)
    assert not tried

    page.get_by_role("button", name="Run").click()
    expect(page.locator("#verdict")).to_contain_text("Passed")
    expect(page.get_by_label("Speed against size")).to_be_visible()
    multiply = page.get_by_label("Assembly").locator("[data-line='4']", has_text="mul").first
    multiply.click()
    line = page.locator("#kernel-editor .selected")
    expect(line).to_contain_text("y[i] = x[i] * x[i]")
    assert line.get_attribute("style") == multiply.get_attribute("style")

    page.get_by_label("Kernel source").fill(SQUARE.replace("i < N", "i <= N"))
    expect(page.locator("#verdict")).to_contain_text("kernel.c:4: out of bounds")
    expect(page.locator("#kernel-editor .faulty")).to_contain_text("y[i]")
    page.reload()
    wait_until_done(page)
    assert len(tried) == 2


def test_a_link_and_a_saved_page_open_in_another_server(page, address, kernel_address, tmp_path):
    page.goto(kernel_address + KERNEL_LINK)
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#verdict")).to_contain_text("Passed")
    wait_until_done(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save").click()
    download.value.save_as(tmp_path / "saved.html")
    page.get_by_role("button", name="Share").click()
    link = page.get_by_label("Link to share").input_value()
    token = kernel_address.partition("token=")[2]
    assert token not in link + (tmp_path / "saved.html").read_text()

    page.goto((tmp_path / "saved.html").as_uri())
    expect(page.locator("#verdict")).to_contain_text("Passed")
    released = (Path(__file__).parents[1] / "release/formats/link_v1.txt").read_text()
    for source in (link, released, tmp_path / "saved.html"):
        page.goto("about:blank")
        page.goto(address + "#arch=&graph=")
        page.get_by_role("button", name="Open", exact=True).click()
        if isinstance(source, str):
            page.get_by_label("Link to open").fill(source)
            page.get_by_role("button", name="Open the link").click()
        else:
            page.get_by_label("Or a saved page").set_input_files(source)
        expect(page.get_by_label("Kernel source")).to_have_value(SQUARE)
        expect(page.get_by_label("Sizes")).to_have_value("N=99,999")
        expect(page.locator("#trial")).to_contain_text("--allow-kernels")


def test_a_pane_has_settings_of_its_own_and_equal_code_shows_no_difference(page, address):
    picks = {"backend0": "cpu", "backend1": "cpu", "threads0": 1, "threads1": 1, "tune1": 1}
    graph = "x: f32[300,300]; y = x @ x"
    engines = {"engine0": "cpu/gemm", "engine1": "cpu/gemm", "diff": ""}
    page.goto(f"{address}#{urlencode({'graph': graph, 'arch': ''} | picks | engines)}")
    wait_until_done(page)
    left, right = page.get_by_label("Left pane"), page.get_by_label("Right pane")
    expect(right.locator(".top")).to_contain_text("1 thread")
    assert left.get_by_label("Code").text_content() != right.get_by_label("Code").text_content()
    expect(page.locator("#difference")).to_contain_text("They are the same.")
    lowest = right.get_by_label("Instructions").locator("option").nth(1).text_content()
    right.get_by_label("Instructions").select_option(lowest)
    expect(right.locator(".top")).to_contain_text(lowest)


def test_a_graph_of_5000_nodes_is_profiled_folded_searched_and_linked(page, serve, tmp_path):
    block = "w{1}: const f32[8,8]\nh{1} = layer_norm(h{0} + tanh(h{0} @ w{1}), g)\n"
    blocks = "".join(block.format(i, i + 1) for i in range(1000))
    (tmp_path / "deep.kb").write_text(
        f"h0: f32[4,8]; g: const f32[8]\n{blocks}y = h1000 * sigmoid(h1000)"
    )
    page.goto(serve(str(tmp_path / "deep.kb"), "--backend", "cpu") + "#arch=")
    wait_until_done(page)
    expect(page.locator("#profile tr").nth(1)).to_contain_text("%")
    expect(page.locator("#drawing .fold")).to_contain_text("more blocks")
    assert page.locator("#drawing g").count() < 30

    page.get_by_label("Find a node").fill("w777")
    expect(page.locator("#drawing .selected")).to_be_in_viewport()
    expect(page.locator("#painted .selected")).to_contain_text("w777: const")
    assert page.locator("#drawing g").count() > 5000
    page.locator("#drawing g", has_text="1553·tanh").click()
    expect(page.locator("#painted .selected")).to_contain_text("h777 =")
    expect(page.locator("#profile .picked")).to_contain_text("1553. cpu/gemm")
    page.keyboard.press("Alt+KeyE")
    page.get_by_label("Graph text").press("Control+End")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#profile .picked")).to_contain_text("silu")

    width = page.locator("#drawing svg").get_attribute("width")
    page.get_by_label("Zoom in").click()
    assert float(page.locator("#drawing svg").get_attribute("width")) > float(width)
    page.get_by_role("button", name="Passes").click()
    expect(page.locator("#passes .added")).to_have_text(
        ["+ silu_2002 = silu(layer_norm_2001)", "+ y = silu_2002"]
    )
