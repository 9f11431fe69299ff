"""The results directory: `results.csv`, the extensions' tables and the comparison."""

from advt_lib.results.directory import Results, get_file_stem

__all__ = ["Results", "get_file_stem"]
