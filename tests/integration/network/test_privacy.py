"""Privacy of a run: its network connections, its files and the secrets in its output."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from dualview.inference.backends.onnx_runtime import has_saturating_int8_kernels
from dualview.streaming.sources import parse_sources
from dualview_testing import tiny
from dualview_testing.servers import start_http_server, start_mqtt_broker
from dualview_testing.support import (
    build_command_line,
    find_free_port,
    parse_json_lines,
    require_programs,
    run_dv_run,
    write_video,
)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_run_connects_only_to_broker_and_writes_nothing_to_home(backend, tmp_path):
    require_programs("strace")
    if backend == "openvino" and has_saturating_int8_kernels():
        pytest.skip("OpenVINO runs the INT8 bundle only on a processor with VNNI")
    port = find_free_port()
    home = tmp_path / "home"
    home.mkdir()
    options = ["--model", tiny.BUNDLE, "--backend", backend, "--mqtt", f"mqtt://127.0.0.1:{port}"]
    command = build_command_line("run", write_video("a.mp4", ["red"] * 3), *options)
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    with start_mqtt_broker(port):
        environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        subprocess.run([*trace, "-o", "calls", *command], env=environment, check=True)
    calls = Path("calls").read_text()
    loopback_ports = set(re.findall(r"sin6?_port=htons\((\d+)\).*127\.0\.0\.1", calls))
    # paho uses a loopback socket pair
    assert str(port) in loopback_ports and len(loopback_ports) <= 3
    assert not [
        line for line in calls.splitlines() if "AF_INET" in line and "127.0.0.1" not in line
    ]
    assert not list(home.rglob("*"))


def test_invalid_broker_url_is_not_quoted():
    result = run_dv_run("a.jpg", "--mqtt", "mqtt://127.0.0.1:1/hunter2@127.0.0.1")
    assert result.exit_code == 2 and "hunter2" not in result.stderr


def test_named_variable_and_list_sources_hide_their_urls(monkeypatch):
    with start_http_server() as server:
        write_video("hunter2.mp4", ["red"])
        url = f"{server.url}/hunter2.mp4"
        monkeypatch.setenv("YARD", url)
        Path("cameras.txt").write_text(f"# comment\n\ngate={url}\nshed=env:YARD\n")
        result = run_dv_run(f"door={url}", "env:YARD", "@cameras.txt", "--json")
    assert result.exit_code == 0 and "hunter2" not in result.output
    assert {
        line["source"]: line["label"] for line in parse_json_lines(result.stdout)
    } == dict.fromkeys(["door", "gate", "shed", parse_sources([url])[0].name], "red")
