// Requests to the server, with the API key if it wants one.

import { byId } from "./dom.js";

/** Only in memory, so that it ends with the page. */
let key = "";

async function askForKey() {
  const dialog = byId("key-dialog", HTMLDialogElement);
  if (!dialog.open) dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  // Escape skips the form's check, and a header cannot hold every text.
  const field = byId("key", HTMLInputElement);
  key = field.validity.valid ? field.value.trim() : "";
}

/**
 * Throws the server's own message for anything but success.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options = {}) {
  for (;;) {
    const headers = { "Content-Type": "application/json", Authorization: `Bearer ${key}` };
    const response = await fetch(path, { ...options, headers }).catch((error) => {
      throw options.signal?.aborted ? error : new Error("The server does not answer.");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
    }
    await askForKey();
  }
}

/** @param {string} path */
export async function getJson(path) {
  return (await request(path)).json();
}

/**
 * The objects of a stream of server-sent events.
 * @param {Response} response
 * @returns {AsyncGenerator<any>}
 */
export async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part; (part = (await reader?.read())?.value) !== undefined; ) {
    const lines = (unfinished + part).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((it) => it.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The answer broke off.");
}
