"""Interactive widgets for JupyterLab."""

from advt_lib.widgets.explorer import Explorer

__all__ = ["Explorer"]
