// The chat: its list of conversations, its messages and its form.

import * as conversations from "./conversations.js";
import { byId, make, notify } from "./dom.js";
import { generate } from "./generate.js";
import { showStatistics } from "./statistics.js";

/**
 * @import {Conversation, Message, Piece} from "./conversations.js"
 * @import {Model} from "./generate.js"
 */

/** Within this many pixels of its end, the list follows new text. */
const NEAR_THE_END = 40;

const messages = byId("messages", HTMLElement);
const input = byId("message", HTMLTextAreaElement);
const [sendButton, stopButton] = ["send", "stop"].map((it) => byId(it, HTMLButtonElement));

let current = conversations.begin();
/** @type {{abort: AbortController, finished: Promise<void>} | null} */
let running = null;

/** @param {Piece} piece */
function tokenOf(piece) {
  return make("span", piece.drawn ? "token" : "", piece.text);
}

/** @param {Message} message */
function elementOf(message) {
  const element = make("div", `message ${message.role}`);
  message.pieces.forEach((it) => element.append(tokenOf(it)));
  if (message.role === "user") return element;

  const place = (/** @type {unknown} */ token) => [...element.children].findIndex((it) => it === token);
  const choose = (/** @type {number} */ at) => {
    if (!element.children[at]) return;
    messages.querySelector(".chosen")?.classList.remove("chosen");
    element.children[at].classList.add("chosen");
    element.children[at].scrollIntoView({ block: "nearest" });
    showStatistics(message, at);
  };
  element.tabIndex = 0;
  element.onclick = (event) => choose(place(event.target));
  element.onkeydown = (event) => {
    const [at, last] = [place(element.querySelector(".chosen")), message.pieces.length - 1];
    const next = { ArrowLeft: at < 0 ? last : at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(next);
  };
  return element;
}

function showList() {
  const entries = conversations.all().map((conversation) => {
    const title = conversations.textOf(conversation.messages[0]).slice(0, 80);
    const [opener, remover] = [make("button", "", title), make("button", "", "×")];
    if (conversation.id === current.id) opener.ariaCurrent = "true";
    opener.onclick = () => open(() => conversations.all().find((it) => it.id === conversation.id));
    remover.ariaLabel = `Delete ${title}`;
    remover.onclick = () =>
      open(() => {
        conversations.remove(conversation);
        return conversation.id === current.id ? undefined : current;
      });
    return make("li", "", opener, remover);
  });
  byId("conversations", HTMLElement).replaceChildren(...entries);
}

function show() {
  messages.replaceChildren(...current.messages.map(elementOf));
  messages.scrollTop = messages.scrollHeight;
  showStatistics(current.messages.findLast((it) => it.role === "assistant"));
  showList();
}

/** @param {() => Conversation | undefined} choose Runs once any answer is stopped and kept. Without one, a new one begins. */
async function open(choose) {
  running?.abort.abort();
  await running?.finished;
  current = choose() ?? conversations.begin();
  show();
  input.focus();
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
  current.messages = [...history, answer];
  input.value = "";
  notify("");
  show();
  const element = messages.lastElementChild;
  try {
    for await (const piece of generate(model, history, answer, settings, signal)) {
      const isFollowing = messages.scrollHeight - messages.scrollTop - messages.clientHeight < NEAR_THE_END;
      element?.append(tokenOf(piece));
      if (isFollowing) messages.scrollTop = messages.scrollHeight;
      if (!messages.querySelector(".chosen")) showStatistics(answer);
    }
  } catch (error) {
    if (!signal.aborted) notify(error);
  }
  if (answer.seconds_to_first === undefined) {
    // Nothing came, so the question goes back to be changed.
    current.messages = history.slice(0, -1);
    input.value = text + input.value;
    return show();
  }
  if (!messages.querySelector(".chosen")) showStatistics(answer);
  conversations.save(current);
  showList();
}

/** @param {boolean} isRunning */
function showRunning(isRunning) {
  if (document.activeElement === (isRunning ? sendButton : stopButton)) input.focus();
  [sendButton.hidden, stopButton.hidden] = [isRunning, !isRunning];
  messages.ariaBusy = String(isRunning);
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
    if (event.key === "Escape") running?.abort.abort();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  };
  stopButton.onclick = () => running?.abort.abort();
  byId("new-conversation", HTMLElement).onclick = () => open(() => undefined);
  addEventListener("storage", showList);
  addEventListener("pagehide", () => running && conversations.save(current));

  const narrow = matchMedia("(max-width: 860px)");
  const fold = () => ["sidebar", "sampling"].forEach((it) => (byId(it, HTMLDetailsElement).open = !narrow.matches));
  narrow.onchange = fold;
  fold();
  current = conversations.all()[0] ?? current;
  show();
}
