"""What every step of a flow shares: its base class, the rows it sees, and kernels."""
