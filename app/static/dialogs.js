/* Modal dialogs: a question, and photos side by side. */
function openDialog(...children) {
  const dialog = createElement("dialog", { class: "scan", closedby: "any", onclose: () => dialog.remove() });
  dialog.append(createElement("div", { class: "stack" }, ...children));
  document.body.appendChild(dialog).showModal();
  return dialog;
}

function createCloseButton(label, attributes = {}) {
  const onclick = ({ currentTarget }) => currentTarget.closest("dialog").close(currentTarget.value);
  return createElement("button", { onclick, ...attributes }, label);
}

/** `choices` are `[value, label]` pairs. Resolves to the chosen value, or to "" if the dialog is cancelled. */
function askQuestion(question, explanation, choices) {
  const buttons = choices.map(([value, label]) => createCloseButton(label, { value }));
  const dialog = openDialog(
    createElement("h2", {}, question),
    createElement("p", { class: "muted" }, explanation),
    createElement("div", { class: "row" }, buttons, createCloseButton("Cancel")),
  );
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue)));
}

// `data-compare` is a JSON list of `[picture URL, caption]` pairs.
delegateEvent("click", "[data-compare]", (button) => {
  const figures = JSON.parse(button.dataset.compare).map(([url, caption]) =>
    createElement("figure", {}, createElement("img", { src: `${url}&large=1`, alt: caption }), createElement("figcaption", {}, caption)),
  );
  openDialog(createElement("div", { class: "pair" }, figures), createElement("div", { class: "row end" }, createCloseButton("Close")));
});
