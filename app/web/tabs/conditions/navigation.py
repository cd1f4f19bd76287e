"""Which view of the Conditions tab is shown, and for which condition and photo."""

from enum import StrEnum

from app.web.fields import create_hidden_field
from app.web.form import Updates
from app.web.page import Page
from app.web.tab import Tab


class View(StrEnum):
    TEACH = "teach"
    IMPORT = "import"
    CONDITION = "condition"
    PHOTO = "photo"
    CHECK = "check"
    EXPORT = "export"


class Navigation(Tab):
    def build_navigation(self) -> None:
        self.view, self.condition_id, self.photo_id, self.version, self.offset = (
            create_hidden_field() for _ in range(5)
        )

    def show_condition(self, page: Page, condition_id: int) -> Updates:
        """Return the updates that open a condition."""
        raise NotImplementedError
