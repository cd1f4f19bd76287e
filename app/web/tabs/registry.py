"""The tabs, in the order in which they are shown."""

from app.web.tab import Tab
from app.web.tabs.atlas import MapTab
from app.web.tabs.cases.tab import CasesTab
from app.web.tabs.classify import ClassifyTab
from app.web.tabs.conditions.tab import ConditionsTab
from app.web.tabs.label import LabelTab
from app.web.tabs.train import TrainTab


def list_tab_types(is_demo: bool) -> list[type[Tab]]:
    tab_types: list[type[Tab]] = [ClassifyTab, CasesTab, ConditionsTab, LabelTab, MapTab]
    return tab_types if is_demo else [*tab_types, TrainTab]
