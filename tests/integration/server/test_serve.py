"""`dv-serve` as a process."""

import shutil
import subprocess
from pathlib import Path

import cv2
import pytest
from paho.mqtt import publish

from dualview_testing import tiny
from dualview_testing.frigate import build_event, start_frigate
from dualview_testing.servers import start_mqtt_broker
from dualview_testing.service import start_dv_serve
from dualview_testing.sinks import read_csv_rows
from dualview_testing.support import find_free_port, run_command, wait_until, write_video


@pytest.mark.slow
def test_files_frigate_reload_kill_and_restart():
    shutil.copytree(tiny.BUNDLE, "bundle")
    jpeg = cv2.imencode(".jpg", tiny.draw_shape("blue", 0))[1].tobytes()
    Path("a.jpg").write_bytes(jpeg)
    broker_port = find_free_port()
    outputs = "--keep", "kept", "--visits", "--csv", "visits.csv", "--backend", "onnxruntime"
    with start_mqtt_broker(broker_port), start_frigate() as frigate:
        frigate.set_snapshot("a", jpeg)
        publish.single("frigate/events", build_event("a", "new"), 1, True, "127.0.0.1", broker_port)
        arguments = "--mqtt", f"mqtt://127.0.0.1:{broker_port}", "--frigate", frigate.url, *outputs
        with start_dv_serve("a.jpg", *arguments, model="bundle", stdout=subprocess.PIPE) as (
            process,
            client,
        ):
            lines = sorted(process.stdout.readline() for _ in range(2))
            assert lines[0].startswith(b"a.jpg visit") and b"is here" in lines[1]
            visits = {visit["source"]: visit for visit in client.list_visits()}
            assert not visits["feeder"]["finished"] and visits["feeder"]["model"].startswith(
                "bundle@"
            )
            wait_until(lambda: frigate.sub_labels and read_csv_rows("visits.csv"))
            assert Path(read_csv_rows("visits.csv")[0]["image"]) == Path("kept/blue/a.jpg")
            for visit in visits.values():
                client.patch(f"/v1/visits/{visit['id']}", json={"label": "Fox"})
            shutil.copytree(tiny.GOLDEN / "bundle-v1", "bundle", dirs_exist_ok=True)
            wait_until(
                lambda: visits["feeder"]["model"] not in client.get("/state").json()["model"]
            )
            assert client.post("/v1/classify", data=jpeg).ok and client.get("/healthz").ok
    assert [path.parent.name for path in Path("kept").glob("*/*")] == ["Fox", "Fox"]
    video = write_video("a.mp4", ["red"] * 8)
    with start_dv_serve(video, "door=gone.mp4", "missing=/dev/video999", *outputs) as (
        process,
        client,
    ):
        wait_until(lambda: len(client.list_visits()) == 3)
        visits = sorted(client.list_visits(), key=lambda visit: visit["id"])
        assert [visit["label"] for visit in visits] == ["Fox", "Fox", "red"]
        assert visits[0]["finished"] and visits[1]["finished"]
        assert client.get("/state").json()["problems"] == ["door: no such file"]
        assert client.get("/healthz").json()["sources"] == {"missing": False, "door": False}
        process.terminate()
        assert process.wait(20) == 0


def test_frigate_requires_a_broker():
    result = run_command("serve", "--frigate", "http://me:hunter2@127.0.0.1:5000")
    assert result.exit_code == 2 and "--mqtt" in result.stderr and "hunter2" not in result.output
