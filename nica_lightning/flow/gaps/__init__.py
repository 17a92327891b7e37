"""What a row's present cells, and its neighbours in time, say of its missing cells.

All of it is float64 on the CPU.
"""
