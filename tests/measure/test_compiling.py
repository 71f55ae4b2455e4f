import gc
import weakref
from threading import Event, Thread

from rnnbench.measure.compiling import _is_compiling

COMPILER = """
def _compile(held, started, stop):
    started.set()
    stop.wait()
"""


def test_looking_at_a_compiler_keeps_none_of_its_variables_alive():
    """torch 2.8's compiler fails if its fake tensors outlive the calls that made them."""
    names = {}
    exec(compile(COMPILER, "torch/_dynamo/convert_frame.py", "exec"), names)
    held, started, stop = Event(), Event(), Event()
    thread, alive = Thread(target=names["_compile"], args=(held, started, stop)), weakref.ref(held)
    del held
    thread.start()
    started.wait()
    gc.disable()
    try:
        assert _is_compiling()
        stop.set()
        thread.join()
        assert alive() is None
    finally:
        stop.set()
        gc.enable()
    assert not _is_compiling()
