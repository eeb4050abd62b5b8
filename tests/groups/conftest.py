from group_helpers import kernels

__all__ = ["kernels"]
