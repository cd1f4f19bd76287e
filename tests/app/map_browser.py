"""Playwright helpers for the map, in the app and in the offline file."""

_MAP = "document.getElementById('skin-map').map"


def evaluate_map(page, expression):
    """Evaluate the JavaScript `expression`, in which `map` is the `SkinMap`."""
    return page.evaluate(f"() => {{ const map = {_MAP}; return {expression}; }}")


def wait_for_map(page, expression):
    """Wait until the JavaScript `expression` is truthy, and return its value."""
    script = f"() => {{ const map = {_MAP.replace(').', ')?.')}; return map?.overlay.scene && ({expression}); }}"
    return page.wait_for_function(script).json_value()


def click_map_target(page, predicate):
    """Click the first drawn label, thumbnail or case marker `target` for which the JavaScript `predicate` holds."""
    find_target = f"map.overlay.targets.find((target) => {predicate})"
    x, y = wait_for_map(
        page, f"!map.overlay.frame && ((box) => box && [box.x + box.width / 2, box.y + box.height / 2])({find_target})"
    )
    page.locator(".map-plot").click(position={"x": x, "y": y})
