// The list of conversations.

import { all, textOf } from "./conversations.js";
import { byId, make } from "./dom.js";

/** @import {Conversation} from "./conversations.js" */

const TITLE_LENGTH = 80;

const list = byId("conversations", HTMLElement);

/**
 * The focus stays on its button or, if that is gone, in its place.
 * @param {HTMLElement[]} entries
 */
function replaceEntries(entries) {
  const buttons = () => [...list.querySelectorAll("button")];
  const at = buttons().findIndex((it) => it === document.activeElement);
  const focused = buttons()[at];
  list.replaceChildren(...entries);
  if (!focused) return;
  const same = buttons().find((it) => it.value === focused.value);
  (same ?? buttons()[at] ?? byId("new-conversation", HTMLElement)).focus();
}

/**
 * @param {Conversation} current
 * @param {Record<"open" | "remove", (conversation: Conversation) => void>} actions
 */
export function showConversations(current, { open, remove }) {
  const entries = all().map((conversation) => {
    const title = textOf(conversation.messages[0]).slice(0, TITLE_LENGTH);
    const [opener, remover] = [make("button", "", title), make("button", "", "×")];
    [opener.value, remover.value] = [`open ${conversation.id}`, `remove ${conversation.id}`];
    if (conversation.id === current.id) opener.ariaCurrent = "true";
    opener.onclick = () => open(conversation);
    remover.ariaLabel = `Delete ${title}`;
    remover.onclick = () => confirm(`Delete “${title}”?`) && remove(conversation);
    return make("li", "", opener, remover);
  });
  replaceEntries(entries);
}
