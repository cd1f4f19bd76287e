"""A client that sends the page's events without a browser. The tests use it too."""

import html
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.serving import HttpSession


@dataclass(frozen=True)
class Notice:
    text: str
    is_error: bool


class PageClient(HttpSession):
    """One browser tab. `values` holds each component's value by element id, such as "classify-result"."""

    def __init__(self, url: str, password: str = "", account: str = "") -> None:
        super().__init__(url, password, account)
        config = self.get("config").raise_for_status().json()
        self.session_hash = secrets.token_hex(6)
        self.events = {event["api_name"]: event for event in config["dependencies"]}
        self._element_ids = {component["id"]: component["props"].get("elem_id") for component in config["components"]}
        self.values = {
            component["props"].get("elem_id"): component["props"].get("value") for component in config["components"]
        }

    @property
    def page_url(self) -> str:
        """The prefix of the page's routes. It is known after the first action."""
        return str(re.findall(r'data-page="([^"]+)"', self.values["header"])[0])

    def run_action(self, name: str, files: Mapping[str, bytes] | None = None, /, **arguments: Any) -> Notice:
        """Run an action such as "classify.open_photos" to its end, and return its notice."""
        tab = name.partition(".")[0]
        self.start_action(name, files, **arguments)
        while f'data-busy-tab="{tab}"' in self.values["activity"] and "notice error" not in self.values["notice"]:
            self.start_action(f"{tab}.refresh")
        text = " ".join(html.unescape(re.sub("<[^>]*>|✕", " ", self.values["notice"])).split())
        return Notice(text, "notice error" in self.values["notice"])

    def start_action(self, name: str, files: Mapping[str, bytes] | None = None, /, **arguments: Any) -> None:
        """Send one event. An action in the background may still be running afterwards."""
        event, self.values["notice"] = self.events[name], ""
        body = {
            "fn_index": event["id"],
            "session_hash": self.session_hash,
            "data": [self.values[self._element_ids[component]] for component in event["inputs"]],
            "event_data": arguments | ({"upload": self.upload(files)} if files else {}),
        }
        updates = self.post("gradio_api/run/predict", json=body).raise_for_status().json()["data"]
        for component, update in zip(event["outputs"], updates, strict=True):
            if not isinstance(update, dict):
                self.values[self._element_ids[component]] = update
            elif "value" in update:
                self.values[self._element_ids[component]] = update["value"]

    def fill_fields(self, tab: str, **values: Any) -> None:
        """Set fields by the attribute names of the tab's class, such as `case_patient` for `self.case.patient`."""
        for name, value in values.items():
            element_id = f"{tab}-{name.replace('_', '-')}"
            if element_id not in self.values:
                raise KeyError(f"The page has no field {element_id}")
            self.values[element_id] = value
