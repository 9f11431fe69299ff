"""Everything beyond the paper's method. No other package of the library imports from here."""

from advt_lib.extensions import registration

__all__ = ["registration"]
