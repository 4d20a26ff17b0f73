"""Textbook algorithms in plain NumPy, or in the loop style of Numba. `test_textbook.py` runs each one."""
