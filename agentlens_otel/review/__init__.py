"""People's labels: the queue that draws them, the sheets that carry them, and calibration against them."""
