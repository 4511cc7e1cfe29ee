"""People's labels: the queue that draws them, and the sheets that carry them."""
