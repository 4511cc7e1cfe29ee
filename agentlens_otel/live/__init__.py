"""What the processor and the receiver share: admitting runs, judging them and recording results."""
