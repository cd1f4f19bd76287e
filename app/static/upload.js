/* The client of app/web/uploads.py. A file here is `[path, File]`. */
(() => {
  const MAX_BATCH_FILES = 100;
  const MAX_BATCH_BYTES = 32_000_000;

  function splitIntoBatches(files) {
    const batches = [];
    for (const [path, file] of files) {
      const last = batches.at(-1);
      if (!last || last.files.length === MAX_BATCH_FILES || last.size + file.size > MAX_BATCH_BYTES) {
        batches.push({ files: [], size: 0 });
      }
      batches.at(-1).files.push([path, file]);
      batches.at(-1).size += file.size;
    }
    return batches;
  }

  /** Uses XMLHttpRequest, because `fetch` reports no upload progress. */
  function sendBatch(files, key, onProgress) {
    const body = new FormData();
    for (const [path, file] of files) body.append("files", file, path);
    const request = new XMLHttpRequest();
    return new Promise((resolve, reject) => {
      request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
      request.onload = () => (request.status === 200 ? resolve(request.responseText) : reject(new Error(request.responseText)));
      request.onerror = () => reject(new Error("The files could not be sent. They may have been moved, or be too large."));
      request.open("POST", `scan/upload?key=${key}`);
      request.send(body);
    });
  }

  async function sendBatches(batches, onProgress) {
    const totalBytes = batches.reduce((sum, batch) => sum + batch.size, 0) || 1;
    let key = "";
    let sentBytes = 0;
    for (const batch of batches) {
      key = await sendBatch(batch.files, key, (fraction) => onProgress((sentBytes + fraction * batch.size) / totalBytes));
      sentBytes += batch.size;
    }
    return key;
  }

  /** Resolves to the upload's key. Starts again after a lost connection, a restart or an expired sign-in. */
  async function uploadFiles(files, onProgress = () => {}) {
    const batches = splitIntoBatches(files);
    while (true) {
      try {
        return await sendBatches(batches, onProgress);
      } catch (error) {
        if (!(await window.scanServer.waitForConnection())) throw error;
      }
    }
  }

  window.scanServer = { ...window.scanServer, uploadFiles };
})();
