/* The browser's side of fields.py: live textboxes, and the selection of photos. */
const TYPING_PAUSE_MS = 350;
let typingTimer = null;

function refreshAfterTyping() {
  if (typingTimer === null) return;
  clearTimeout(typingTimer);
  typingTimer = null;
  runAction("refresh");
}

delegateEvent("input", ".live", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(refreshAfterTyping, TYPING_PAUSE_MS);
});

delegateEvent("focusout", ".live", refreshAfterTyping);

// Gradio's textbox has no option for the `list` attribute.
delegateEvent("focusin", "[class*=suggest-]", (field, event) => event.target.setAttribute("list", field.className.match(/suggest-(\S+)/)[1]));

/** Keep the component's value equal to the list of the ticked photos' ids in its tab. */
window.scan.mountSelection = (element, props, watch) => {
  const label = element.appendChild(createElement("strong", { class: "selection-count" }));
  const tab = element.closest(".tab");
  const listTicks = () => [...tab.querySelectorAll(".tick")];
  const readTicks = () => {
    // The library check can list one photo several times.
    const ids = [...new Set(listTicks().filter((tick) => tick.checked).map((tick) => tick.value))];
    if (ids.join() !== props.value.join()) props.value = ids;
    label.textContent = `${formatCount(ids.length, "photo")} ticked`;
  };
  const restoreTicks = () => {
    for (const tick of listTicks()) tick.checked = props.value.includes(tick.value);
    readTicks();
  };
  tab.addEventListener("change", readTicks);
  tab.addEventListener("drawn", restoreTicks);
  watch("value", restoreTicks);
};

delegateEvent("click", "[data-tick-all]", (button) => {
  const ticks = [...button.closest("[data-group]").querySelectorAll(".tick")];
  const areAllTicked = ticks.every((tick) => tick.checked);
  for (const tick of ticks) tick.checked = !areAllTicked;
  button.dispatchEvent(new Event("change", { bubbles: true }));
});
