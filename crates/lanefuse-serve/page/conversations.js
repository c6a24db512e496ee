// The conversations in the browser's storage. Each has an entry of its own, so that two tabs do not
// overwrite each other's.

/**
 * @typedef {[text: string, probability: number]} Candidate
 * @typedef {{text: string, drawn?: Candidate, candidates?: Candidate[]}} Piece
 * @typedef {{seconds_to_first?: number, tokens_per_second?: number, is_cut_short?: boolean}} Outcome
 * @typedef {{role: "user" | "assistant", pieces: Piece[]} & Outcome} Message
 * @typedef {{format: 1, id: string, changed: number, messages: Message[]}} Conversation
 */

const PREFIX = "lanefuse.conversation.";

/**
 * Those with changes that the storage lacks, by id. Their `changed` is still that of their last save.
 * @type {Map<string, Conversation>}
 */
const unsaved = new Map();

function newId() {
  return crypto.getRandomValues(new Uint32Array(2)).join("-");
}

/** @returns {Conversation} */
export function begin() {
  return { format: 1, id: newId(), changed: 0, messages: [] };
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

function readAll() {
  try {
    return Object.keys(localStorage).filter((it) => it.startsWith(PREFIX)).flatMap(read);
  } catch {
    return [];
  }
}

/** The latest first, and so the unsaved before all. */
export function all() {
  const saved = readAll().filter((it) => !unsaved.has(it.id));
  return [...[...unsaved.values()].reverse(), ...saved.sort((a, b) => b.changed - a.changed)];
}

/**
 * @param {Conversation} conversation
 * @param {Message[]} messages
 */
export function change(conversation, messages) {
  conversation.messages = messages;
  unsaved.set(conversation.id, conversation);
}

/**
 * @param {Conversation} conversation
 * @param {string} [leftOut] The name of a field not to keep.
 */
function write(conversation, leftOut) {
  const changed = Date.now();
  const text = JSON.stringify({ ...conversation, changed }, (name, value) => (name === leftOut ? undefined : value));
  try {
    localStorage.setItem(PREFIX + conversation.id, text);
  } catch {
    return false;
  }
  conversation.changed = changed;
  return true;
}

/** Stores all changes, and tells whether there was room. */
export function save() {
  for (const conversation of [...unsaved.values()]) {
    unsaved.delete(conversation.id);
    // If another tab has gone on with it meanwhile, both versions stay.
    if (read(PREFIX + conversation.id).some((it) => it.changed !== conversation.changed)) conversation.id = newId();
    // The candidates take most of the room.
    const isKept = write(conversation) || write(conversation, "candidates");
    if (!isKept) unsaved.set(conversation.id, conversation);
  }
  return unsaved.size === 0;
}

/** @param {Conversation} conversation */
export function remove(conversation) {
  unsaved.delete(conversation.id);
  if (read(PREFIX + conversation.id).length) localStorage.removeItem(PREFIX + conversation.id);
}
