"""Triton kernels on the CPU, and which kernels a call launched. Nothing else touches Triton.

Triton's interpreter differs from its compiler in places, often silently. Each of those is mended
here or raises NotImplementedError, so that the interpreter's fault is never taken for the kernel's.
"""
