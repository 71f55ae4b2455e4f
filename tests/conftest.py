import os

# Tests run side by side, and thread pools that wait by spinning would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
