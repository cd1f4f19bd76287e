"""The Map tab. The browser draws the map and the condition pages (`static/map*.js`) from the routes in this file."""

from pathlib import Path

import gradio as gr
from starlette.responses import JSONResponse, Response

from app.rendering import render
from app.reports.atlas import MAP_SCRIPTS
from app.web.access import Role
from app.web.form import Form, Updates
from app.web.open_case import get_case_queries
from app.web.page import Page
from app.web.tab import Reply, action, create_panel, route
from app.web.tabs.welcome import WelcomeActions
from scan_core.errors import ScanError
from scan_core.services import map_data
from scan_core.services.library_map import compute_map_features, compute_taught_sub_clusters
from scan_core.text import format_count

SCRIPTS = (*MAP_SCRIPTS, "map_tab.js", "map_download.js")
STYLES = ("map.css",)


class MapTab(WelcomeActions):
    name, title = "map", "Map"

    def build(self) -> None:
        self.panel = create_panel()
        with gr.Accordion("Use your own copy of the reference photos", open=False, visible=False) as self.own_copy:
            self.directory = gr.Textbox(
                label="Folder",
                info="A folder on this computer with SD-198 or another of the data sets, with the original file names.",
                max_lines=1,
            )
            self.directory_button = gr.Button("Use this folder")
        self.bind(self.directory_button.click, self.add_directory)
        self.bind(self.directory.submit, self.add_directory)

    def render(self, page: Page, form: Form) -> Updates:
        return {self.panel: render("map", page=page), self.own_copy: gr.update(visible=page.is_owner)}

    @action(Role.EDITOR)
    def rename_cluster(self, page: Page, form: Form) -> Reply:
        atlas, cluster = page.clinic.model.atlas, form.get_integer("cluster")
        if form.get_text("atlas") != atlas.identity or cluster >= len(atlas.cluster_labels):
            raise ScanError("The map has changed since it was opened. Open it again, then rename the subtype.")
        page.library.set_cluster_name(atlas.identity, cluster, form.get_text("name"))
        return Reply("Saved.", location="#map")

    @action(Role.OWNER, in_background=True)
    def add_directory(self, page: Page, form: Form) -> Reply:
        if not (path := form.get_text(self.directory).strip('"')):
            raise ScanError("Type the path of the folder that has the photos.")
        count = page.app_state.reference_photos.add_directory(Path(path))
        return Reply(f"Found {format_count(count, 'photo')} of the map there.", location="#map")

    @route("map/data", Role.VIEWER)
    def get_data(self, page: Page, form: Form) -> Response:
        clinic = page.clinic
        return JSONResponse(
            {
                "atlas": map_data.build_atlas_data(clinic.model.atlas, clinic.library),
                "library": map_data.build_library_data(clinic),
                "case": map_data.build_case_data(clinic, get_case_queries(page)),
                "may_rename": page.may_edit,
            }
        )

    @route("map/credits", Role.VIEWER)
    def get_credits(self, page: Page, form: Form) -> Response:
        """Return the credit of each point that has a photo."""
        return JSONResponse(page.reference_photos.get_credits())

    @route("map/neighbors", Role.VIEWER)
    def get_neighbors(self, page: Page, form: Form) -> Response:
        """Return the atlas points nearest to a `point` such as `atlas-7`, `library-12` or `case-<key>`."""
        clinic, (kind, _, key) = page.clinic, form.get_text("point").partition("-")
        atlas = clinic.model.atlas
        if kind == "atlas":
            features = atlas.features[[point for point in range(len(atlas.ids)) if str(point) == key]]
        elif kind == "library":
            index = clinic.get_index()
            rows = [row for row, photo in enumerate(index.photos) if str(photo.id) == key]
            features = compute_map_features(index.embeddings[rows])
        else:
            queries = [query for query in get_case_queries(page) if query.key == key]
            features = compute_map_features(clinic.embed(queries))
        if len(features) == 0:
            raise ScanError("That photo is no longer on the map.")
        # One more than is shown, because a training point is its own nearest neighbour.
        return JSONResponse(atlas.find_nearest_points(features, map_data.NEIGHBOR_COUNT + 1)[0].tolist())

    @route("map/taught-sub-clusters", Role.VIEWER)
    def get_taught_sub_clusters(self, page: Page, form: Form) -> Response:
        return JSONResponse(compute_taught_sub_clusters(page.clinic.get_index(), form.get_text("condition")))

    @route("map/taught-accuracy", Role.VIEWER)
    def get_taught_accuracy(self, page: Page, form: Form) -> Response:
        return JSONResponse(map_data.build_taught_accuracy_data(page.clinic, form.get_text("condition")))
