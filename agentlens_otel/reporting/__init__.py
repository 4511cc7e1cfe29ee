"""What the store says about quality: rates, failures and the regression alarm."""
