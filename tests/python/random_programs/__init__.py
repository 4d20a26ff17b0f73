"""Differential testing of the kernel language against CPython with NumPy. `run_random_programs.py` is the command.

| Module                     | Job                                                             |
|----------------------------|-----------------------------------------------------------------|
| `expressions`, `generator` | Generate a program from a seed, with the standard library only. |
| `stand_in`, `oracle`       | Run its text in CPython, under the language's exceptions.       |
| `comparison`               | Runs it in Kiln and classifies the outcome.                     |
| `shrinker`                 | Reduces a failing program.                                      |
| `ir_coverage`              | Lists the IR nodes and passes that a program reaches.           |
| `runner`                   | Checks a range of seeds in worker processes.                    |
"""
