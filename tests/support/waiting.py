import time


def eventually(condition, timeout=60):
    """Wait for other threads or processes to make `condition()` true, and give its value."""
    deadline = time.monotonic() + timeout
    while True:
        start = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "the condition never came true"
        # A costly condition must leave the processor to what it waits for.
        time.sleep(max(0.02, 4 * (time.thread_time() - start)))
