// The messages of the open conversation, and the choice of a token among them.

import { byId, make } from "./dom.js";
import { showStatistics } from "./statistics.js";

/** @import {Message, Piece} from "./conversations.js" */

/** Within this many pixels of its end, the list follows new text. */
const NEAR_THE_END = 40;

const list = byId("messages", HTMLElement);

/** @param {Piece} piece */
function tokenOf(piece) {
  return make("span", piece.drawn ? "token" : "", piece.text);
}

/**
 * Adds what the element lacks of its message.
 * @param {Element} element
 * @param {Message} message
 */
function fill(element, message) {
  message.pieces.slice(element.childElementCount).forEach((it) => element.append(tokenOf(it)));
  element.classList.toggle("cut-short", message.is_cut_short === true);
}

/** @param {Message} message */
function elementOf(message) {
  const element = make("div", `message ${message.role}`);
  fill(element, message);
  if (message.role === "user") return element;

  const place = (/** @type {unknown} */ token) => [...element.children].findIndex((it) => it === token);
  const choose = (/** @type {number} */ at) => {
    if (!element.children[at]) return;
    list.querySelector(".chosen")?.classList.remove("chosen");
    element.children[at].classList.add("chosen");
    element.children[at].scrollIntoView({ block: "nearest" });
    showStatistics(message, at);
  };
  element.tabIndex = 0;
  element.onclick = (event) => choose(place(event.target));
  element.onkeydown = (event) => {
    const [at, last] = [place(element.querySelector(".chosen")), element.childElementCount - 1];
    const next = { ArrowLeft: at < 0 ? last : at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(next);
  };
  return element;
}

function scrollToTheEnd() {
  list.scrollTop = list.scrollHeight;
}

/** @param {Message[]} messages */
export function showMessages(messages) {
  list.replaceChildren(...messages.map(elementOf));
  scrollToTheEnd();
  showStatistics(messages.findLast((it) => it.role === "assistant"));
}

/**
 * Shows the last message as it grows, once a frame: a layout for each token would freeze the page.
 * @param {Message} answer
 * @returns The function that ends this. It shows the rest, since a hidden tab gets no frames.
 */
export function follow(answer) {
  const element = list.children[list.childElementCount - 1];
  const catchUp = () => {
    const isFollowing = list.scrollHeight - list.scrollTop - list.clientHeight < NEAR_THE_END;
    fill(element, answer);
    if (isFollowing) scrollToTheEnd();
    if (!list.querySelector(".chosen")) showStatistics(answer);
  };
  let frame = requestAnimationFrame(function onFrame() {
    if (element.childElementCount < answer.pieces.length) catchUp();
    frame = requestAnimationFrame(onFrame);
  });
  list.ariaBusy = "true";
  return () => {
    cancelAnimationFrame(frame);
    catchUp();
    list.ariaBusy = "false";
  };
}

export function startTranscript() {
  // The list cannot scroll while another view is shown.
  let wasHidden = list.clientHeight === 0;
  new ResizeObserver(() => {
    if (wasHidden) scrollToTheEnd();
    wasHidden = list.clientHeight === 0;
  }).observe(list);
}
