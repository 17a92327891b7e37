"""torchmetrics metrics and the plain functions behind them."""
