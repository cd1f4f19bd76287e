/* Draws the panels that the server renders, and turns their buttons and links into the tabs' actions. */
const TICK_INTERVAL_MS = 100;
const TICKS_PER_POLL = 10;
const FOCUSABLE_SELECTOR = "button, a, input, summary, [tabindex]";
const triggersByTab = new Map();
let shownPageUrl = "";
let tickCount = 0;

window.scan = {
  mountPanel(element, props, watch) {
    const panel = element.appendChild(createElement("div", { class: "scan" }));
    let shownHtml = "";
    const draw = () => {
      if ((props.value ?? "") === shownHtml) return;
      replaceHtml(panel, (shownHtml = props.value ?? ""));
      panel.dispatchEvent(new Event("drawn", { bubbles: true }));
    };
    watch("value", draw);
    draw();
  },

  registerTab(name, trigger) {
    triggersByTab.set(name, trigger);
  },
};

/** Replace a panel's content, keeping the focus, open `details`, `data-keep` elements and loaded images. */
function replaceHtml(panel, html) {
  const { content } = Object.assign(createElement("template"), { innerHTML: html });
  const focusKey = panel.contains(document.activeElement) ? getFocusKey(document.activeElement) : null;
  for (const details of panel.querySelectorAll("details[id]")) {
    content.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  // A node that is moved into a template loads again, so a placeholder stands in until the content is attached.
  const keptNodes = new Map();
  const keepNode = (node, replaced) => {
    const placeholder = createElement("slot");
    replaced?.replaceWith(placeholder);
    keptNodes.set(placeholder, node);
  };
  for (const node of panel.querySelectorAll("[data-keep]")) keepNode(node, content.getElementById(node.id));
  const images = Map.groupBy(panel.querySelectorAll("img:not([data-keep] img)"), (image) => image.outerHTML);
  for (const image of content.querySelectorAll("img")) {
    const loaded = images.get(image.outerHTML)?.pop();
    if (loaded?.naturalWidth) keepNode(loaded, image);
  }
  panel.replaceChildren(content);
  for (const [placeholder, node] of keptNodes) if (placeholder.isConnected) placeholder.replaceWith(node);
  if (focusKey) {
    [...panel.querySelectorAll(FOCUSABLE_SELECTOR)].find((node) => getFocusKey(node) === focusKey)?.focus({ preventScroll: true });
  }
}

function getFocusKey(node) {
  const { action, arguments: actionArguments, box } = node.dataset;
  return [node.tagName, node.id, node.value, action, actionArguments, box, node.closest("[data-editor]")?.dataset.editor, node.textContent].join();
}

/** Return the prefix of this page's routes. */
function getPageUrl() {
  return shownPageUrl;
}

function getTabButtons() {
  return [...document.querySelectorAll("#tabs [role=tab][data-tab-id]")].filter((button) => button.checkVisibility());
}

function getActiveTab() {
  return getTabButtons().find((button) => button.ariaSelected === "true")?.dataset.tabId;
}

/** Run `tab.action`, or `action` of the active tab. The values of `actionArguments` are scalars or arrays of them.
Resolves when the tab is idle again. */
function runAction(name, actionArguments = {}) {
  const [tab, action] = name.includes(".") ? name.split(".") : [getActiveTab(), name];
  triggersByTab.get(tab)?.(`run_${action}`, actionArguments);
  return waitUntilIdle(tab);
}

async function waitUntilIdle(tab) {
  do await new Promise((resolve) => setTimeout(resolve, TICK_INTERVAL_MS));
  while (hasPendingEvents() || listBusyTabs().includes(tab));
}

function listBusyTabs() {
  return [...document.querySelectorAll("#activity [data-busy-tab]")].map((node) => node.dataset.busyTab);
}

function refreshAllTabs(action) {
  for (const button of getTabButtons()) runAction(`${button.dataset.tabId}.${action}`);
}

/** Follow a link such as `#cases?case=3`. */
function openLink(link) {
  const [tab, query = ""] = link.slice(1).split("?");
  const button = getTabButtons().find((candidate) => candidate.dataset.tabId === tab) ?? getTabButtons()[0];
  const detail = Object.fromEntries(new URLSearchParams(query));
  if (query) runAction(`${button.dataset.tabId}.open_link`, detail);
  button.click();
  document.dispatchEvent(new CustomEvent("scan:link", { detail: { ...detail, tab } }));
  scrollTo(0, 0);
}

function showNotice(message, isError = false) {
  const dismiss = createElement("button", { class: "plain", "data-dismiss": "", "aria-label": "Dismiss" }, "✕");
  const attributes = { class: isError ? "notice error" : "notice", role: isError ? "alert" : "status" };
  document.querySelector("#notice .scan").replaceChildren(createElement("div", attributes, createElement("p", {}, message), dismiss));
}

function showError(message) {
  showNotice(message, true);
}

function downloadFile(url) {
  // The link is attached, so that frame.js sees the click.
  const link = document.body.appendChild(createElement("a", { href: url, download: "" }));
  link.click();
  link.remove();
}

/** A field that the user has entered since the action keeps the focus, or her typing would go to the wrong one. */
function moveFocus(elementId) {
  const isInField = document.activeElement.matches("input:not([type=file]), textarea") && document.activeElement.checkVisibility();
  if (!isInField) document.querySelector(`#${elementId} :is(input, textarea), button#${elementId}`)?.focus();
}

function selectTab(tab) {
  history.replaceState(history.state, "", `#${tab}`);
  runAction(`${tab}.refresh`);
  // Gradio mounts a tab when it is first selected.
  setTimeout(() => document.getElementById(`tab-${tab}`)?.dispatchEvent(new Event("scan:shown", { bubbles: true })));
}

delegateEvent("click", "#tabs [role=tab][data-tab-id]", (button) => selectTab(button.dataset.tabId));

delegateEvent("click", "button[data-action]", (button, event) => {
  const isDoubleClick = event.detail > 1;
  if (isDoubleClick || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  runAction(button.dataset.action, JSON.parse(button.dataset.arguments));
});

delegateEvent("click", ".scan a[href^='#']", (link, event) => {
  event.preventDefault();
  openLink(link.getAttribute("href"));
});

delegateEvent("click", "[data-dismiss]", (button) => button.closest(".notice").remove());

delegateEvent("click", "[data-blur]", (button) => {
  button.ariaChecked = document.body.classList.toggle("blur-photos");
  // In the history entry, so that a reload does not reveal the photos. No patient data is stored.
  history.replaceState({ isBlurred: button.ariaChecked === "true" }, "");
});

delegateEvent("drawn", "#header", (header) => {
  const previousUrl = shownPageUrl;
  shownPageUrl = header.querySelector("[data-page]").dataset.page;
  header.querySelector("[data-blur]").ariaChecked = document.body.classList.contains("blur-photos");
  if (previousUrl && previousUrl !== shownPageUrl) refreshAllTabs("refresh");
});

delegateEvent("drawn", "#notice", (notice) => {
  const { location, focus } = notice.querySelector("[data-reply]").dataset;
  if (location.startsWith("#")) openLink(location);
  else if (location) downloadFile(location);
  if (focus) setTimeout(moveFocus, TICK_INTERVAL_MS, focus);
});

// When a panel shows another record, `data-reveal` changes, and that element is scrolled into view on a narrow screen.
delegateEvent("drawn", ".scan", (panel) => {
  const target = panel.querySelector("[data-reveal]");
  const key = target?.dataset.reveal ?? "";
  if (target && key !== panel.dataset.revealed) {
    setTimeout(() => {
      const { top } = target.getBoundingClientRect();
      if (top < 0 || top > innerHeight / 3) target.scrollIntoView({ block: "start" });
    }, TICK_INTERVAL_MS);
  }
  panel.dataset.revealed = key;
});

function pollServer() {
  tickCount += 1;
  if (hasPendingEvents()) return;
  const busyTabs = listBusyTabs();
  const isPolling = () => [...document.querySelectorAll("[data-poll]")].some((node) => node.checkVisibility());
  if (busyTabs.length) runAction(`${busyTabs[tickCount % busyTabs.length]}.refresh`);
  else if (tickCount % TICKS_PER_POLL === 0 && !document.hidden && isPolling()) runAction("refresh");
}

// Gradio announces no event once it has mounted all components.
const startTimer = setInterval(async () => {
  const buttons = getTabButtons();
  if (!buttons.length || !buttons.every((button) => triggersByTab.has(button.dataset.tabId))) return;
  clearInterval(startTimer);
  document.body.classList.toggle("blur-photos", Boolean(history.state?.isBlurred));
  // Some tabs appear only once the header has said what the user's role is.
  const link = location.hash || "#classify";
  if (!buttons.some((button) => link.startsWith(`#${button.dataset.tabId}`))) await runAction("refresh");
  openLink(link);
  setInterval(pollServer, TICK_INTERVAL_MS);
}, TICK_INTERVAL_MS / 4);

addEventListener("hashchange", () => openLink(location.hash || "#"));
addEventListener("pagehide", () => shownPageUrl && navigator.sendBeacon(`${shownPageUrl}close`));
