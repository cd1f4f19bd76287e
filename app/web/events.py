"""Handles one Gradio event: checks the role and the library, runs the action, and renders its tab."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import gradio as gr

from app.rendering import render
from app.web.fields import render_suggestions
from app.web.form import Form, Updates
from app.web.jobs import JobQueue
from app.web.page import Page
from app.web.sessions import Identity
from app.web.state import AppState
from app.web.tab import ActionSpec, Reply, Tab
from scan_core.errors import ScanError
from scan_core.progress import Progress, ignore_progress
from scan_core.storage.history import use_actor

_LOGGER = logging.getLogger(__name__)
_JOB_WAIT_SECONDS = 0.5
_LIBRARY_CHANGED = "This page was showing another library, so nothing was changed. It is up to date now."


@dataclass(frozen=True)
class Frame:
    """The panels around the tabs."""

    header: gr.HTML
    notice: gr.HTML
    activity: gr.HTML
    suggestions: gr.HTML


@dataclass(frozen=True)
class EventHandler:
    app_state: AppState
    frame: Frame
    tab: Tab
    shown_library_key: gr.Textbox
    """A hidden field with the key of the library that the tab last rendered."""

    def handle_event(self, action_name: str, spec: ActionSpec, identity: Identity, page_id: str, form: Form) -> Updates:
        try:
            page = self._open_page(identity, page_id)
            page.require_role(self.tab.required_role)
            if not (action_name == "refresh" and self._get_jobs(page).is_busy):
                page.user_session.count_request()
        except ScanError as error:
            return {self.frame.notice: render("notice", reply=Reply(str(error), is_error=True))}
        shown_key = form.get_text(self.shown_library_key) or page.library_key
        if shown_key != page.library_key and not spec.is_navigation:
            reply = Reply(_LIBRARY_CHANGED, is_error=True)
        else:
            reply = self._run_action(action_name, spec, page, form)
        page = self._open_page(identity, page_id)  # The action may have opened another library.
        updates = (self.tab.reset_fields() if shown_key != page.library_key else {}) | reply.updates
        rendered = _catch_errors(lambda: Reply(updates=self._render_changes(page, form.apply_updates(updates))))
        reply = rendered if rendered.is_error else reply
        if reply.message or reply.location or reply.focus or not spec.is_navigation:
            updates[self.frame.notice] = render("notice", reply=reply)
        return _merge_updates(rendered.updates, updates | {self.shown_library_key: page.library_key})

    def _open_page(self, identity: Identity, page_id: str) -> Page:
        user_session = self.app_state.get_session(identity)
        return Page(self.app_state, user_session, self.app_state.open_page(user_session, page_id))

    def _get_jobs(self, page: Page) -> JobQueue[Reply]:
        return page.record.jobs.setdefault(self.tab.name, JobQueue())

    def _run_action(self, action_name: str, spec: ActionSpec, page: Page, form: Form) -> Reply:
        def call_action(progress: Progress) -> Reply:
            page.require_role(spec.required_role)
            with use_actor(page.user_session.identity.actor):
                return getattr(self.tab, action_name)(page, replace(form, progress=progress)) or Reply()

        jobs = self._get_jobs(page)
        if spec.in_background:
            jobs.submit(lambda progress: _catch_errors(partial(call_action, progress)))
        elif not (action_name == "refresh" and jobs.is_busy):
            return _catch_errors(partial(call_action, ignore_progress))
        return jobs.take_outcome(_JOB_WAIT_SECONDS) or Reply()

    def _render_changes(self, page: Page, form: Form) -> Updates:
        with page.record.state_lock:
            tab_updates = self.tab.render(page, form)
        updates = tab_updates | {
            self.frame.header: render("header", page=page),
            self.frame.activity: render("activity", page=page),
            self.frame.suggestions: render_suggestions(page),
        }
        sent = page.record.sent_updates
        changes = {component: update for component, update in updates.items() if sent.get(component) != update}
        sent.update(changes.items())
        # Gradio modifies the dictionaries that it is given.
        return {
            component: dict(update) if isinstance(update, dict) else update for component, update in changes.items()
        }


def _catch_errors(function: Callable[[], Reply]) -> Reply:
    try:
        return function()
    except (ScanError, OSError) as error:
        return Reply(str(error), is_error=True)
    except Exception:
        _LOGGER.exception("An action failed")
        return Reply("Something went wrong in SCAN itself. Its terminal has the details.", is_error=True)


def _merge_updates(first: Updates, second: Updates) -> Updates:
    merged: Updates = {}
    for component, update in [*first.items(), *second.items()]:
        properties = update if isinstance(update, dict) else gr.update(value=update)
        merged[component] = merged.get(component, {}) | properties
    return merged
