"""How good a map would have been: the training data, a backtest of many maps at once, and the objective."""
