"""Prints the name of the first GPU that CUDA would use. It is a script, and needs only Python.

The driver itself is asked, so CUDA_VISIBLE_DEVICES counts in all its forms.
"""

import ctypes
import sys

if __name__ == "__main__":
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    status = driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0)
    if not (status or driver.cuDeviceGetName(name, len(name), device)):
        print(name.value.decode())
