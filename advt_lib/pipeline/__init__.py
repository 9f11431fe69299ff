"""The pipeline: cached steps for one dataset and threat, fold by fold."""

from advt_lib.pipeline.cost import Cost, Workload
from advt_lib.pipeline.declarations import Extension, ExtensionTables, Input, Step
from advt_lib.pipeline.experiment import Experiment
from advt_lib.pipeline.registry import STEPS, register_extension
from advt_lib.pipeline.setting_parsers import declare_setting
from advt_lib.pipeline.settings import Settings
from advt_lib.pipeline.setup import Setup

__all__ = [
    "STEPS",
    "Cost",
    "Experiment",
    "Extension",
    "ExtensionTables",
    "Input",
    "Settings",
    "Setup",
    "Step",
    "Workload",
    "declare_setting",
    "register_extension",
]
