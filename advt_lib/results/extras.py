"""The registry of the tables that extensions write beside `results.csv`."""

# Maps each table's name to the "module:function" that plots it. The function is named by a string
# so that importing the library does not import matplotlib.
EXTRA_TABLES: dict[str, str] = {}
