class Clock:
    """A clock that moves only when told. It starts at midnight UTC."""

    def __init__(self, now=1_798_761_600.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds
