/* The Plotly scatter plot: drawing, pan, zoom and lasso. Labels, thumbnails and hit testing are in map_overlay.js. */
const MAX_SVG_POINTS = 2000;
const MIN_SPAN = 0.02;
const BOUNDS_PADDING = 1.15;
const PLOT_CONFIG = { displayModeBar: false, scrollZoom: true, doubleClick: false, showTips: false };

class MapPlot {
  /** `handlers` has onViewportChange(isFinal) and onSelect(points). */
  constructor(node, handlers) {
    Object.assign(this, { node, handlers, ranges: [[-1, 1], [-1, 1]], size: [1, 1], groups: [], pending: Promise.resolve() });
    this.hasWebGl = Boolean(document.createElement("canvas").getContext("webgl"));
  }

  /** Read the node's size, keeping the centre and the scale. Return false while the node is hidden. */
  measure() {
    const size = [this.node.clientWidth, this.node.clientHeight];
    if (!size[0] || !size[1]) return false;
    const unitsPerPixel = this.unitsPerPixel;
    this.size = size;
    this.setViewport(this.ranges.map(([low, high]) => (low + high) / 2), unitsPerPixel);
    return true;
  }

  get unitsPerPixel() {
    return (this.ranges[0][1] - this.ranges[0][0]) / this.size[0];
  }

  /** Both axes have the same scale. */
  setViewport(center, unitsPerPixel) {
    this.ranges = center.map((value, axis) => [-1, 1].map((sign) => value + (sign * unitsPerPixel * this.size[axis]) / 2));
  }

  /** Return the units per pixel at which `bounds` fill the plot. */
  computeScale(bounds) {
    return BOUNDS_PADDING * Math.max(...bounds.map(([low, high], axis) => Math.max(high - low, MIN_SPAN) / this.size[axis]));
  }

  toPixels([x, y]) {
    return [(x - this.ranges[0][0]) / this.unitsPerPixel, (this.ranges[1][1] - y) / this.unitsPerPixel];
  }

  /** Draw `groups` ([{points, marker}]) in the current viewport. Calls are serialized, because Plotly's are not. */
  draw(groups, projection, dragMode) {
    return (this.pending = this.pending.catch(reportError).then(async () => {
      const pointCount = groups.reduce((sum, group) => sum + group.points.length, 0);
      const traces = groups.map(({ points, marker }) => ({
        type: pointCount > MAX_SVG_POINTS && this.hasWebGl ? "scattergl" : "scatter",
        mode: "markers",
        hoverinfo: "none",
        x: points.map((point) => point.positions[projection][0][point.index]),
        y: points.map((point) => point.positions[projection][1][point.index]),
        marker: { ...marker },
      }));
      const layout = {
        width: this.size[0],
        height: this.size[1],
        xaxis: { visible: false, range: [...this.ranges[0]] },
        yaxis: { visible: false, range: [...this.ranges[1]] },
        margin: { l: 0, r: 0, t: 0, b: 0 },
        paper_bgcolor: "rgba(0,0,0,0)",
        plot_bgcolor: "rgba(0,0,0,0)",
        showlegend: false,
        hovermode: false,
        dragmode: dragMode,
      };
      const isFirstDraw = !this.node.on;
      this.groups = groups;
      await Plotly.react(this.node, traces, layout, { ...PLOT_CONFIG, plotGlPixelRatio: devicePixelRatio });
      if (isFirstDraw) this.bindEvents();
    }));
  }

  bindEvents() {
    const updateRanges = (isFinal) => (update) => {
      if (!("xaxis.range[0]" in update || "yaxis.range[0]" in update)) return;
      this.ranges = ["xaxis", "yaxis"].map((name, axis) => [0, 1].map((end) => update[`${name}.range[${end}]`] ?? this.ranges[axis][end]));
      this.handlers.onViewportChange(isFinal);
    };
    this.node.on("plotly_relayouting", updateRanges(false));
    this.node.on("plotly_relayout", updateRanges(true));
    this.node.on("plotly_selected", (event) => {
      if (event?.points.length) this.handlers.onSelect(event.points.map((hit) => this.groups[hit.curveNumber].points[hit.pointNumber]));
    });
  }
}
