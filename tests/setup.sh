#!/usr/bin/env bash
# Installs the programs that the tests start. A test whose program is missing skips, except in CI.
set -euo pipefail
mkdir -p .tools

packages=(chromium ffmpeg fontconfig fonts-noto-cjk fonts-noto-core g++ gstreamer1.0-plugins-base
    gstreamer1.0-plugins-good gstreamer1.0-tools mate-backgrounds mosquitto mosquitto-clients
    openssl qemu-user strace systemd xvfb)
if ! command -v apt-get >/dev/null; then
    echo "To run every test, install: ${packages[*]}"
elif ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi

if command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$PWD/.tools/conda" -c conda-forge mediamtx
    micromamba create -y -q -p "$PWD/.tools/python3.10" -c conda-forge python=3.10
    {
        micromamba create -y -q -p "$PWD/.tools/home-assistant" -c conda-forge python=3.14 pip &&
            .tools/home-assistant/bin/pip install --quiet 'homeassistant==2026.12.*' paho-mqtt
    } || echo "Home Assistant does not install here, so its test will be skipped."
else
    echo "To run the RTSP tests and the Python 3.10 test, install micromamba and run this again."
fi

# Only read, never imported: their libraries need a GPU machine. The old ones have no wheel for
# the development Python.
for bindings in cu12-bindings==10.3.0 cu13-bindings==10.16.1.11 'cu13-bindings==11.*'; do
    .venv/bin/pip download --quiet --no-deps --python-version 3.10 --dest .tools/tensorrt \
        "tensorrt-$bindings" 2>/dev/null ||
        echo "tensorrt-$bindings cannot be downloaded, so the check against it will be skipped."
done
