/* Adapts the page to a cross-site iframe, as on a Hugging Face Space. The server includes it only there. */
(() => {
  if (window.top === window) return;
  const NOTICE_SELECTOR = "[role=alert], [role=status], dialog[open]";
  const BLOB_LIFETIME_MS = 60_000;

  async function openDocument(url) {
    const tab = window.open("", "_blank"); // Before the first await, while the click still permits a pop-up.
    const response = await fetch(url);
    const content = await response.text();
    if (response.headers.get("Content-Type").startsWith("text/html")) {
      tab.document.write(content);
      tab.document.close();
    } else {
      tab.document.body.textContent = content;
    }
  }

  async function downloadFile(url) {
    const response = await fetch(url);
    if (!response.ok) return alert(await response.text());
    const download = /filename="(.+)"/.exec(response.headers.get("Content-Disposition"))?.[1] ?? "";
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), BLOB_LIFETIME_MS);
  }

  // A new tab's or a download's request lacks the iframe's partitioned cookie, so the iframe fetches the content.
  document.addEventListener("click", (event) => {
    const link = event.target.closest?.("a[target=_blank], a[download]");
    if (!link?.href.startsWith(`${location.origin}/`)) return;
    event.preventDefault();
    (link.hasAttribute("download") ? downloadFile : openDocument)(link.href);
  });

  /** Resolves to the part of this iframe that is inside the parent's viewport. */
  function measureVisibleRect() {
    const probe = document.body.appendChild(document.createElement("div"));
    probe.style.cssText = "position: fixed; inset: 0; pointer-events: none";
    return new Promise((resolve) => {
      new IntersectionObserver(([entry], observer) => {
        observer.disconnect();
        probe.remove();
        resolve(entry.intersectionRect);
      }).observe(probe);
    });
  }

  /** The iframe grows to the page's height, so an element that is fixed to it may be outside the parent's viewport. */
  async function moveIntoViewport(notice) {
    let anchor = notice;
    while (anchor && !["fixed", "sticky"].includes(getComputedStyle(anchor).position)) anchor = anchor.parentElement;
    if (!anchor) return;
    const visible = await measureVisibleRect();
    if (!visible.height) return;
    anchor.style.translate = "";
    const { top, bottom } = anchor.getBoundingClientRect();
    anchor.style.translate = `0 ${Math.max(visible.top - top, Math.min(0, visible.bottom - bottom))}px`;
  }

  new MutationObserver((mutations) => {
    for (const { type, target, addedNodes } of mutations) {
      for (const node of type === "attributes" ? [target] : addedNodes) {
        const notice = node.matches?.(NOTICE_SELECTOR) ? node : node.querySelector?.(NOTICE_SELECTOR);
        if (notice) moveIntoViewport(notice);
      }
    }
  }).observe(document.documentElement, { subtree: true, childList: true, attributeFilter: ["open"] });
})();
