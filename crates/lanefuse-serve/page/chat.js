// The chat: its form, the answer that runs, and which conversation is open.

import * as conversations from "./conversations.js";
import { byId, notify } from "./dom.js";
import { generate } from "./generate.js";
import { showConversations } from "./sidebar.js";
import { follow, showMessages, startTranscript } from "./transcript.js";

/**
 * @import {Conversation, Message} from "./conversations.js"
 * @import {Model} from "./generate.js"
 */

const STORAGE_IS_FULL = "The browser's storage is full or turned off, so this is not kept yet. Delete some conversations.";

const input = byId("message", HTMLTextAreaElement);
const [sendButton, stopButton] = ["send", "stop"].map((it) => byId(it, HTMLButtonElement));

let current = conversations.begin();
/** @type {{abort: AbortController, finished: Promise<void>} | null} */
let running = null;

function showList() {
  showConversations(current, { open, remove });
}

function show() {
  showMessages(current.messages);
  showList();
}

function save() {
  if (!conversations.save()) notify(STORAGE_IS_FULL);
  showList();
}

/** Ends once what has come of the answer is kept. */
async function stop() {
  running?.abort.abort();
  await running?.finished;
}

/** @param {Conversation} [conversation] Without one, a new one begins. */
async function open(conversation) {
  await stop();
  current = conversations.all().find((it) => it.id === conversation?.id) ?? conversations.begin();
  show();
  input.focus();
}

/** @param {Conversation} conversation */
async function remove(conversation) {
  if (conversation.id === current.id) {
    await stop();
    conversations.remove(current);
    await open();
  } else {
    conversations.remove(conversation);
  }
  // There may be room now.
  notify("");
  save();
}

/**
 * @param {Model} model
 * @param {Record<string, number>} settings
 * @param {AbortSignal} signal
 */
async function send(model, settings, signal) {
  const text = input.value;
  /** @type {Message[]} */
  const [question, answer] = [{ role: "user", pieces: [{ text }] }, { role: "assistant", pieces: [] }];
  // Another tab may have gone on with it.
  current = conversations.all().find((it) => it.id === current.id && it.changed > current.changed) ?? current;
  const history = [...current.messages, question];
  const messages = [...history, answer];
  input.value = "";
  notify("");
  showMessages(messages);
  const stopFollowing = follow(answer);
  try {
    await generate(model, history, answer, settings, signal, () => conversations.change(current, messages));
  } catch (error) {
    if (!signal.aborted) notify(error);
  }
  stopFollowing();
  if (current.messages === messages) return save();
  // Nothing came, so the question goes back to be changed.
  input.value = text + input.value;
  show();
}

/** @param {boolean} isRunning */
function showRunning(isRunning) {
  if (document.activeElement === (isRunning ? sendButton : stopButton)) input.focus();
  [sendButton.hidden, stopButton.hidden] = [isRunning, !isRunning];
}

/** @param {Model} model */
function submit(model) {
  const form = byId("settings", HTMLFormElement);
  if (running) return;
  if (!form.checkValidity()) {
    byId("sampling", HTMLDetailsElement).open = true;
    return void form.reportValidity();
  }
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  const settings = Object.fromEntries(filled.map(([name, value]) => [name, Number(value)]));
  const abort = new AbortController();
  showRunning(true);
  const finished = send(model, settings, abort.signal).catch(notify).finally(() => {
    running = null;
    showRunning(false);
  });
  running = { abort, finished };
}

/** @param {Model | null} model */
export function startChat(model) {
  const composer = byId("composer", HTMLFormElement);
  if (!model) input.placeholder = "Start the server with --model to chat";
  else if (!model.has_chat_template) input.placeholder = "Write a text for the model to continue";
  input.disabled = sendButton.disabled = !model;
  composer.onsubmit = (event) => {
    event.preventDefault();
    if (model) submit(model);
  };
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  };
  stopButton.onclick = stop;
  addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && stop());
  byId("new-conversation", HTMLElement).onclick = () => open();
  addEventListener("storage", showList);
  addEventListener("pagehide", conversations.save);

  const narrow = matchMedia("(max-width: 860px)");
  const fold = () => ["sidebar", "sampling"].forEach((it) => (byId(it, HTMLDetailsElement).open = !narrow.matches));
  narrow.onchange = fold;
  fold();
  current = conversations.all()[0] ?? current;
  startTranscript();
  show();
}
