"""The base class of the tabs, and the decorators that declare their actions and routes.

A tab builds its Gradio components once. An event runs one action and then `Tab.render`, whose updates never include
the value of a field: only an action's `Reply` changes what the user has typed.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import gradio as gr
from gradio.blocks import Block
from gradio.components import FormComponent

from app.web.access import Role
from app.web.form import Form, Updates
from app.web.page import Page


@dataclass(frozen=True)
class Reply:
    """The outcome of an action."""

    message: str = ""
    details: Sequence[str] = ()
    is_error: bool = False
    updates: Updates = field(default_factory=dict)
    undo_id: int | None = None
    """The library operation that the notice offers to undo."""
    links: Sequence[tuple[str, str]] = ()
    """The notice's links, as (text, URL). `#cases?case=3` opens a tab; any other URL opens in a new window."""
    location: str = ""
    """A link that the browser follows at once: to a tab, such as `#classify`, or to a download."""
    focus: Block | None = None


@dataclass(frozen=True)
class ActionSpec:
    required_role: Role
    in_background: bool
    is_navigation: bool


@dataclass(frozen=True)
class RouteSpec:
    path: str
    required_role: Role


@dataclass(frozen=True)
class Binding:
    event: Callable[..., Any]
    action_name: str
    trigger_mode: Literal["once", "always_last"]


def action[F](required_role: Role, *, in_background: bool = False, is_navigation: bool = False) -> Callable[[F], F]:
    """Declare a method `(page, form) -> Reply | None` as an action, which `data-action` or `Tab.bind` can trigger.

    An action `in_background` runs in its own thread, and the status bar shows its `form.progress`. One that
    `is_navigation` changes no data: it leaves the notice in place, and also runs if the tab showed another library.
    """
    return _attach_spec(ActionSpec(required_role, in_background, is_navigation))


def route[F](path: str, required_role: Role) -> Callable[[F], F]:
    """Declare a method `(page, form) -> Response` as the handler of `GET {page.url}{path}`."""
    return _attach_spec(RouteSpec(path, required_role))


def _attach_spec[F](spec: ActionSpec | RouteSpec) -> Callable[[F], F]:
    def decorate(method: F) -> F:
        vars(method)["spec"] = spec
        return method

    return decorate


def create_panel(**options: Any) -> gr.HTML:
    """Create a component that displays a rendered template. `page.js` draws it and fires `drawn` on it."""
    script = "window.scan.mountPanel(element, props, watch)"
    return gr.HTML("", html_template="", js_on_load=script, apply_default_css=False, **options)


class FieldGroup:
    """Components that several tabs use together."""


def _collect_components(values: dict[str, object]) -> dict[str, Block]:
    components = {}
    for name, value in values.items():
        if isinstance(value, Block):
            components[name] = value
        elif isinstance(value, list | FieldGroup):
            members = enumerate(value) if isinstance(value, list) else vars(value).items()
            components |= _collect_components({f"{name}_{key}": member for key, member in members})
    return components


class Tab:
    name: ClassVar[str]
    title: ClassVar[str]
    required_role: ClassVar[Role] = Role.VIEWER

    def __init__(self) -> None:
        self.bindings: list[Binding] = []

    def build(self) -> None:
        """Create the components. Those in attributes, also inside a list or a `FieldGroup`, can be read and updated."""
        raise NotImplementedError

    def render(self, page: Page, form: Form) -> Updates:
        """Return the panels' HTML, and the components' visibility and choices."""
        raise NotImplementedError

    def reset_fields(self) -> Updates:
        """Return updates that clear every field holding a record of the library, for when the library changes."""
        return {}

    def bind(self, event: Callable[..., Any], method: Callable[..., Any]) -> None:
        """Run an action on a component's event. Repeated events are dropped while it runs."""
        self.bindings.append(Binding(event, method.__name__, "once"))

    def bind_latest(self, event: Callable[..., Any], method: Callable[..., Any]) -> None:
        """Run an action on a component's event, and once more if the event was repeated while it ran."""
        self.bindings.append(Binding(event, method.__name__, "always_last"))

    def list_components(self) -> dict[str, Block]:
        return _collect_components(vars(self))

    @classmethod
    def list_specs[Spec](cls, spec_type: type[Spec]) -> dict[str, Spec]:
        """Return the tab's actions or routes by method name."""
        methods = inspect.getmembers(cls, lambda member: isinstance(getattr(member, "spec", None), spec_type))
        return {name: method.spec for name, method in methods}

    @action(Role.VIEWER, is_navigation=True)
    def refresh(self, page: Page, form: Form) -> Reply | None:
        """Render again. Runs when the tab is selected, and every second while it shows a `data-poll` element."""
        return None

    @action(Role.VIEWER, is_navigation=True)
    def open_link(self, page: Page, form: Form) -> Reply | None:
        """Handle a link `#name?key=value`, whose query is in `form`."""
        return None

    @action(Role.VIEWER, is_navigation=True)
    def redraw(self, page: Page, form: Form) -> None:
        """Send every update again, because a response may have been lost with the connection."""
        page.record.sent_updates.clear()

    @action(Role.EDITOR)
    def undo(self, page: Page, form: Form) -> Reply:
        page.library.undo_operation(form.get_integer("operation"))
        return Reply("Undone.")

    @action(Role.VIEWER, is_navigation=True)
    def fill_field(self, page: Page, form: Form) -> Reply:
        """Set the field whose element id is `field` to `value`."""
        fields = [field for field in self.list_components().values() if isinstance(field, FormComponent)]
        return Reply(
            updates={field: form.get_text("value") for field in fields if field.elem_id == form.get_text("field")}
        )

    @action(Role.VIEWER)
    def leave_examples(self, page: Page, form: Form) -> None:
        page.open_library(None)
