/* Fills each `[data-download-status]` with download_status.html, and polls it while a download runs. */
const DOWNLOAD_POLL_INTERVAL_MS = 1500;
const MAP_PHOTO_REFRESH_INTERVAL_MS = 10_000;
let downloadPollTimer;
let downloadStatusVersion = 0;
let mapPhotosRefreshedAt = 0;

async function refreshDownloadStatus() {
  clearTimeout(downloadPollTimer);
  const version = ++downloadStatusVersion;
  const hosts = [...document.querySelectorAll("[data-download-status]")].filter((host) => host.parentElement.checkVisibility());
  if (!hosts.length || !getPageUrl()) return;
  const response = await fetch(`${getPageUrl()}map/download-status`).catch(() => undefined);
  if (!response?.ok) return;
  const card = new DOMParser().parseFromString(await response.text(), "text/html").body.firstElementChild;
  if (version !== downloadStatusVersion) return;
  const isRunning = "running" in card.dataset;
  const hasStateChanged = hosts.some((host) => host.firstElementChild && host.firstElementChild.dataset.state !== card.dataset.state);
  for (const host of hosts) {
    host.hidden = "hideComplete" in host.dataset && "complete" in card.dataset;
    const copy = card.cloneNode(true);
    if (isRunning && host.firstElementChild?.dataset.state === card.dataset.state) {
      host.querySelector(".download-progress").replaceWith(copy.querySelector(".download-progress"));
    } else if (!copy.isEqualNode(host.firstElementChild)) {
      const hadFocus = host.contains(document.activeElement);
      host.replaceChildren(copy);
      if (hadFocus) host.querySelector("button, input")?.focus();
    }
  }
  if (isRunning) downloadPollTimer = setTimeout(refreshDownloadStatus, DOWNLOAD_POLL_INTERVAL_MS);
  if (hasStateChanged || (isRunning && Date.now() - mapPhotosRefreshedAt > MAP_PHOTO_REFRESH_INTERVAL_MS)) {
    mapPhotosRefreshedAt = Date.now();
    await refreshMapPhotos();
  }
}

delegateEvent("change", "[data-open-licenses]", (checkbox) => {
  runAction("map.set_licenses", { licenses: checkbox.checked ? "open" : "all" });
  // The checkbox shows the saved setting, also if the action is refused.
  checkbox.checked = checkbox.defaultChecked;
});

// The notice is drawn when an action ends.
delegateEvent("drawn", "#tab-map, #tab-classify, #header, #notice", () => setTimeout(refreshDownloadStatus));
delegateEvent("scan:shown", "#tab-map, #tab-classify", refreshDownloadStatus);
document.addEventListener("scan:reconnected", refreshDownloadStatus);
