"""The Gradio app: the frame, the tabs, and one event for each action."""

import json
from collections.abc import Callable
from typing import Any, Literal

import gradio as gr
from gradio.blocks import Block

from app.rendering import STATIC, read_static_text
from app.web.events import EventHandler, Frame
from app.web.fields import create_guard_field, is_field
from app.web.form import Form, Updates
from app.web.sessions import Identity
from app.web.state import AppState
from app.web.tab import ActionSpec, Tab, create_panel
from app.web.tabs import atlas
from app.web.tabs.registry import list_tab_types
from app.web.theme import create_theme

_SCRIPTS = ("dom.js", "page.js", "recovery.js", "dialogs.js", "files.js", "box.js", "fields.js", *atlas.SCRIPTS)
_STYLES = ("base.css", "frame.css", "fields.css", "page.css", *atlas.STYLES)


def get_launch_options() -> dict[str, Any]:
    styles, scripts = ("".join(map(read_static_text, names)) for names in (_STYLES, _SCRIPTS))
    # The block statement keeps the scripts' names apart from Gradio's.
    head = f"<style>{styles}</style><script>'use strict';{{{scripts}}}</script>"
    return {"theme": create_theme(), "head": head, "favicon_path": STATIC / "icon.svg"}


def build_blocks(app_state: AppState) -> gr.Blocks:
    tabs = [tab_type() for tab_type in list_tab_types(app_state.access.demo)]
    blocks = gr.Blocks(title="SCAN", analytics_enabled=False, fill_width=True)
    with blocks:
        header = create_panel(elem_id="header")
        with gr.Tabs(elem_id="tabs", overflow_behavior="wrap"):
            for tab in tabs:
                with gr.Tab(
                    tab.title, id=tab.name, elem_id=f"tab-{tab.name}", elem_classes="tab", render_children=True
                ):
                    tab.build()
        with gr.Column(elem_id="status-bar"):
            frame = Frame(
                header,
                create_panel(elem_id="notice"),
                create_panel(elem_id="activity"),
                create_panel(elem_id="suggestions"),
            )
        for tab in tabs:
            _connect_tab(app_state, frame, tab)
    return blocks


def _connect_tab(app_state: AppState, frame: Frame, tab: Tab) -> None:
    """Every event of a tab sends all of its fields, and may update any of its components."""
    specs = tab.list_specs(ActionSpec)
    # Gradio delivers a custom event only if its name is a string literal in the component's script.
    event_names = json.dumps([f"run_{name}" for name in specs])
    script = f"window.scan.registerTab('{tab.name}', trigger, {event_names})"
    dispatcher = gr.HTML("", html_template="", js_on_load=script, elem_classes="dispatcher")
    handler = EventHandler(app_state, frame, tab, create_guard_field())
    components: dict[str, Block] = tab.list_components() | {"library_key": handler.shown_library_key}
    for name, component in components.items():
        component.elem_id = f"{tab.name}-{name.replace('_', '-')}"
    fields = [component for component in components.values() if is_field(component)]
    outputs = [*vars(frame).values(), *components.values()]

    def listen(
        event: Callable[..., Any], action_name: str, trigger_mode: Literal["once", "multiple", "always_last"]
    ) -> None:
        def handle_event(request: gr.Request, event_data: gr.EventData, *values: object) -> Updates:
            form = Form({**event_data._data, **dict(zip(fields, values, strict=False))})
            identity = Identity.from_request_state(request.state)
            return handler.handle_event(action_name, specs[action_name], identity, str(request.session_hash), form)

        event(
            handle_event,
            inputs=fields,
            outputs=outputs,
            # Gradio would check a dropdown's value against choices that it forgets at a restart. `Form` validates.
            preprocess=False,
            queue=False,
            show_progress="hidden",
            show_progress_on=[],  # Otherwise every output runs a hidden timer in each animation frame.
            trigger_mode=trigger_mode,
            api_name=f"{tab.name}.{action_name}" if trigger_mode == "multiple" else None,
            api_visibility="private",
        )

    for name in specs:
        listen(getattr(dispatcher, f"run_{name}"), name, "multiple")
    for binding in tab.bindings:
        listen(binding.event, binding.action_name, binding.trigger_mode)
