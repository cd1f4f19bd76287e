/* The map's controller: the selection, and the plot, overlay and side panel that follow from it. */

// Paul Tol's vibrant and muted palettes, which are distinguishable with colour vision deficiency.
const PALETTE = ["#0077bb", "#ee7733", "#009988", "#ee3377", "#33bbee", "#b89a1e", "#aa4499", "#cc3311", "#669933", "#7766dd"];
const INACTIVE_COLOR = "#9aa7b2";
// The zoom factor, relative to the whole map, at which each level of detail starts.
const CONDITION_ZOOM = 1.8;
const THUMBNAIL_ZOOM = 3.5;
const SUB_CLUSTER_ZOOM = 5;
const MAX_FOCUS_ZOOM = 12;
// A view with at most this many conditions labels them at every zoom factor.
const MAX_CONDITIONS_WITHOUT_FAMILIES = 25;
const MAX_TAUGHT_LABELS_WITH_FAMILIES = 8;
const NEIGHBOR_COUNT = 6;
const OUTLIER_FRACTION = 0.04;

function getPaletteColor(index) {
  return PALETTE[index % PALETTE.length];
}

/** Give each of `groups` the colour whose earlier uses are farthest away, so that neighbours differ. */
function assignColors(groups) {
  const positionsByColor = PALETTE.map(() => []);
  for (const group of groups) {
    const [x, y] = group.position;
    const distances = positionsByColor.map((positions) => Math.min(...positions.map(([otherX, otherY]) => Math.hypot(otherX - x, otherY - y))));
    const index = distances.indexOf(Math.max(...distances));
    positionsByColor[index].push(group.position);
    group.color = PALETTE[index];
  }
}

class SkinMap {
  /**
   * `source` has getImageUrl(point, isLarge), getCredit(point) and fetchNeighbors(point). With a library it also has
   * fetchTaughtSubClusters(name), fetchTaughtAccuracy(name) and, for an editor, renameSubCluster(index, name).
   */
  constructor(root, source) {
    Object.assign(this, { root, source, view: 0, projection: "tsne", dragMode: "pan", selected: [], toggles: [], selectionVersion: 0 });
    const plotNode = html.div({ class: "map-points" });
    const canvas = html.canvas({ role: "img", "aria-label": "Map of the reference photos. The list beside it has the same conditions." });
    this.plot = new MapPlot(plotNode, {
      onViewportChange: (isFinal) => this.handleViewportChange(isFinal),
      onSelect: (points) => this.showPanel(renderSelectionPanel(this, points)),
    });
    this.overlay = new MapOverlay(canvas, this.plot);
    this.tooltip = html.div({ class: "map-tooltip card small", hidden: true });
    this.side = html.div({ class: "map-side stack tight" });
    this.frame = html.div(
      {
        class: "map-plot card",
        onpointermove: (event) => this.showTooltip(event.buttons ? undefined : this.overlay.findTarget(event), event),
        onpointerleave: () => this.showTooltip(),
        onclick: (event) => this.handleClick(event),
      },
      plotNode,
      canvas,
    );
    this.panes = html.div({ class: "map-panes" }, this.frame, this.side);
    const note = "Each point is a photo, arranged by appearance and diagnosis. Distances are only a guide. Zoom in for conditions, subtypes and photos.";
    root.replaceChildren(this.renderToolbar(), this.panes, renderNote(note), this.tooltip);
    new ResizeObserver(() => this.handleResize()).observe(plotNode);
  }

  renderToolbar() {
    this.searchInput = html.input({
      type: "search",
      placeholder: "Find a condition: BCC, mole…",
      "aria-label": "Find a condition",
      oninput: () => this.select({ matches: this.searchInput.value.trim() && this.model.searchConditions(this.searchInput.value) }),
      onkeydown: ({ key }) => key === "Enter" && this.matches?.length && this.openCondition(this.matches[0].condition),
    });
    const renderZoomButton = (label, text, factor) => html.button({ "aria-label": label, onclick: () => this.zoomBy(factor) }, text);
    return html.div(
      { class: "row map-toolbar compact" },
      html.span({ class: "map-search" }, this.searchInput),
      this.renderToggle("Photos", "view", [...MODALITY_NAMES.entries()]),
      this.renderToggle("Layout", "projection", [["tsne", "t-SNE"], ["umap", "UMAP"]]),
      this.renderToggle("Drag", "dragMode", [["pan", "Move"], ["lasso", "Lasso"]]),
      html.span(
        { class: "row", role: "group", "aria-label": "Zoom" },
        renderZoomButton("Zoom in", "+", 2),
        renderZoomButton("Zoom out", "−", 0.5),
        html.button({ onclick: () => this.redraw(() => this.fitPoints(this.getViewPoints())) }, "Whole map"),
      ),
    );
  }

  renderToggle(title, setting, choices) {
    const buttons = choices.map(([value, label]) => {
      const onclick = () => {
        this[setting] = value;
        if (setting === "dragMode") return this.redraw();
        if (this.point?.view !== this.view) this.point = null;
        this.renderSidePanel();
        return this.redraw(() => this.fitSelection());
      };
      const button = html.button({ onclick }, label);
      this.toggles.push({ button, setting, value });
      return button;
    });
    return html.span({ class: "row", role: "group", "aria-label": title }, html.span({ class: "muted small" }, title), buttons);
  }

  /** Show new `data`, keeping the selection and viewport unless `link` has a `condition` name, a `cluster` or `focus: "case"`. */
  async setData(data, link = {}) {
    const isSameAtlas = this.identity === data.atlas.identity;
    Object.assign(this, { model: new MapModel(data), identity: data.atlas.identity, levels: new Map() });
    if (!this.model.views.includes(this.view)) this.view = this.model.views[0];
    const linkedSubCluster = this.model.subClusters[link.cluster];
    const linkedCondition = linkedSubCluster?.condition ?? (link.condition && this.model.findCondition(link.condition));
    if (linkedCondition) {
      this.view = this.model.casePoints[0]?.view ?? this.view;
      return this.openCondition(linkedCondition, linkedSubCluster);
    }
    if (link.condition) return this.select({ matches: this.model.searchConditions(link.condition) });
    if (link.focus === "case" && this.model.casePoints.length) return this.select({ point: this.model.casePoints[0] });
    if (!this.side.firstChild || !isSameAtlas) return this.select({});
    const selected = this.selected.map(({ key }) => this.model.conditionsByKey.get(key)).filter(Boolean);
    const point = [...this.model.casePoints, ...this.model.libraryPoints, ...this.model.atlasPoints].find(({ id }) => id === this.point?.id);
    const matches = this.matches && this.model.searchConditions(this.searchInput.value);
    return this.select({ selected, point, matches, family: this.family, subCluster: this.model.subClusters[this.subCluster?.index] }, false);
  }

  openFamily(family) {
    return this.select({ family });
  }

  openCondition(condition, subCluster) {
    return this.select({ selected: condition ? [condition] : [], subCluster });
  }

  compareConditions(...selected) {
    return this.select({ selected });
  }

  /** Open `point`, or close the open one, without changing what else is selected. */
  openPoint(point) {
    const { selected, family, subCluster, matches } = this;
    const isOffScreen = point && (point.view !== this.view || !this.overlay.isVisible(this.overlay.toPixels(point)));
    return this.select({ selected, family, subCluster, matches, point }, Boolean(isOffScreen));
  }

  /** Replace the selection: up to two `selected` conditions, a `family` name, search `matches`, a `subCluster`, a `point`. */
  async select({ selected = [], family, matches, subCluster, point }, shouldFit = true) {
    const version = ++this.selectionVersion;
    const neighbors = point ? await this.source.fetchNeighbors(point) : [];
    for (const condition of selected.filter(({ libraryPoints }) => libraryPoints.length)) {
      condition.taughtSubClusters ??= (await this.source.fetchTaughtSubClusters(condition.name)).map((ids) => this.model.getLibraryPoints(ids));
    }
    if (version !== this.selectionVersion) return;
    Object.assign(this, { selected, family, matches, subCluster, point });
    this.neighbors = neighbors.map((index) => this.model.atlasPoints[index]).filter((neighbor) => neighbor !== point).slice(0, NEIGHBOR_COUNT);
    if (!matches && document.activeElement !== this.searchInput) this.searchInput.value = "";
    const hasPointsInView = (view) => (selected.length ? selected : (matches || []).map((match) => match.condition)).some((condition) => this.getConditionPoints(condition, view).length);
    if (shouldFit) this.view = point?.view ?? subCluster?.modality ?? [this.view, ...this.model.views].find(hasPointsInView) ?? this.view;
    this.renderSidePanel();
    await this.redraw(shouldFit && (() => this.fitSelection()));
  }

  getConditionPoints(condition, view = this.view) {
    return [...condition.atlasPoints, ...condition.libraryPoints].filter((point) => point.view === view);
  }

  getViewPoints() {
    return this.getLevel("family").points;
  }

  /** Return the conditions that the selection emphasizes, or undefined if there is no selection. */
  getActiveConditions() {
    if (this.selected.length) return this.selected;
    if (this.matches?.length) return this.matches.map((match) => match.condition);
    return this.family ? this.model.conditions.filter((condition) => condition.family === this.family) : undefined;
  }

  /** Return the current view's reference `points` and their `groups` by "family", "condition" or "subCluster", largest first. */
  getLevel(name) {
    const cacheKey = `${name}/${this.view}/${this.projection}`;
    if (!this.levels.has(cacheKey)) {
      const points = this.model.atlasPoints.filter((point) => point.view === this.view);
      const getKey = { family: (point) => point.condition.family, condition: (point) => point.condition, subCluster: (point) => point.subCluster ?? point.condition }[name];
      const groups = [...Map.groupBy(points, getKey)].map(([key, members]) => ({ points: members, position: findCenter(members, this.projection), ...this.describeGroup(name, key) }));
      assignColors(groups.sort((a, b) => b.points.length - a.points.length));
      this.levels.set(cacheKey, { points, groups, bounds: computeBounds(points, this.projection) });
    }
    return this.levels.get(cacheKey);
  }

  describeGroup(level, key) {
    if (level === "family") return { text: key, onClick: () => this.openFamily(key) };
    if (level === "condition") return { text: key.name, condition: key, onClick: () => this.openCondition(key) };
    // Points in another condition's sub-cluster are keyed by their own condition, and have no label.
    if (!key.condition) return { condition: key };
    const { condition, number } = key;
    const text = condition.subClusters.length > 1 ? `${condition.name} ${number}` : condition.name;
    return { text, condition, subCluster: key, onClick: () => this.openCondition(condition, key) };
  }

  get hasFamilyLevel() {
    return this.getLevel("condition").groups.length > MAX_CONDITIONS_WITHOUT_FAMILIES;
  }

  get wholeMapScale() {
    return this.plot.computeScale(this.getLevel("family").bounds);
  }

  /** Return the level of detail for the zoom factor, as {level, hasThumbnails}. */
  getDetail() {
    const zoom = this.wholeMapScale / this.plot.unitsPerPixel;
    const showsFamilies = zoom < CONDITION_ZOOM && !this.getActiveConditions() && this.hasFamilyLevel;
    const level = showsFamilies ? "family" : zoom < SUB_CLUSTER_ZOOM ? "condition" : "subCluster";
    return { level, hasThumbnails: zoom >= THUMBNAIL_ZOOM || this.selected.length > 0 };
  }

  fitPoints(points, outlierFraction = 0) {
    const bounds = computeBounds(points, this.projection, outlierFraction);
    const scale = Math.max(this.plot.computeScale(bounds) * (outlierFraction ? 1.25 : 1), this.wholeMapScale / MAX_FOCUS_ZOOM);
    this.plot.setViewport(bounds.map(([low, high]) => (low + high) / 2), Math.min(scale, this.wholeMapScale));
  }

  fitSelection() {
    if (this.point) return this.plot.setViewport(getPosition(this.point, this.projection), this.wholeMapScale / (THUMBNAIL_ZOOM + 0.5));
    const points = this.subCluster?.modality === this.view ? this.subCluster.points : this.getActiveConditions()?.flatMap((condition) => this.getConditionPoints(condition));
    return points?.length ? this.fitPoints(points, OUTLIER_FRACTION) : this.fitPoints(this.getViewPoints());
  }

  zoomBy(factor) {
    const center = this.plot.ranges.map(([low, high]) => (low + high) / 2);
    return this.redraw(() => this.plot.setViewport(center, Math.min(this.plot.unitsPerPixel / factor, 2 * this.wholeMapScale)));
  }

  handleViewportChange(isFinal) {
    this.showTooltip();
    if (!isFinal) this.overlay.requestDraw();
    else if (JSON.stringify(this.getDetail()) === JSON.stringify(this.detail)) this.overlay.selectThumbnails();
    else this.redraw();
  }

  handleResize() {
    const { clientWidth, clientHeight } = this.plot.node;
    if (this.model && (this.pendingViewportUpdate || clientWidth !== this.plot.size[0] || clientHeight !== this.plot.size[1])) this.redraw();
  }

  handleClick(event) {
    const target = this.overlay.findTarget(event);
    if (target?.label) target.label.onClick();
    else if (target) this.openPoint(target.point);
  }

  /** Draw the plot and overlay after calling `updateViewport`. While the map is hidden, both wait until it has a size. */
  async redraw(updateViewport) {
    this.pendingViewportUpdate = updateViewport || this.pendingViewportUpdate;
    for (const { button, setting, value } of this.toggles) {
      button.ariaPressed = this[setting] === value;
      button.hidden = setting === "view" && !this.model.views.includes(value);
    }
    if (!this.plot.measure()) return;
    this.pendingViewportUpdate?.();
    this.pendingViewportUpdate = undefined;
    this.detail = this.getDetail();
    const scene = this.buildScene();
    this.showTooltip();
    await this.plot.draw(scene.groups, this.projection, this.dragMode);
    this.overlay.setScene(scene);
    this.root.dataset.level = this.detail.level;
  }

  /** Draw the labels and thumbnails again without redrawing the plot, which would interrupt a drag. */
  refreshOverlay() {
    this.overlay.setScene(this.buildScene());
  }

  /** Return the labelled, coloured groups of reference points: of the selection if there is one, else of the whole view. */
  getActiveGroups() {
    const activeConditions = this.getActiveConditions();
    const selectGroups = (level) => this.getLevel(level).groups.filter((group) => !activeConditions || activeConditions.includes(group.condition));
    if (this.selected.length === 2) return selectGroups("condition").map((group) => ({ ...group, color: getPaletteColor(this.selected.indexOf(group.condition)) }));
    if (this.selected.length === 0) return selectGroups(this.detail.level);
    return selectGroups("subCluster").map(({ points, position, onClick, subCluster }) => {
      if (!subCluster) return { points, color: INACTIVE_COLOR };
      const text = subCluster.description_origin === "taxonomy" ? `Subtype ${subCluster.number}` : `${subCluster.number}. ${subCluster.description}`;
      return { points, position, onClick, text, color: getPaletteColor(subCluster.number - 1) };
    });
  }

  getTaughtGroups() {
    const activeConditions = this.getActiveConditions() ?? this.model.conditions;
    return this.model.conditions.filter((condition) => condition.libraryPoints.length).flatMap((condition, index) => {
      const points = condition.libraryPoints.filter((point) => point.view === this.view);
      if (!points.length || !activeConditions.includes(condition)) return [];
      const color = getPaletteColor(this.selected.length === 2 ? this.selected.indexOf(condition) : index);
      return { points, color, text: `★ ${condition.name}`, position: findCenter(points, this.projection), onClick: () => this.openCondition(condition) };
    });
  }

  buildScene() {
    const [activeGroups, taughtGroups] = [this.getActiveGroups(), this.getTaughtGroups()];
    const colors = new Map([...activeGroups, ...taughtGroups].flatMap(({ points, color }) => points.map((point) => [point, color])));
    const inactivePoints = this.getViewPoints().filter((point) => !colors.has(point));
    const size = this.getViewPoints().length < 1000 || this.detail.hasThumbnails ? 8 : this.detail.level === "family" ? 4.5 : 5.5;
    // Plotly draws a few traces of one colour each much faster than one trace for each group.
    const mergeByColor = (groups, marker) =>
      [...Map.groupBy(groups, (group) => group.color)].map(([color, members]) => ({ points: members.flatMap((group) => group.points), marker: { color, ...marker } }));
    const starSize = this.model.libraryPoints.length > 1000 ? size + 2 : 13;
    const casePoints = this.model.casePoints.filter((point) => point.view === this.view);
    const caseLabels = casePoints.slice(0, 1).map((point) => ({ text: "This case", position: getPosition(point, this.projection), onClick: () => this.openPoint(point) }));
    const taughtLabels = taughtGroups.toSorted((a, b) => b.points.length - a.points.length).slice(0, this.detail.level === "family" ? MAX_TAUGHT_LABELS_WITH_FAMILIES : undefined);
    // Conditions outside the selection keep their labels, as context.
    const activeConditions = this.getActiveConditions();
    const contextLabels = activeConditions ? this.getLevel("condition").groups.filter((group) => !activeConditions.includes(group.condition)) : [];
    const pointsWithPhotos = this.detail.hasThumbnails ? [...colors.keys()].filter((point) => this.source.getImageUrl(point)) : [];
    return {
      groups: [
        { points: inactivePoints, marker: { color: INACTIVE_COLOR, size: size - 2, opacity: 0.35 } },
        ...mergeByColor(activeGroups, { size, opacity: 0.8 }),
        ...mergeByColor(taughtGroups, { size: starSize, symbol: "star", line: { width: 0.8, color: "#111" } }),
      ],
      projection: this.projection,
      points: [...inactivePoints, ...colors.keys()],
      casePoints,
      openPoint: this.point?.view === this.view ? this.point : undefined,
      labels: [...caseLabels, ...taughtLabels, ...activeGroups.filter((group) => group.text)],
      contextLabels: contextLabels.map((group) => ({ ...group, color: INACTIVE_COLOR, isContext: true })),
      thumbnailPoints: pointsWithPhotos.sort((a, b) => (a.rank ?? 0) - (b.rank ?? 0)),
      getImageUrl: (point) => this.source.getImageUrl(point),
      getColor: (point) => colors.get(point),
    };
  }

  renderSidePanel() {
    if (this.point) this.showPanel(renderPointPanel(this, this.point, this.neighbors));
    else if (this.selected.length === 2) this.showPanel(renderComparison(this, this.selected));
    else if (this.selected.length === 1) this.showPanel(renderConditionPage(this, this.selected[0]));
    else this.showPanel(this.matches ? renderSearchPanel(this, this.matches) : renderIndexPanel(this));
  }

  showPanel(content) {
    const hadFocus = this.side.contains(document.activeElement);
    this.panes.classList.toggle("map-wide-side", this.selected.length > 0);
    this.side.replaceChildren(...[content].flat(Infinity).filter(Boolean));
    const current = this.side.querySelector('[aria-current], [aria-expanded="true"]');
    this.side.scrollTop = current ? current.getBoundingClientRect().top - this.side.firstChild.getBoundingClientRect().top - 40 : 0;
    if (hadFocus) (current?.querySelector("button") ?? current ?? this.side.querySelector("h2, button"))?.focus({ preventScroll: true });
  }

  showTooltip(target, event) {
    const point = target?.point;
    this.frame.classList.toggle("map-clickable", Boolean(target));
    this.tooltip.hidden = !point;
    if (!point) return;
    if (point !== this.hoveredPoint) {
      const url = this.source.getImageUrl(point);
      this.tooltip.replaceChildren(html.div({}, url && html.img({ src: url, alt: "" }), html.strong({}, getPointName(point)), renderNote(describePoint(point), renderCredit(this, point))));
    }
    this.hoveredPoint = point;
    const { offsetWidth: width, offsetHeight: height } = this.tooltip;
    this.tooltip.style.left = `${event.clientX + width + 24 > innerWidth ? event.clientX - width - 16 : event.clientX + 16}px`;
    this.tooltip.style.top = `${Math.max(0, Math.min(event.clientY + 16, innerHeight - height - 8))}px`;
  }
}
