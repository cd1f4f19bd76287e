"""Gradio's theme, expressed in the colour variables of `static/base.css`."""

import gradio as gr

_VARIABLES = {
    "body_background_fill": "var(--ground)",
    "body_text_color": "var(--ink)",
    "body_text_color_subdued": "var(--quiet)",
    "background_fill_primary": "var(--surface)",
    "background_fill_secondary": "var(--wash)",
    "border_color_primary": "var(--line)",
    "block_background_fill": "transparent",
    "block_border_width": "0px",
    "block_title_text_color": "var(--quiet)",
    "block_info_text_color": "var(--quiet)",
    "input_background_fill": "var(--surface)",
    "input_border_color": "var(--control-line)",
    "input_border_color_focus": "var(--accent)",
    "input_border_width": "1px",
    "input_placeholder_color": "var(--quiet)",
    "input_shadow_focus": "0 0 0 1px var(--accent)",
    "checkbox_background_color": "var(--surface)",
    "checkbox_background_color_selected": "#0f766e",
    "checkbox_border_color": "var(--quiet)",
    "checkbox_label_background_fill": "var(--surface)",
    "checkbox_label_background_fill_hover": "var(--wash)",
    "checkbox_label_background_fill_selected": "var(--wash)",
    "checkbox_label_border_color": "var(--control-line)",
    "checkbox_label_border_color_selected": "var(--accent)",
    "checkbox_label_border_width": "1px",
    "button_border_width": "1px",
    "button_primary_background_fill": "var(--accent)",
    "button_primary_background_fill_hover": "var(--accent-hover)",
    "button_primary_border_color": "var(--accent)",
    "button_primary_border_color_hover": "var(--accent-hover)",
    "button_primary_text_color": "var(--on-accent)",
    "button_primary_text_color_hover": "var(--on-accent)",
    "button_secondary_background_fill": "var(--surface)",
    "button_secondary_background_fill_hover": "var(--wash)",
    "button_secondary_border_color": "var(--control-line)",
    "button_secondary_border_color_hover": "var(--accent)",
    "button_secondary_text_color": "var(--ink)",
    "button_secondary_text_color_hover": "var(--ink)",
    "button_cancel_background_fill": "var(--surface)",
    "button_cancel_background_fill_hover": "var(--serious-wash)",
    "button_cancel_border_color": "var(--control-line)",
    "button_cancel_border_color_hover": "var(--serious)",
    "button_cancel_text_color": "var(--serious)",
    "button_cancel_text_color_hover": "var(--serious)",
}


def create_theme() -> gr.Theme:
    """The variables already switch between light and dark, so both modes get the same values."""
    # Served from the Gradio package, whose file for weight 600 lacks most letters.
    fonts: list[gr.themes.Font | str] = [
        gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700)),
        "system-ui",
        "sans-serif",
    ]
    theme = gr.themes.Base(primary_hue="teal", neutral_hue="slate", font=fonts, font_mono=["monospace"])
    return theme.set(
        **_VARIABLES,
        **{f"{name}_dark": value for name, value in _VARIABLES.items()},
        block_padding="0px",
        block_title_text_size="13px",
        block_title_text_weight="500",
        layout_gap="12px",
        form_gap_width="12px",
        input_padding="7px 10px",
        input_radius="8px",
        checkbox_label_padding="6px 10px",
        button_small_radius="8px",
        checkbox_label_gap="6px",
        button_large_padding="7px 14px",
        button_large_radius="8px",
        button_large_text_size="14px",
        button_large_text_weight="600",
    )
