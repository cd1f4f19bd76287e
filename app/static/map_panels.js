/* The panels beside the map: the list of conditions, search results, one photo, and a lasso selection. */
const MAX_SELECTION_TILES = 60;

/** `html.div(attributes, ...children)` creates a div, and likewise for every tag. `children` can be nested arrays. */
const html = new Proxy({}, { get: (_, tag) => (attributes, ...children) => createElement(tag, attributes, children.flat(Infinity)) });

function capitalizeText(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

function renderNote(...children) {
  return html.p({ class: "muted small" }, children);
}

function renderPanelHeading(title, onClose, closeLabel = "Close") {
  return html.div({ class: "row spread compact map-heading" }, html.h2({ tabindex: -1 }, title), html.button({ onclick: onClose }, closeLabel));
}

function renderSwatch(color) {
  return html.span({ class: "map-swatch", style: `background: ${color}`, "aria-hidden": "true" });
}

function renderConditionLink(map, condition) {
  return html.button({ class: "link", onclick: () => map.openCondition(condition) }, condition.name);
}

function getPointName(point) {
  return point.condition?.name ?? "This case";
}

/** Return a sentence on where `point` is from and, for a reference photo, on its sub-cluster. */
function describePoint(point) {
  if (point.kind !== "atlas") return point.kind === "library" ? "From your library" : "The photo that you classified";
  if (!point.subCluster) return "Reference photo";
  const { number, description, description_origin: origin } = point.subCluster;
  return `Subtype ${number}${description && `: ${description}${origin === "user" ? "" : " (model-written)"}`}`;
}

/** Render a photo with its credit. Without a photo, render its description and the user's nearest photo instead. */
function renderTile(map, point, caption) {
  const url = map.source.getImageUrl(point);
  const substitute = !url && point.subCluster?.substitutes?.[0];
  const description = capitalizeText(point.subCluster?.description || point.condition?.description || getPointName(point));
  const shownPoint = substitute || point;
  const content = url || substitute ? html.img({ src: map.source.getImageUrl(shownPoint), alt: getPointName(point), loading: "lazy" }) : html.span({}, description);
  return html.figure(
    { class: "map-tile" },
    html.button({ class: "photo", onclick: () => map.openPoint(shownPoint) }, content),
    html.figcaption({}, caption, substitute && html.span({ class: "credit" }, `Your nearest photo. ${description}`), renderCredit(map, shownPoint)),
  );
}

function renderCredit(map, point) {
  const credit = point.credit ?? map.source.getCredit(point);
  return credit && html.span({ class: "credit" }, credit);
}

function renderConditionRow(map, condition, count, detail) {
  return html.li(
    {},
    html.button({ class: "plain", onclick: () => map.openCondition(condition) }, condition.name, detail && html.span({ class: "muted small" }, ` ${detail}`)),
    html.span({ class: "muted small", title: formatCount(count, "photo") }, count.toLocaleString("en")),
  );
}

function renderIndexPanel(map) {
  const taught = map.model.conditions.filter((condition) => condition.libraryPoints.length);
  const families = [...map.getLevel("family").groups].sort((a, b) => a.text.localeCompare(b.text));
  const renderList = (conditions, getPoints) => html.ul({ class: "map-list" }, conditions.map((condition) => renderConditionRow(map, condition, getPoints(condition).length)));
  const renderFamily = (group) => {
    const conditions = [...new Set(group.points.map((point) => point.condition))].sort((a, b) => a.name.localeCompare(b.name));
    const isOpen = map.family === group.text;
    const onclick = () => map.openFamily(isOpen ? null : group.text);
    return html.li(
      { class: "map-family" },
      html.button({ class: "plain", "aria-expanded": String(isOpen), onclick }, map.hasFamilyLevel && renderSwatch(group.color), group.text),
      html.span({ class: "muted small" }, formatCount(conditions.length, "condition")),
      isOpen && renderList(conditions, (condition) => map.getConditionPoints(condition)),
    );
  };
  return [
    taught.length > 0 && [html.h3({}, "★ Your conditions"), renderList(taught, (condition) => condition.libraryPoints)],
    html.h3({}, `${MODALITY_NAMES[map.view]} reference photos, by family`),
    html.ul({ class: "map-list" }, families.map(renderFamily)),
  ];
}

function renderSearchPanel(map, matches) {
  if (!matches.length) return renderNote("No built-in or taught condition has that name or synonym.");
  const rows = matches.map(({ condition, synonym }) => renderConditionRow(map, condition, condition.atlasPoints.length + condition.libraryPoints.length, synonym && `(${synonym})`));
  return [html.h3({}, `${formatCount(matches.length, "condition")} found`), html.ul({ class: "map-list", id: "map-matches" }, rows)];
}

function renderPointPanel(map, point, neighbors) {
  const url = map.source.getImageUrl(point, true);
  const substitutes = (!url && point.subCluster?.substitutes) || [];
  return html.div(
    { class: "stack tight", id: "map-photo" },
    renderPanelHeading(getPointName(point), () => map.openPoint(null)),
    url && html.img({ class: "map-large-photo", src: url, alt: getPointName(point) }),
    renderNote(describePoint(point), renderCredit(map, point), !url && html.span({ class: "credit" }, "This photo is not on this computer.")),
    point.condition && html.p({}, "About ", renderConditionLink(map, point.condition)),
    substitutes.length > 0 && [html.h3({}, "Your nearest photos"), html.div({ class: "grid" }, substitutes.map((other) => renderTile(map, other)))],
    html.h3({}, "Nearest reference photos"),
    point.kind === "case" && renderNote("These are look-alikes, not a diagnosis. The ranking in Classify weighs much more."),
    html.div({ class: "grid" }, neighbors.map((neighbor) => renderTile(map, neighbor, getPointName(neighbor)))),
  );
}

function renderSelectionPanel(map, points) {
  const groups = [...Map.groupBy(points, (point) => point.condition)].sort((a, b) => b[1].length - a[1].length);
  const pointsWithPhotos = points.filter((point) => map.source.getImageUrl(point));
  const step = Math.ceil(pointsWithPhotos.length / MAX_SELECTION_TILES);
  const renderRow = ([condition, members]) => html.li({}, renderConditionLink(map, condition), html.span({}, String(members.length)));
  return html.div(
    { class: "stack tight", id: "map-selection" },
    renderPanelHeading(`${formatCount(points.length, "photo")} selected`, () => map.openPoint(null)),
    html.ul({ class: "map-list" }, groups.map(renderRow)),
    step > 1 && renderNote(`One photo in ${step} is shown.`),
    html.div({ class: "grid" }, pointsWithPhotos.filter((_, index) => index % step === 0).map((point) => renderTile(map, point, getPointName(point)))),
  );
}
