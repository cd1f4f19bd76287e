/* Files that are chosen, dropped, pasted or taken with the camera. A file here is `[path, File]`. */
async function uploadAndRunAction(action, files, actionArguments = {}) {
  const progress = createElement("p", { class: "muted", role: "status" }, "Sending…");
  document.getElementById("status-bar").append(createElement("div", { class: "scan sending" }, progress));
  try {
    const upload = await window.scanServer.uploadFiles(files, (fraction) => {
      progress.textContent = `Sending ${formatCount(files.length, "file")}: ${Math.round(100 * fraction)}%`;
    });
    rememberUpload(upload, files);
    runAction(action, { ...actionArguments, upload });
  } catch (error) {
    showError(error.message);
  } finally {
    progress.parentElement.remove();
  }
}

/** Send files to the zone's `data-drop` action. If the zone has `data-ask`, the user chooses the action. */
async function receiveFiles(zone, files, { mayAsk = false } = {}) {
  if (!files.length) return;
  const tab = getActiveTab();
  const action = mayAsk && zone.dataset.ask ? await askQuestion(...JSON.parse(zone.dataset.ask)) : zone.dataset.drop;
  if (action) await uploadAndRunAction(`${tab}.${action}`, files);
}

async function listEntryFiles(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((resolve, reject) => entry.file(resolve, reject))]];
  const reader = entry.createReader();
  const files = [];
  for (let entries; (entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    files.push(await Promise.all(entries.map(listEntryFiles)));
  }
  return files.flat(2);
}

function pairWithPaths(fileList) {
  return [...fileList].map((file) => [file.webkitRelativePath || file.name, file]);
}

/** Return the zone under the pointer, or else the first visible one, so that a drop anywhere is received. */
function findDropZone(event) {
  return event.target.closest?.("[data-drop]") ?? [...document.querySelectorAll("[data-drop]")].find((zone) => zone.checkVisibility());
}

delegateEvent("change", "[data-drop] input[type=file]", (input) => {
  receiveFiles(input.closest("[data-drop]"), pairWithPaths(input.files));
  input.value = "";
});

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    findDropZone(event)?.classList.toggle("over", type === "dragover");
  });
}

document.addEventListener("drop", async (event) => {
  const zone = findDropZone(event);
  const fileLists = [...event.dataTransfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => (item.webkitGetAsEntry() ? listEntryFiles(item.webkitGetAsEntry()) : pairWithPaths([item.getAsFile()])));
  if (zone) receiveFiles(zone, (await Promise.all(fileLists)).flat(), { mayAsk: true });
});

document.addEventListener("paste", (event) => {
  const zone = findDropZone(event);
  if (zone) receiveFiles(zone, pairWithPaths(event.clipboardData.files), { mayAsk: true });
});

delegateEvent("click", "[data-camera]", async (button) => {
  const zone = button.closest("[data-drop]");
  // A phone's camera app focuses better, and does not require HTTPS.
  if (matchMedia("(pointer: coarse)").matches || !navigator.mediaDevices) {
    const onchange = (event) => receiveFiles(zone, pairWithPaths(event.target.files));
    return createElement("input", { type: "file", accept: "image/*", capture: "environment", onchange }).click();
  }
  try {
    const stream = await navigator.mediaDevices.getUserMedia({ video: { width: { ideal: 4096 } } });
    const video = Object.assign(createElement("video", { autoplay: "", playsinline: "" }), { srcObject: stream });
    const capturePhoto = () => {
      const canvas = createElement("canvas", { width: video.videoWidth, height: video.videoHeight });
      canvas.getContext("2d").drawImage(video, 0, 0);
      canvas.toBlob((photo) => photo && receiveFiles(zone, [["camera.jpg", photo]]), "image/jpeg", 0.95);
      dialog.close();
    };
    const dialog = openDialog(
      createElement("div", { class: "pair" }, createElement("figure", {}, video)),
      createElement("div", { class: "row end" }, createElement("button", { class: "primary", onclick: capturePhoto }, "Take the photo"), createCloseButton("Cancel")),
    );
    dialog.addEventListener("close", () => stream.getTracks().forEach((track) => track.stop()));
  } catch (error) {
    showError(`The camera cannot be used: ${error.message}.`);
  }
});
