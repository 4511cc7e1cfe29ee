import time


def eventually(condition, timeout=60):
    """Wait for other threads or processes to make `condition()` true, and give its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value
