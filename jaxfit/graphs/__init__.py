"""A traced function as a graph of operations, to be differentiated and to be run by NumPy."""
