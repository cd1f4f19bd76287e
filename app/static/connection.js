/* Detects a lost connection, a server restart or an expired sign-in, and recovers without reloading the page. */
(() => {
  const POLL_INTERVAL_MS = 5000;
  const RETRY_INTERVAL_MS = 1000;
  const PROBE_TIMEOUT_MS = 15000;
  let lastSession = null;
  let pendingCheck = null;

  const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

  /** Resolves to `{session}` if connected, `{signInFields}` if a sign-in is required, and `{}` if unreachable. */
  async function probeServer() {
    try {
      const response = await fetch("scan/session", { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
      if (response.status === 401) return { signInFields: await response.text() };
      return response.ok ? { session: await response.json() } : {};
    } catch {
      return {};
    }
  }

  function setBannerVisible(isVisible) {
    const banner = document.getElementById("scan-connection");
    if (!isVisible) return banner?.remove();
    if (banner) return;
    const textContent = "SCAN cannot be reached. Leave this page open: it will carry on when the connection is back.";
    document.body.prepend(Object.assign(document.createElement("p"), { id: "scan-connection", role: "alert", textContent }));
  }

  async function submitSignIn(form) {
    const message = form.querySelector("[role=alert]");
    try {
      const body = new URLSearchParams(new FormData(form));
      const response = await fetch("./", { method: "POST", body, redirect: "manual" });
      if (response.type === "opaqueredirect") return;
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      message.textContent = page.querySelector("[role=alert]").textContent;
    } catch {
      message.textContent = "SCAN cannot be reached. Try again in a moment.";
    }
    message.hidden = false;
  }

  function showSignInDialog(fieldsHtml) {
    if (document.getElementById("scan-sign-in")) return;
    const dialog = Object.assign(document.createElement("dialog"), { id: "scan-sign-in", className: "scan" });
    dialog.innerHTML = `<form class="stack"><h2>Sign in again</h2><p class="muted">Your work is kept.</p>${fieldsHtml}</form>`;
    dialog.setAttribute("closedby", "none");
    dialog.addEventListener("close", () => dialog.remove());
    dialog.addEventListener("submit", (event) => {
      event.preventDefault();
      event.stopPropagation();
      submitSignIn(event.target);
    });
    document.body.appendChild(dialog).showModal();
  }

  async function recoverConnection() {
    let wasInterrupted = false;
    let status;
    while (!(status = await probeServer()).session) {
      wasInterrupted = true;
      setBannerVisible(!status.signInFields);
      if (status.signInFields) showSignInDialog(status.signInFields);
      await sleep(RETRY_INTERVAL_MS);
    }
    if (lastSession && lastSession.user !== status.session.user) {
      // The page shows another person's work, so the dialog covers it until the reload.
      location.reload();
      return new Promise(() => {});
    }
    const restarted = lastSession !== null && lastSession.run !== status.session.run;
    lastSession = status.session;
    setBannerVisible(false);
    document.getElementById("scan-sign-in")?.close();
    if (wasInterrupted || restarted) document.dispatchEvent(new CustomEvent("scan:reconnected", { detail: { restarted } }));
    return wasInterrupted || restarted;
  }

  /** Resolves once requests succeed: to `true` if that took a recovery, and to `false` if they already did. */
  function waitForConnection() {
    return (pendingCheck ??= recoverConnection().finally(() => (pendingCheck = null)));
  }

  document.addEventListener("click", async (event) => {
    if (!event.target.closest?.("[data-sign-out]")) return;
    await waitForConnection();
    await fetch("sign-out", { method: "POST" });
    location.reload();
  });

  window.scanServer = { ...window.scanServer, waitForConnection };
  setInterval(() => document.hidden || waitForConnection(), POLL_INTERVAL_MS);
  for (const type of ["focus", "offline"]) window.addEventListener(type, waitForConnection);
  waitForConnection();
})();
