// The conversations in the browser's storage. Each has an entry of its own, so that two tabs do not
// overwrite each other's.

/**
 * @typedef {[text: string, probability: number]} Candidate
 * @typedef {{text: string, drawn?: Candidate, candidates?: Candidate[]}} Piece
 * @typedef {{role: "user" | "assistant", pieces: Piece[], seconds_to_first?: number, tokens_per_second?: number}} Message
 * @typedef {{format: 1, id: string, changed: number, messages: Message[]}} Conversation
 */

const PREFIX = "lanefuse.conversation.";

/** @returns {Conversation} */
export function begin() {
  return { format: 1, id: crypto.getRandomValues(new Uint32Array(2)).join("-"), changed: 0, messages: [] };
}

/** @param {Message} message */
export function textOf(message) {
  return message.pieces.map((it) => it.text).join("");
}

/**
 * What cannot be read is left where it is, for a later version.
 * @param {string} key
 * @returns {Conversation[]}
 */
function read(key) {
  try {
    const stored = JSON.parse(localStorage.getItem(key) ?? "");
    return stored.format === 1 && stored.messages.map(textOf).length > 0 ? [stored] : [];
  } catch {
    return [];
  }
}

/** The latest first. */
export function all() {
  try {
    const keys = Object.keys(localStorage).filter((it) => it.startsWith(PREFIX));
    return keys.flatMap(read).sort((a, b) => b.changed - a.changed);
  } catch {
    return [];
  }
}

/** @param {Conversation} conversation */
export function save(conversation) {
  conversation.changed = Date.now();
  try {
    localStorage.setItem(PREFIX + conversation.id, JSON.stringify(conversation));
  } catch {
    throw new Error("The browser's storage is full or turned off, so this is not kept. Delete some conversations.");
  }
}

/** @param {Conversation} conversation */
export function remove(conversation) {
  localStorage.removeItem(PREFIX + conversation.id);
}
