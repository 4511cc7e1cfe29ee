"""What the store says about quality: rates, their gauges, and the regression alarm."""
