import os
import signal

# The suite runs in several processes, whose thread pools would only fight for cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ["MPLBACKEND"] = "Agg"

# A shell starts a background job with Ctrl-C ignored, which would fail its tests.
signal.signal(signal.SIGINT, signal.default_int_handler)
