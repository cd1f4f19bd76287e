/* A canvas above the plot with labels, thumbnails and the open case's marker, and hit testing for these and for points. */
const LABEL_HEIGHT = 20;
const MAX_LABEL_LENGTH = 38;
const LABEL_OFFSETS = [-22, 22, 0];
const FAR_LABEL_OFFSETS = [-44, 44];
const THUMBNAIL_SIZE = 60;
const THUMBNAIL_SPACING = 72;
const MAX_THUMBNAILS = 60;
const MAX_CACHED_IMAGES = 600;
const HIT_RADIUS = 12;

class MapOverlay {
  constructor(canvas, plot) {
    Object.assign(this, { canvas, plot, context: canvas.getContext("2d"), images: new Map(), targets: [], thumbnails: [] });
    // The body's classes select the theme and the blurring of photos.
    new MutationObserver(() => this.scene && this.requestDraw()).observe(document.body, { attributeFilter: ["class"] });
  }

  /**
   * `scene` has `projection`, `points`, `casePoints`, `openPoint`, `getImageUrl(point)`, `getColor(point)`, and in order of priority
   * `labels` ([{text, position, color, onClick}]), `thumbnailPoints` and `contextLabels`.
   */
  setScene(scene) {
    this.scene = scene;
    this.selectThumbnails();
  }

  toPixels(point) {
    return this.plot.toPixels(getPosition(point, this.scene.projection));
  }

  isVisible([x, y], margin = 0) {
    return x >= margin && y >= margin && x <= this.plot.size[0] - margin && y <= this.plot.size[1] - margin;
  }

  /** Choose thumbnails that do not overlap. It is not repeated during a drag, so that none flickers. */
  selectThumbnails() {
    const boxes = this.getCaseBoxes();
    this.thumbnails = [];
    for (const point of this.scene.thumbnailPoints) {
      const pixels = this.toPixels(point);
      if (!this.isVisible(pixels, THUMBNAIL_SIZE / 2)) continue;
      const box = createBox(pixels, THUMBNAIL_SPACING, THUMBNAIL_SPACING);
      if (overlapsAny(box, boxes)) continue;
      boxes.push(box);
      if (this.thumbnails.push({ point, image: this.loadImage(this.scene.getImageUrl(point)) }) === MAX_THUMBNAILS) break;
    }
    this.requestDraw();
  }

  loadImage(url) {
    if (!this.images.has(url)) {
      if (this.images.size >= MAX_CACHED_IMAGES) this.images.delete(this.images.keys().next().value);
      this.images.set(url, Object.assign(new Image(), { onload: () => this.requestDraw(), src: url }));
    }
    return this.images.get(url);
  }

  getCaseBoxes() {
    return this.scene.casePoints.map((point) => ({ ...createBox(this.toPixels(point), 22, 22), point }));
  }

  /** Append to `boxes` a box for each of `labels` that overlaps none of them and, if possible, none of `thumbnailBoxes`. */
  layOutLabels(labels, boxes, thumbnailBoxes = []) {
    this.context.font = "600 12px system-ui, sans-serif";
    for (const label of labels) {
      const [x, y] = this.plot.toPixels(label.position);
      if (!this.isVisible([x, y])) continue;
      label.shortText ??= label.text.length > MAX_LABEL_LENGTH ? `${label.text.slice(0, MAX_LABEL_LENGTH - 1).trim()}…` : label.text;
      label.width ??= this.context.measureText(label.shortText).width + 12;
      const centerX = Math.min(Math.max(x, label.width / 2), this.plot.size[0] - label.width / 2);
      const offsets = thumbnailBoxes.length ? [...LABEL_OFFSETS, ...FAR_LABEL_OFFSETS] : LABEL_OFFSETS;
      const candidates = offsets
        .filter((offset) => this.isVisible([centerX, y + offset], LABEL_HEIGHT / 2))
        .map((offset) => createBox([centerX, y + offset], label.width, LABEL_HEIGHT))
        .filter((candidate) => !overlapsAny(candidate, boxes));
      const box = candidates.find((candidate) => !overlapsAny(candidate, thumbnailBoxes)) ?? candidates[0];
      if (box) boxes.push({ ...box, label });
    }
    return boxes;
  }

  requestDraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  draw() {
    const { canvas, context, scene } = this;
    const { color: ink, backgroundColor: surface } = getComputedStyle(canvas.parentElement);
    [canvas.width, canvas.height] = this.plot.size.map((length) => length * devicePixelRatio);
    context.scale(devicePixelRatio, devicePixelRatio);
    const loadedThumbnails = this.thumbnails.filter(({ image }) => image.naturalWidth);
    const thumbnailBoxes = loadedThumbnails.map(({ point, image }) => {
      const box = createBox(this.toPixels(point), THUMBNAIL_SIZE, THUMBNAIL_SIZE);
      const side = Math.min(image.naturalWidth, image.naturalHeight);
      const source = [(image.naturalWidth - side) / 2, (image.naturalHeight - side) / 2, side, side];
      // While the page blurs photos, only the frame is drawn: not every browser can blur on a canvas.
      if (!document.body.classList.contains("blur-photos")) context.drawImage(image, ...source, box.x, box.y, box.width, box.height);
      this.drawBox(box, null, scene.getColor(point), 2.5);
      return { ...box, point };
    });
    const labelBoxes = this.layOutLabels(scene.labels, this.getCaseBoxes(), thumbnailBoxes);
    this.targets = this.layOutLabels(scene.contextLabels, [...labelBoxes, ...thumbnailBoxes]);
    Object.assign(context, { textAlign: "center", textBaseline: "middle" });
    for (const { label, ...box } of this.targets.filter((target) => target.label)) {
      context.globalAlpha = label.isContext ? 0.6 : 0.92;
      this.drawBox(box, label.color ? surface : ink, label.isContext ? "transparent" : (label.color ?? ink), 1.5);
      context.fillStyle = label.color ? ink : surface;
      context.fillText(label.shortText, box.x + box.width / 2, box.y + box.height / 2 + 1);
    }
    context.globalAlpha = 1;
    for (const point of scene.casePoints) this.drawCircle(point, 8, ink, surface);
    if (scene.openPoint) this.drawCircle(scene.openPoint, 13, null, ink);
  }

  drawBox({ x, y, width, height }, fill, stroke, lineWidth) {
    this.context.beginPath();
    this.context.roundRect(x, y, width, height, 4);
    this.paintPath(fill, stroke, lineWidth);
  }

  drawCircle(point, radius, fill, stroke) {
    this.context.beginPath();
    this.context.arc(...this.toPixels(point), radius, 0, 2 * Math.PI);
    this.paintPath(fill, stroke, 2.5);
  }

  paintPath(fill, stroke, lineWidth) {
    Object.assign(this.context, { fillStyle: fill ?? "transparent", strokeStyle: stroke, lineWidth });
    this.context.fill();
    this.context.stroke();
  }

  /** Return {label} or {point} for what is under the pointer `event`, or undefined. */
  findTarget(event) {
    if (!this.scene) return undefined;
    const { left, top } = this.canvas.getBoundingClientRect();
    const [x, y] = [event.clientX - left, event.clientY - top];
    const target = this.targets.find((box) => overlapsAny(box, [createBox([x, y], 0, 0)]));
    if (target) return target;
    // This runs for every point on every pointer move, so it compares in map units and allocates nothing.
    const { ranges, unitsPerPixel } = this.plot;
    const [mapX, mapY] = [ranges[0][0] + x * unitsPerPixel, ranges[1][1] - y * unitsPerPixel];
    let nearest;
    let minSquaredDistance = (HIT_RADIUS * unitsPerPixel) ** 2;
    for (const point of this.scene.points) {
      const positions = point.positions[this.scene.projection];
      const squaredDistance = (positions[0][point.index] - mapX) ** 2 + (positions[1][point.index] - mapY) ** 2;
      if (squaredDistance <= minSquaredDistance) [nearest, minSquaredDistance] = [point, squaredDistance];
    }
    return nearest && { point: nearest };
  }
}

function createBox([centerX, centerY], width, height) {
  return { x: centerX - width / 2, y: centerY - height / 2, width, height };
}

function overlapsAny({ x, y, width, height }, boxes) {
  return boxes.some((box) => x < box.x + box.width && box.x < x + width && y < box.y + box.height && box.y < y + height);
}
