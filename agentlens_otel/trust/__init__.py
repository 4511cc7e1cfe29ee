"""How far scores can be trusted: statistics as pure functions. docs/method.md gives the formulas."""
