/* The page of one condition, and the comparison of two. */
const TYPICAL_PHOTO_COUNT = 4;
const COMPARISON_PHOTO_COUNT = 6;
const MAX_CONFUSION_ROWS = 4;

function formatPercent(fraction) {
  return `${Math.round(100 * fraction)}%`;
}

function renderConditionPage(map, condition) {
  return html.article(
    { class: "stack", id: "map-condition" },
    html.div(
      { class: "stack tight" },
      renderPanelHeading(condition.name, () => map.openCondition(null), "All conditions"),
      renderConditionSummary(condition),
      condition.synonyms.length > 0 && renderNote(`Also called: ${condition.synonyms.join("; ")}.`),
    ),
    renderTypicalPhotos(map, condition),
    renderSection("Most often confused with", renderConfusions(map, condition), renderComparisonPicker(map, condition)),
    renderSection("Measured accuracy", renderAccuracy(map, condition)),
    renderSection("Photos it rests on", renderPhotoCounts(condition)),
    condition.libraryPoints.length > 0 && renderSection("Subtypes in your photos", renderTaughtSubClusters(map, condition)),
    condition.subClusters.length > 0 && renderSection("Subtypes in the reference photos", renderSubClusters(map, condition)),
    condition.previous_names.length > 0 && renderSection("Your names from an earlier map", renderPreviousNames(condition)),
    renderNote("Descriptions and synonyms are model-written and have had no clinical review. Subtypes are groups of similar photos, not clinical variants."),
  );
}

function renderSection(title, ...children) {
  return html.section({ class: "stack tight" }, html.h3({}, title), children);
}

function renderConditionSummary(condition) {
  return [
    html.p(
      { class: "row" },
      html.span({ class: "tag" }, condition.family),
      condition.libraryPoints.length > 0 && html.span({ class: "tag" }, "★ taught"),
      condition.serious && html.span({ class: "tag serious" }, "serious"),
    ),
    condition.description && html.p({}, `${capitalizeText(condition.description)}. `, html.span({ class: "tag" }, "model-written")),
    condition.user_description && html.p({}, `Your description: ${condition.user_description}`),
  ];
}

/** Return the condition's points: the user's own, then each sub-cluster's most typical, then each one's second, and so on. */
function sortByTypicality(condition) {
  return [...condition.libraryPoints, ...condition.atlasPoints.toSorted((a, b) => a.rank - b.rank)];
}

function renderTypicalPhotos(map, condition) {
  const points = selectPointsWithPhotos(map, sortByTypicality(condition).filter((point) => point.view === map.view), TYPICAL_PHOTO_COUNT);
  return points.length > 0 && html.div({ class: "grid map-strip" }, points.map((point) => renderTile(map, point, point.kind === "library" && "Your photo")));
}

function renderPhotoCounts(condition) {
  const renderCounts = (title, points, suffix = "") => {
    const counts = MODALITY_NAMES.map((name, modality) => `${points.filter((point) => point.modality === modality).length.toLocaleString("en")} ${name.toLowerCase()}`);
    return points.length > 0 && html.p({}, `${title}: ${counts.join(", ")}${suffix}.`);
  };
  const patients = condition.patient_count ? `, from ${formatCount(condition.patient_count, "patient")}` : "";
  return [renderCounts("Reference photos", condition.atlasPoints), renderCounts("Your photos", condition.libraryPoints, patients)];
}

function renderAccuracy(map, condition) {
  const renderResult = ({ modality, photo_count: total, top1_count: top1, top3_count: top3, top1_interval: interval }) =>
    html.p(
      {},
      `${MODALITY_NAMES[modality]} photos: ranked first for ${top1} of ${total}, `,
      html.strong({}, formatPercent(top1 / total)),
      ` (likely ${interval.map(formatPercent).join(" to ")}); in the first three for ${formatPercent(top3 / total)}.`,
    );
  const note = "On other patients from the data sets that SCAN learned from. Expect less in your own clinic.";
  return [
    condition.accuracy.length > 0 && [condition.accuracy.map(renderResult), renderNote(note)],
    condition.atlasPoints.length > 0 && !condition.accuracy.length && html.p({}, "On reference photos: not measured."),
    condition.libraryPoints.length > 0 && renderTaughtAccuracy(map, condition),
  ];
}

/** The cross-validation of a large library is slow, so its result replaces a placeholder. */
function renderTaughtAccuracy(map, condition) {
  const node = html.div({ class: "stack tight" }, renderNote("Measuring on your photos…"));
  const renderResult = (result) => {
    if (result?.accuracy == null) return [html.p({}, "On your photos: not measured."), renderNote(result?.hint)];
    const range = result.interval.map(formatPercent).join(" to ");
    return [
      html.p({}, "Your photos: ranked first for ", html.strong({}, formatPercent(result.accuracy)), ` (likely ${range}).`),
      renderNote(`Among your ${result.condition_count} conditions, leaving out each of ${formatCount(result.patient_count, "patient")} in turn.`),
    ];
  };
  loadTaughtAccuracy(map, condition).then(
    (result) => node.replaceChildren(...renderResult(result)),
    (error) => node.replaceChildren(renderNote(`Not measured: ${error.message}`)),
  );
  return node;
}

function loadTaughtAccuracy(map, condition) {
  return (condition.taughtAccuracy ??= map.source.fetchTaughtAccuracy(condition.name));
}

function renderConfusions(map, condition) {
  const renderRow = (other, detail) =>
    html.li(
      { class: "compact" },
      html.span({}, renderConditionLink(map, other), html.span({ class: "muted small" }, ` ${detail}`)),
      html.button({ "aria-label": `Compare with ${other.name}`, onclick: () => map.compareConditions(condition, other) }, "Compare"),
    );
  const getOther = (label) => map.model.builtInConditions[label];
  const measured = condition.accuracy.flatMap(({ modality, photo_count: total, confusions }) =>
    confusions.map(([label, count]) => ({ label, count, text: `${count} of ${total} ${MODALITY_NAMES[modality].toLowerCase()}` })),
  );
  const byLabel = Map.groupBy(measured.sort((a, b) => b.count - a.count), ({ label }) => label);
  const measuredRows = [...byLabel].slice(0, MAX_CONFUSION_ROWS).map(([label, items]) => renderRow(getOther(label), `${items.map(({ text }) => text).join(", ")} photos`));
  const similarLabels = [...new Set(condition.subClusters.flatMap((subCluster) => subCluster.similar_labels))];
  const similarRows = () => similarLabels.slice(0, MAX_CONFUSION_ROWS).map((label) => renderRow(getOther(label), "similar photos; no confusion measured"));
  const list = html.ul({ class: "map-list", "data-empty": "No confusion has been measured." }, measuredRows.length ? measuredRows : similarRows());
  if (condition.libraryPoints.length) {
    const addTaughtRows = (result) => {
      const confusions = (result?.confusions ?? []).filter(([key]) => map.model.conditionsByKey.has(key));
      list.prepend(...confusions.map(([key, count]) => renderRow(map.model.conditionsByKey.get(key), `${count} of your photos`)));
    };
    loadTaughtAccuracy(map, condition).then(addTaughtRows, () => {});
  }
  return list;
}

function renderComparisonPicker(map, condition) {
  const others = map.model.conditions.filter((other) => other !== condition);
  const onchange = ({ target }) => map.compareConditions(condition, others[target.selectedIndex - 1]);
  const options = [html.option({}, "Compare with another condition…"), others.map((other) => html.option({}, other.name))];
  return html.select({ "aria-label": "Compare with another condition", onchange }, options);
}

/** Return the first `count` of `points` that have a photo. */
function selectPointsWithPhotos(map, points, count) {
  return points.values().filter((point) => map.source.getImageUrl(point)).take(count).toArray();
}

function renderSubClusters(map, condition) {
  const renderCard = (subCluster) => {
    const { description, description_origin: origin, number, modality, points, substitutes = [] } = subCluster;
    const typicalPoints = selectPointsWithPhotos(map, points, TYPICAL_PHOTO_COUNT);
    const title = origin === "taxonomy" ? `Subtype ${number}` : `${number}. ${capitalizeText(description)}`;
    const tiles = typicalPoints.length ? typicalPoints.map((point) => renderTile(map, point)) : substitutes.map((point) => renderTile(map, point, "Your photo"));
    const renameButton = html.button({ "aria-label": `Rename subtype ${number}`, onclick: () => renameButton.replaceWith(renderRenameForm(map, subCluster)) }, "Rename");
    return html.li(
      { class: "card stack tight", "aria-current": subCluster === map.subCluster && "true" },
      html.div(
        { class: "row spread compact" },
        html.button({ class: "plain map-subtype", onclick: () => map.openCondition(condition, subCluster) }, renderSwatch(getPaletteColor(number - 1)), title),
        map.source.renameSubCluster && renameButton,
      ),
      renderNote(`${formatCount(points.length, `${MODALITY_NAMES[modality].toLowerCase()} photo`)}`, origin === "model" && " · model-written description"),
      !typicalPoints.length && renderNote(origin === "taxonomy" && description && `${capitalizeText(description)}. `, "Its photos are not on this computer."),
      tiles.length > 0 && html.div({ class: "grid" }, tiles),
    );
  };
  const subClusters = condition.subClusters.toSorted((a, b) => (b.modality === map.view) - (a.modality === map.view));
  return html.ol({ class: "stack tight map-subtypes" }, subClusters.map(renderCard));
}

function renderRenameForm(map, subCluster) {
  const value = subCluster.description_origin === "user" ? subCluster.description : "";
  const input = html.input({ value, maxlength: 200, "aria-label": "Your name for this subtype" });
  const onsubmit = (event) => {
    event.preventDefault();
    map.source.renameSubCluster(subCluster.index, input.value);
  };
  queueMicrotask(() => input.focus());
  return html.form({ class: "row", onsubmit }, html.span({}, input), html.button({}, "Save"));
}

function renderTaughtSubClusters(map, condition) {
  const groups = condition.taughtSubClusters;
  const renderCard = (points, index) =>
    html.li(
      { class: "card stack tight" },
      html.strong({}, `★ ${groups.length > 1 ? `Group ${index + 1}` : "All photos"}: ${formatCount(points.length, "photo")}`),
      html.div({ class: "grid" }, points.slice(0, TYPICAL_PHOTO_COUNT).map((point) => renderTile(map, point))),
    );
  return [
    groups.length < 2 && renderNote("With ten or more photos that fall into distinct groups, each group is shown here."),
    html.ol({ class: "stack tight map-subtypes" }, groups.map(renderCard)),
  ];
}

function renderPreviousNames(condition) {
  return [
    renderNote("The subtypes have been computed again from more photos. Use Rename where a name still fits."),
    html.ul({}, condition.previous_names.map(({ name, description }) => html.li({}, html.strong({}, name), ` (${description})`))),
  ];
}

function renderComparison(map, conditions) {
  const getPoints = (condition, modality) => sortByTypicality(condition).filter((point) => point.modality === modality);
  const renderPhotos = (modality) => (condition) => {
    const points = getPoints(condition, modality);
    const shownPoints = selectPointsWithPhotos(map, points, COMPARISON_PHOTO_COUNT);
    if (shownPoints.length) return html.div({ class: "grid" }, shownPoints.map((point) => renderTile(map, point, point.kind === "library" && "Your photo")));
    const described = condition.subClusters.filter((subCluster) => subCluster.modality === modality && subCluster.description_origin !== "taxonomy");
    return [renderNote(points.length ? "Its photos are not on this computer." : "None."), described.map(({ description }) => html.p({ class: "small" }, capitalizeText(description)))];
  };
  const renderConfusion = (condition) => {
    const other = conditions.find((candidate) => candidate !== condition);
    const lines = condition.accuracy.flatMap(({ modality, photo_count: total, confusions }) => {
      const count = confusions.find(([label]) => map.model.builtInConditions[label] === other)?.[1];
      return count ? html.p({ class: "small" }, `Taken for ${other.name} in ${count} of ${total} ${MODALITY_NAMES[modality].toLowerCase()} photos.`) : [];
    });
    return [renderAccuracy(map, condition), lines];
  };
  const renderRow = (title, renderCell) => [title && html.h3({}, title), html.div({ class: "map-pair" }, conditions.map((condition, index) => html.div({ class: "stack tight" }, renderCell(condition, index))))];
  const modalities = [map.view, 1 - map.view].filter((modality) => conditions.some((condition) => getPoints(condition, modality).length));
  return html.article(
    { class: "stack tight", id: "map-comparison" },
    renderPanelHeading("Comparison", () => map.openCondition(conditions[0]), "Back"),
    renderRow(null, (condition, index) => [html.strong({}, renderSwatch(getPaletteColor(index)), renderConditionLink(map, condition)), renderConditionSummary(condition)]),
    modalities.map((modality) => renderRow(`${MODALITY_NAMES[modality]} photos`, renderPhotos(modality))),
    renderRow("Photos each rests on", renderPhotoCounts),
    renderRow("Measured accuracy", renderConfusion),
  );
}
