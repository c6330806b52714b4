"""Models: the seam in base.py, what the loop decides about them, and each way to reach one."""
