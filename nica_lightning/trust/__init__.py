"""The verdict on sources, which refits; and linear baselines."""
