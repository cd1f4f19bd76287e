/* Connects the map to the server. Plotly is large, so it is loaded when the map is first needed. */
const MAP_LOAD_DELAY_MS = 30;
let plotlyPromise;
let pendingMapLink;
let mapLoadVersion = 0;

function loadPlotly() {
  return (plotlyPromise ??= new Promise((resolve, reject) => {
    const onerror = () => {
      plotlyPromise = undefined;
      reject(new Error("The map could not be loaded."));
    };
    document.head.append(createElement("script", { src: "scan/plotly.js", onload: resolve, onerror }));
  }));
}

async function fetchMapJson(path, parameters = {}) {
  const response = await fetch(`${getPageUrl()}map/${path}?${new URLSearchParams(parameters)}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Return the `source` of a `SkinMap` for the library that is open now. */
function createMapSource(data, credits) {
  const pageUrl = getPageUrl();
  const fetchOrReport = (path, parameters) => fetchMapJson(path, parameters).catch((error) => (showError(error.message), []));
  const source = {
    credits,
    getImageUrl: (point, isLarge) => (point.kind !== "atlas" || point.index in source.credits) && `${pageUrl}picture?of=${point.id}${isLarge ? "&large=1" : ""}`,
    getCredit: (point) => point.kind === "atlas" && source.credits[point.index],
    fetchNeighbors: (point) => fetchOrReport("neighbors", { point: point.id }),
    fetchTaughtSubClusters: (condition) => fetchOrReport("taught-sub-clusters", { condition }),
    fetchTaughtAccuracy: (condition) => fetchMapJson("taught-accuracy", { condition }),
  };
  if (data.may_rename) source.renameSubCluster = (cluster, name) => runAction("map.rename_cluster", { atlas: data.atlas.identity, cluster, name });
  return source;
}

/** Fetch and draw the map. Of overlapping calls, only the last draws. */
async function loadMap() {
  const root = document.getElementById("skin-map");
  if (!root || !getPageUrl()) return;
  const version = ++mapLoadVersion;
  root.ariaBusy = true;
  root.dataset.pageUrl = getPageUrl();
  // Following a link fires several events in a row, which need only one request.
  await new Promise((resolve) => setTimeout(resolve, MAP_LOAD_DELAY_MS));
  try {
    if (version !== mapLoadVersion) return;
    const [data, credits] = await Promise.all([fetchMapJson("data"), fetchMapJson("credits"), loadPlotly()]);
    if (version !== mapLoadVersion) return;
    root.map ??= new SkinMap(root);
    root.map.source = createMapSource(data, credits);
    await root.map.setData(data, pendingMapLink);
  } catch (error) {
    showError(error.message);
  }
  if (version === mapLoadVersion) [pendingMapLink, root.ariaBusy] = [undefined, false];
}

/** Show newly downloaded photos on the plot. The side panel is left as it is, because the user may be reading it. */
async function refreshMapPhotos() {
  const map = document.getElementById("skin-map")?.map;
  if (!map?.root.checkVisibility()) return;
  map.source.credits = await fetchMapJson("credits");
  if (map.detail?.hasThumbnails) map.refreshOverlay();
}

delegateEvent("pointerover", '[role=tab][data-tab-id=map], a[href^="#map"]', () => loadPlotly().catch(() => {}));
delegateEvent("scan:shown", "#tab-map", loadMap);
// The map's host is drawn after the tab is first shown, and again when the page opens another library.
delegateEvent("drawn", "#tab-map, #header", () => {
  const root = document.getElementById("skin-map");
  if (root?.checkVisibility() && root.dataset.pageUrl !== getPageUrl()) setTimeout(loadMap);
});
document.addEventListener("scan:link", ({ detail }) => {
  if (detail.tab !== "map") return;
  pendingMapLink = detail;
  loadMap();
});
