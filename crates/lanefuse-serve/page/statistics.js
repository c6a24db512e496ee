// The figures beside the chat.

import { bar, byId, digits, make } from "./dom.js";

/** @import {Candidate, Message} from "./conversations.js" */

/**
 * @param {Message} [answer]
 * @param {number} [at] The piece whose candidates to show, if not the last token.
 */
export function showStatistics(answer, at) {
  const { seconds_to_first: latency, tokens_per_second: speed, pieces } = answer ?? {};
  byId("speed", HTMLElement).textContent = speed ? digits(speed) : "–";
  byId("latency", HTMLElement).textContent = latency ? `${digits(1000 * latency)} ms` : "–";
  byId("tokens", HTMLElement).textContent = pieces ? String(pieces.filter((it) => it.drawn).length) : "–";

  const { drawn, candidates = [] } = (at === undefined ? pieces?.findLast((it) => it.drawn) : pieces?.[at]) ?? {};
  const isDrawn = (/** @type {Candidate} */ it) => it[0] === drawn?.[0] && it[1] === drawn[1];
  const shown = !drawn || candidates.some(isDrawn) ? candidates : [...candidates, drawn];
  const rows = shown.map((it) => {
    const [text, share] = [make("code", "", JSON.stringify(it[0])), `${(100 * it[1]).toFixed(1)}%`];
    return make("li", isDrawn(it) ? "drawn" : "", text, bar(it[1]), make("span", "", share));
  });
  byId("candidates", HTMLElement).replaceChildren(...rows);
}
