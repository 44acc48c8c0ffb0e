"""The child process that runs one GStreamer pipeline, through libgstreamer's C API.

It reads gst-launch-1.0's arguments from stdin, as one line of JSON: unlike a command line, a pipe
is hidden from other users. It exits when stdin closes, so it never outlives its parent. It runs as
a script, and imports only the standard library.
"""

import ctypes
import json
import os
import shutil
import sys
import threading
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from pathlib import Path

COMMAND = (sys.executable, "-I", "-S", __file__)
PROBE_OPTION = "--probe"
INSTALL_COMMAND = "sudo apt install gstreamer1.0-plugins-base gstreamer1.0-plugins-good"
LIBRARY_NAME = "libgstreamer-1.0.0.dylib" if sys.platform == "darwin" else "libgstreamer-1.0.so.0"
OUTPUT_ELEMENTS = ("videoconvert", "matroskamux", "fdsink")
JETSON_DECODER_ELEMENTS = ("nvv4l2decoder", "nvvidconv")
EXIT_FAILED = 1
EXIT_UNUSABLE = 2  # a retry cannot succeed

# From gstelement.h and gstmessage.h.
STATE_NULL = 1
STATE_PAUSED = 3
STATE_PLAYING = 4
STATE_CHANGE_FAILURE = 0
MESSAGE_EOS = 1 << 0
MESSAGE_ERROR = 1 << 1
MESSAGE_CLOCK_LOST = 1 << 10
MESSAGE_LATENCY = 1 << 19
NO_TIMEOUT = -1


class GError(ctypes.Structure):
    _fields_ = (("domain", c_uint), ("code", c_int), ("message", c_char_p))


class GstMiniObject(ctypes.Structure):
    _fields_ = (
        ("type", c_size_t),
        ("refcount", c_int),
        ("lockstate", c_int),
        ("flags", c_uint),
        ("callbacks", c_void_p * 3),
        ("priv_uint", c_uint),
        ("priv_pointer", c_void_p),
    )


class GstMessage(ctypes.Structure):
    """The leading fields. The C API reads them with macros, so it exports no accessors."""

    _fields_ = (
        ("mini_object", GstMiniObject),
        ("type", c_uint),
        ("timestamp", c_int64),
        ("src", c_void_p),
    )


SIGNATURES = {  # name: (return type, *argument types)
    "gst_init": (None, c_void_p, c_void_p),
    "gst_version_string": (c_char_p,),
    "gst_element_factory_find": (c_void_p, c_char_p),
    "gst_parse_launchv": (c_void_p, POINTER(c_char_p), c_void_p),
    "gst_element_get_bus": (c_void_p, c_void_p),
    "gst_element_set_state": (c_int, c_void_p, c_int),
    "gst_bin_recalculate_latency": (c_int, c_void_p),
    "gst_bus_poll": (POINTER(GstMessage), c_void_p, c_uint, c_int64),
    "gst_message_parse_error": (None, c_void_p, c_void_p, c_void_p),
    "gst_object_get_path_string": (c_char_p, c_void_p),
    "gst_mini_object_unref": (None, c_void_p),
}


def load_gstreamer() -> ctypes.CDLL | None:
    """Load and initialise the installation that is on PATH, such as conda's, or the system's."""
    program = shutil.which("gst-launch-1.0")
    prefixed = [Path(program).resolve().parents[1] / "lib" / LIBRARY_NAME] if program else []
    for path in (*map(str, prefixed), LIBRARY_NAME):
        with suppress(OSError):
            gst = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            for name, (return_type, *argument_types) in SIGNATURES.items():
                function = getattr(gst, name)
                function.restype = return_type
                function.argtypes = argument_types
            gst.gst_init(None, None)
            return gst
    return None


def print_error(message: bytes) -> None:
    os.write(sys.stderr.fileno(), b"\nERROR: " + message + b"\n")


def run_pipeline(gst: ctypes.CDLL, arguments: list[str]) -> int:
    """Play the pipeline until end-of-stream or an error, and return the exit status."""
    argv = (c_char_p * (len(arguments) + 1))(*map(os.fsencode, arguments))
    error = POINTER(GError)()
    pipeline = gst.gst_parse_launchv(argv, byref(error))
    if error:
        print_error(b"erroneous pipeline: " + error.contents.message)
        return EXIT_UNUSABLE
    try:
        return play_pipeline(gst, pipeline)
    finally:
        gst.gst_element_set_state(pipeline, STATE_NULL)  # releases the camera


def play_pipeline(gst: ctypes.CDLL, pipeline: int) -> int:
    bus = gst.gst_element_get_bus(pipeline)
    started = gst.gst_element_set_state(pipeline, STATE_PLAYING) != STATE_CHANGE_FAILURE
    mask = MESSAGE_EOS | MESSAGE_ERROR | MESSAGE_CLOCK_LOST | MESSAGE_LATENCY
    while message := gst.gst_bus_poll(bus, mask, NO_TIMEOUT if started else 0):
        message_type = message.contents.type
        if message_type == MESSAGE_EOS:
            return 0
        if message_type == MESSAGE_ERROR:
            error = POINTER(GError)()
            gst.gst_message_parse_error(message, byref(error), None)
            element = gst.gst_object_get_path_string(message.contents.src or pipeline)
            print_error(b"from element %s: %s" % (element, error.contents.message))
            return EXIT_FAILED
        if message_type == MESSAGE_LATENCY:
            gst.gst_bin_recalculate_latency(pipeline)
        else:  # a pipeline selects a new clock when it resumes
            gst.gst_element_set_state(pipeline, STATE_PAUSED)
            gst.gst_element_set_state(pipeline, STATE_PLAYING)
        gst.gst_mini_object_unref(message)
    print_error(b"the pipeline failed to start")
    return EXIT_FAILED


def print_installation(gst: ctypes.CDLL) -> None:
    """Print the version, and then each missing element, one per line.

    The elements are the arguments after `PROBE_OPTION`, or else `OUTPUT_ELEMENTS`.
    """
    names = sys.argv[sys.argv.index(PROBE_OPTION) + 1 :] or OUTPUT_ELEMENTS
    missing = [name for name in names if not gst.gst_element_factory_find(name.encode())]
    print(gst.gst_version_string().decode(), *missing, sep="\n")


def exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(EXIT_FAILED)


def main() -> int:
    gst = load_gstreamer()
    if gst is None:
        print_error(f"needs GStreamer: {INSTALL_COMMAND}".encode())
        return EXIT_UNUSABLE
    if PROBE_OPTION in sys.argv:
        print_installation(gst)
        return 0
    arguments = json.loads(sys.stdin.readline())
    threading.Thread(target=exit_with_parent, daemon=True).start()
    return run_pipeline(gst, arguments)


if __name__ == "__main__":
    sys.exit(main())
