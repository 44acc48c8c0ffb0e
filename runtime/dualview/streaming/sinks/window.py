"""A sink that shows the latest frame of each source in a window."""

import gc
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future

from PIL import Image

from dualview.errors import DualViewError, get_first_line
from dualview.imaging.overlay import draw_result
from dualview.results import Result
from dualview.streaming.events import Event
from dualview.streaming.sinks.context import SinkContext

WINDOW_SIDE = 1280
REFRESH_MS = 30


class WindowSink:
    """Runs Tk on a dedicated thread, so that a slow display never blocks inference.

    It uses Tk because the headless build of OpenCV has no GUI.

    Args:
        context: The stream's shared state.
        on_quit: Called on the window's thread after the window closes.

    Raises:
        DualViewError: If there is no display, or Tk is not installed.
    """

    def __init__(self, context: SinkContext, on_quit: Callable[[], None]) -> None:
        self.registry = context.source_registry
        self.on_quit = on_quit
        self.close_event = threading.Event()
        opened: Future[None] = Future()
        self.thread = threading.Thread(target=self.run_window, args=(opened,), daemon=True)
        self.thread.start()
        opened.result()

    def send(self, event: Event) -> None:
        """Ignore `event`: the window polls the registry for the latest results."""

    def close(self) -> None:
        self.close_event.set()
        self.thread.join()

    def run_window(self, opened: "Future[None]") -> None:
        try:
            self.run_event_loop(opened)
        except Exception as error:
            if opened.done():
                raise
            message = (
                f"cannot open a window: {get_first_line(error)}; --show needs a display and Tk "
                "(apt install python3-tk), or use --serve"
            )
            opened.set_exception(DualViewError(message))
        finally:
            self.on_quit()
            gc.collect()  # Tk aborts the process if another thread frees its objects

    def run_event_loop(self, opened: "Future[None]") -> None:
        import tkinter

        from PIL import ImageTk

        root = tkinter.Tk()
        root.title("dualview")
        root.protocol("WM_DELETE_WINDOW", self.close_event.set)
        for key in ("q", "<Escape>"):
            root.bind(key, lambda _: self.close_event.set())
        opened.set_result(None)
        panes: dict[str, tkinter.Label] = {}
        # Tk does not keep a reference to the image of a label.
        displayed: dict[str, tuple[Result, ImageTk.PhotoImage]] = {}
        while not self.close_event.wait(REFRESH_MS / 1000):
            latest = {
                snapshot.name: (snapshot.latest_result, snapshot.fps)
                for snapshot in self.registry.get_snapshots()
                if snapshot.latest_result
            }
            column_count = math.ceil(math.sqrt(len(latest)))
            for name in panes.keys() - latest.keys():
                panes.pop(name).destroy()
                del displayed[name]
            for index, (name, (result, fps)) in enumerate(latest.items()):
                if name not in panes:
                    panes[name] = tkinter.Label(root, borderwidth=0)
                elif displayed[name][0] is result:
                    continue
                image = draw_result(result, fps, WINDOW_SIDE // column_count)
                photo_image = ImageTk.PhotoImage(Image.fromarray(image[..., ::-1]), master=root)
                panes[name].configure(image=photo_image)
                panes[name].grid(row=index // column_count, column=index % column_count)
                displayed[name] = result, photo_image
            root.update()
        root.destroy()
