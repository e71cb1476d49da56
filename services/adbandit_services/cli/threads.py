"""How many threads training takes. It must be said before NumPy and torch are imported."""

import os


def limit_threads(workers: int = 1) -> None:
    """Batches are small, so more than a few threads would only take cores from the rankers."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, min(4, (cores or 1) // (2 * workers)))))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
