/* Keeps the page and its work through a lost connection, an expired sign-in or a restart of the server.

When one of its requests fails, Gradio stops sending events and reloads the page, which loses typed text. Its
requests therefore pass through `sendEvent`, one at a time, and never fail. */
const nativeFetch = window.fetch.bind(window);
const filesByUploadKey = new Map();
const pendingEvents = new Set();
let lastResponse = Promise.resolve();
let restartCount = 0;

function hasPendingEvents() {
  return pendingEvents.size > 0;
}

function getDependency(event) {
  return window.gradio_config.dependencies.find(({ id }) => id === event.fn_index);
}

/** Resolves to the response's body, or to an empty one. */
async function sendEvent(url, options, event, restartCountAtStart) {
  // After a restart the event is dropped, because the work that it refers to has to be restored first.
  while (restartCount === restartCountAtStart) {
    try {
      const response = await nativeFetch(url, { ...options, body: JSON.stringify(event) });
      if (response.ok) return await response.json();
    } catch {
      // Handled below, like an error status.
    }
    if (!(await window.scanServer.waitForConnection())) {
      showError("That did not reach SCAN. Your work is kept: please try again.");
      if (!getDependency(event).api_name.endsWith(".redraw")) refreshAllTabs("redraw");
      break;
    }
  }
  return { data: [] };
}

/** Gradio reads the fields when an event is triggered. Give waiting events the values that `updates` set since.

A guard field keeps its old value, because it says what the user saw when she triggered the event. */
function updatePendingEvents(finishedEvent, updates) {
  const { components } = window.gradio_config;
  const isGuard = (id) => components.find((component) => component.id === id).props.elem_classes?.includes("guard");
  const { outputs } = getDependency(finishedEvent);
  for (const event of pendingEvents) {
    getDependency(event).inputs.forEach((id, index) => {
      const value = updates[outputs.indexOf(id)]?.value;
      if (value !== undefined && !isGuard(id)) event.data[index] = value;
    });
  }
}

window.fetch = (url, options) => {
  if (!String(url).includes("/gradio_api/run/")) return nativeFetch(url, options);
  const event = JSON.parse(options.body);
  const restartCountAtStart = restartCount;
  pendingEvents.add(event);
  document.body.ariaBusy = true;
  return (lastResponse = lastResponse.then(async () => {
    const body = await sendEvent(url, options, event, restartCountAtStart);
    pendingEvents.delete(event);
    updatePendingEvents(event, body.data);
    document.body.ariaBusy = hasPendingEvents();
    // With the body already parsed, Gradio applies it before any other event can read the fields.
    return Object.assign(new Response(), { json: async () => body });
  }));
};

/** Return what the panels need after a restart. See the `restore_point` macro. */
function listRestorePoints() {
  return [...document.querySelectorAll("[data-restore]")].map((node) => JSON.parse(node.dataset.restore));
}

/** Keep an upload's files for as long as a panel refers to it. The last few may not have been rendered yet. */
function rememberUpload(key, files) {
  const neededKeys = new Set(listRestorePoints().flatMap((point) => point.uploads));
  for (const oldKey of [...filesByUploadKey.keys()].slice(0, -3)) {
    if (!neededKeys.has(oldKey)) filesByUploadKey.delete(oldKey);
  }
  filesByUploadKey.set(key, files);
}

function listEventNames(config) {
  return config.dependencies.map((event) => event.api_name).join();
}

document.addEventListener("scan:reconnected", async ({ detail: { restarted } }) => {
  if (!restarted) return refreshAllTabs("redraw");
  restartCount += 1;
  const restorePoints = listRestorePoints();
  // Events are identified by index, so this page cannot talk to another version of SCAN.
  const config = await (await nativeFetch("config")).json();
  if (listEventNames(config) !== listEventNames(window.gradio_config)) return location.reload();
  for (const { action, uploads, ...actionArguments } of restorePoints) {
    const files = uploads.flatMap((key) => filesByUploadKey.get(key) ?? []);
    if (files.length) await uploadAndRunAction(action, files, actionArguments);
  }
  refreshAllTabs("redraw");
  showNotice("SCAN was restarted. Your work is kept; repeat your last step if it has not taken effect.");
});
