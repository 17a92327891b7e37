"""Manring and Huang's recipe as a plain PyTorch loop: the baseline for speed."""

import time

import torch
from torch import nn

ROWS_SEEN = 5_000_000
"""The paper trains 10,000 rows for 500 epochs, and 5,000 rows for 1,000."""


def unmix(layers, x):
    """The sources and the log-determinant of each row."""
    logdet = 0
    for layer in layers:
        x, logdet = layer(x), logdet + torch.linalg.slogdet(layer.weight).logabsdet
        if layer is not layers[-1]:
            x = x.tanh()
            logdet = logdet + (1 - x * x + 1e-12).log().sum(1)
    return x, logdet


def train(rows, epochs, seed=0):
    """Yield, after each epoch, the CPU seconds of training so far and the sources."""
    torch.manual_seed(seed)
    x, seconds = torch.tensor(rows, dtype=torch.float32), 0.0
    layers = nn.ModuleList(nn.Linear(x.shape[1], x.shape[1]) for _ in range(6))
    adam = torch.optim.Adam(layers.parameters())
    for _ in range(epochs):
        began = time.process_time()
        for batch in x[torch.randperm(len(x))].split(256):
            s, logdet = unmix(layers, batch)
            loss = (s.abs().sum(1) - logdet).mean()
            adam.zero_grad()
            loss.backward()
            adam.step()
        seconds += time.process_time() - began
        with torch.no_grad():
            sources = unmix(layers, x)[0].numpy()
        yield seconds, sources
