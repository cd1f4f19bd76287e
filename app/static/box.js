/* The box editor. A box is [left, top, right, bottom], in fractions of the photo. Every change is applied. */
const MIN_BOX_SIDE = 0.04;
const BOX_KEY_STEP = 0.02;
const BOX_KEY_DELAY_MS = 500;
const DEFAULT_BOX = [0.25, 0.25, 0.75, 0.75];
const BOX_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// The user's latest box for each photo, until the server renders it. An older render must not move the box back.
const unconfirmedBoxes = new Map();
let markingEditorId = null;
let boxKeyTimer;

function formatBox(box) {
  return box?.map((edge) => Number(edge.toFixed(3))).join(" ") ?? "";
}

function getBox(editor) {
  return editor.dataset.value ? editor.dataset.value.split(" ").map(Number) : null;
}

function showBox(editor, box) {
  const outline = editor.querySelector(".box");
  outline.hidden = !box;
  if (box) outline.style.inset = [box[1], 1 - box[2], 1 - box[3], box[0]].map((edge) => `${100 * edge}%`).join(" ");
  editor.dataset.value = formatBox(box);
}

function applyBox(editor, box, delay = 0) {
  const name = `${getActiveTab()}.set_box`;
  const actionArguments = { photo: editor.dataset.editor, box: formatBox(box) };
  showBox(editor, box);
  unconfirmedBoxes.set(editor.dataset.editor, box);
  clearTimeout(boxKeyTimer);
  boxKeyTimer = setTimeout(() => runAction(name, actionArguments), delay);
}

function isValidBox([left, top, right, bottom]) {
  return Math.min(left, top) >= 0 && Math.max(right, bottom) <= 1 && Math.min(right - left, bottom - top) >= MIN_BOX_SIDE;
}

function findEditor(id) {
  return document.querySelector(`[data-editor="${id}"]`);
}

function setMarkingEditor(id) {
  markingEditorId = id;
  for (const editor of document.querySelectorAll("[data-editor]")) editor.classList.toggle("marking", editor.dataset.editor === id);
}

// The frame takes the photo's aspect ratio, so that a position in the frame is the same position in the photo.
function fitFrame(image) {
  if (image.naturalHeight) image.closest("[data-editor]")?.style.setProperty("--aspect-ratio", image.naturalWidth / image.naturalHeight);
}

document.addEventListener("load", (event) => fitFrame(event.target), true);

delegateEvent("drawn", ".scan", (panel) => {
  panel.querySelectorAll("[data-editor] img").forEach(fitFrame);
  setMarkingEditor(markingEditorId);
  for (const [id, box] of unconfirmedBoxes) {
    const editor = findEditor(id);
    if (editor && !panel.contains(editor)) continue;
    if (!editor || editor.dataset.value === formatBox(box)) unconfirmedBoxes.delete(id);
    else showBox(editor, box);
  }
});

delegateEvent("pointerdown", "[data-editor] .frame", (frame, start) => {
  const { editor: id } = frame.closest("[data-editor]").dataset;
  // A finger scrolls the page, unless "Mark the lesion" was pressed.
  if (start.button || (start.pointerType === "touch" && id !== markingEditorId)) return;
  const area = frame.getBoundingClientRect();
  const previousBox = getBox(findEditor(id));
  const getPosition = ({ clientX, clientY }) =>
    [(clientX - area.left) / area.width, (clientY - area.top) / area.height].map((value) => Math.min(1, Math.max(0, value)));
  const getDraggedBox = (event) =>
    [Math.min, Math.max].flatMap((pick) => [0, 1].map((axis) => pick(getPosition(start)[axis], getPosition(event)[axis])));
  // The listeners are on the document, because the panel can be redrawn during the drag.
  const drag = new AbortController();
  const finishDrag = (event) => {
    drag.abort();
    if (event.type !== "pointerup" || !isValidBox(getDraggedBox(event))) return showBox(findEditor(id), previousBox);
    setMarkingEditor(null);
    applyBox(findEditor(id), getDraggedBox(event));
  };
  document.addEventListener("pointermove", (event) => showBox(findEditor(id), getDraggedBox(event)), { signal: drag.signal });
  for (const type of ["pointerup", "pointercancel"]) document.addEventListener(type, finishDrag, { signal: drag.signal });
});

delegateEvent("click", "[data-box]", (button) => {
  const editor = button.closest("[data-editor]");
  const isStart = button.dataset.box === "start";
  setMarkingEditor(isStart ? editor.dataset.editor : null);
  applyBox(editor, isStart ? (getBox(editor) ?? DEFAULT_BOX) : null);
  if (isStart) editor.querySelector(".box").focus();
});

delegateEvent("keydown", "[data-editor] .box", (outline, event) => {
  const editor = outline.closest("[data-editor]");
  const direction = BOX_DIRECTIONS[event.key];
  if (!direction) return;
  event.preventDefault();
  const moveEdge = (edge, index) => edge + (event.shiftKey && index < 2 ? 0 : BOX_KEY_STEP * direction[index % 2]);
  const box = getBox(editor).map(moveEdge);
  if (isValidBox(box)) applyBox(editor, box, BOX_KEY_DELAY_MS);
});
