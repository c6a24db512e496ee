// Asks for an answer through the same API that other clients use.

import { textOf } from "./conversations.js";
import { events, request } from "./server.js";

/**
 * @import {Candidate, Message, Piece} from "./conversations.js"
 * @typedef {{name: string, backend: string, has_chat_template: boolean}} Model
 */

const CANDIDATES = 5;

/**
 * @param {string} text
 * @param {number} logprob
 * @returns {Candidate}
 */
function candidate(text, logprob) {
  return [text, Number(Math.exp(logprob).toPrecision(3))];
}

/**
 * @param {any} choice
 * @returns {Piece}
 */
function pieceOfChat({ delta, logprobs }) {
  const odds = logprobs?.content[0];
  if (!odds) return { text: delta.content };
  const [drawn, ...candidates] = [odds, ...odds.top_logprobs].map((it) => candidate(it.token, it.logprob));
  return { text: delta.content, drawn, candidates };
}

/**
 * @param {any} choice
 * @returns {Piece}
 */
function pieceOfCompletion({ text, logprobs }) {
  if (!logprobs) return { text };
  const candidates = Object.entries(logprobs.top_logprobs[0]).map((it) => candidate(...it));
  candidates.sort((a, b) => b[1] - a[1]);
  return { text, drawn: candidate(logprobs.tokens[0], logprobs.token_logprobs[0]), candidates };
}

/**
 * Fills `answer` as it comes. A model without a chat template continues the text.
 * @param {Model} model
 * @param {Message[]} history
 * @param {Message} answer
 * @param {Record<string, number>} settings
 * @param {AbortSignal} signal
 * @param {() => void} onChange
 */
export async function generate(model, history, answer, settings, signal, onChange) {
  const messages = history.map((it) => ({ role: it.role, content: textOf(it) }));
  const [path, question, pieceOf] = model.has_chat_template
    ? ["v1/chat/completions", { messages, logprobs: true, top_logprobs: CANDIDATES }, pieceOfChat]
    : ["v1/completions", { prompt: history.map(textOf).join(""), logprobs: CANDIDATES }, pieceOfCompletion];
  const body = JSON.stringify({ model: model.name, stream: true, ...settings, ...question });
  const asked = performance.now();
  for await (const { choices, timings } of events(await request(path, { method: "POST", body, signal }))) {
    const [piece, seconds] = [pieceOf(choices[0]), (performance.now() - asked) / 1000];
    answer.seconds_to_first ??= seconds;
    // The browser's own count stands in until the server tells.
    const live = answer.pieces.length / (seconds - answer.seconds_to_first);
    answer.tokens_per_second = timings?.tokens_per_second ?? (Number.isFinite(live) ? live : 0);
    if (choices[0].finish_reason === "length") answer.is_cut_short = true;
    if (piece.text || piece.drawn) answer.pieces.push(piece);
    onChange();
  }
}
