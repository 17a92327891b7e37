"""The solver's hottest loops, compiled by numba for float32 on a CPU.

Each has a definition in torch, which other devices run and which the tests compare it with.
"""
