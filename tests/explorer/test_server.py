import json
import subprocess
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest


def ask(address, body=None, query=None, route="/explore", **headers):
    place = urlsplit(address)
    connection = HTTPConnection(place.hostname, place.port, timeout=100)
    path = ("/?" if body is None else route + "?") + (place.query if query is None else query)
    connection.request(
        "GET" if body is None else "POST",
        path,
        body,
        {"Content-Type": "application/json"} | headers,
    )
    response = connection.getresponse()
    return response.status, response.read().decode()


def reports(address, graph):
    status, text = ask(address, json.dumps({"graph": graph}))
    assert status == 200
    return [json.loads(line) for line in text.splitlines()]


def cpu_in(report):
    return next(pane for pane in report["backends"] if pane["name"] == "cpu")


def test_the_server_listens_only_on_loopback(address):
    port = f":{urlsplit(address).port:04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    assert [row[1] for row in rows if row[1].endswith(port) and row[3] == "0A"] == [
        "0100007F" + port
    ]


@pytest.mark.parametrize("body", [None, '{"graph": "x: f32[1]; -x"}'])
def test_a_wrong_token_host_or_origin_is_refused(address, body):
    own = urlsplit(address)
    assert ask(address, body, Origin=f"http://{own.netloc}")[0] == 200
    assert ask(address, body, Host=f"localhost:{own.port}")[0] == 200
    for query in ("", "token=", own.query[:-1], own.query[:-1] + "x", own.query + "0"):
        assert ask(address, body, query)[0] == 403
    assert ask(address, body, Host=f"example.org:{own.port}")[0] == 403
    for origin in ("http://example.org", "null", "http://127.0.0.1:1"):
        assert ask(address, body, Origin=origin)[0] == 403


def test_malformed_or_oversized_bodies_are_refused(address):
    for body in ("", "[]", '{"graph": 1}', '{"graph": "", "arch": 1}', "[" * 30000 + "]" * 30000):
        assert ask(address, body)[0] == 400
    for settings in ({"threads": 0}, {"threads": "2"}, {"isa": 1}, {"tune": "yes"}):
        variants = [{"name": "cpu", "settings": settings}]
        assert ask(address, json.dumps({"graph": "", "variants": variants}))[0] == 400
    assert ask(address, json.dumps({"graph": "#" * (4 << 20)}))[0] == 413


def test_graph_text_is_never_opened_as_a_file_path(address, tmp_path):
    (tmp_path / "g.kb").write_text("secret: f32[2]; -secret")
    report = reports(address, str(tmp_path / "g.kb"))[-1]
    assert report["error"]["line"] == 1
    assert "secret" not in json.dumps(report)


def test_plans_are_streamed_before_timings(address):
    first, *_, last = reports(address, "a: f32[300,300]; a @ a")
    assert (cpu_in(first)["steps"][0]["engine"], cpu_in(first)["median_us"]) == ("cpu/gemm", None)
    assert (last["done"], cpu_in(last)["median_us"] > 0) == (True, True)


def test_the_server_survives_a_crash_and_limits_memory_and_time(address, serve):
    engines = cpu_in(reports(address, "x: f32[9]; relu(x)")[-1])["engines"]
    assert (
        "it crashed" in next(one for one in engines if one["name"] == "crash/relu_crash")["reason"]
    )
    assert (
        "past the limit"
        in cpu_in(reports(address, "x: f32[99999,99999]; exp(x)")[-1])["engines"][0]["reason"]
    )
    hasty = serve("--timeout", "1")
    slow = reports(hasty, "a: f64[5000,5000]; a @ a")[-1]
    assert (slow["done"], slow["error"]["message"]) == (True, "the work is past the limit of 1 s")
    assert ask(hasty)[0] == 200


def test_a_port_in_use_is_an_error(address, kbay):
    command = [kbay, "explore", "--serve", "--port", str(urlsplit(address).port)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
    assert (result.returncode, "cannot listen" in result.stderr) == (1, True)


def test_a_kernel_runs_only_with_the_flag_the_token_and_the_right_origin(
    address, kernel_address, tmp_path
):
    marker = tmp_path / "ran"
    kernel = f'#include <stdio.h>\nvoid kernel(void) {{ fclose(fopen("{marker}", "w")); }}'
    request = {"graph": "x: f32[1]; -x", "kernel": kernel}
    body = json.dumps(request)
    assert ask(address, body, route="/try")[0] == 403
    assert ask(address, body)[0] == 200
    assert ask(kernel_address, body, "token=", route="/try")[0] == 403
    assert ask(kernel_address, body, route="/try", Origin="http://example.org")[0] == 403
    assert ask(kernel_address, json.dumps(request | {"language": "../x"}), route="/try")[0] == 400
    assert not marker.exists()
    status, text = ask(kernel_address, body, route="/try")
    assert (status, marker.exists()) == (200, True)
    assert "never writes" in json.loads(text.splitlines()[-1])["reason"]
