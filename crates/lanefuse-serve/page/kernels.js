// The leaderboard: for each shape of an op, our time against the floor and the best peer.

import { bar, byId, digits, make } from "./dom.js";
import { getJson } from "./server.js";

/**
 * @typedef {[name: string, us: number, gain: number]} Peer
 * @typedef {[shape: string, variant: string, us: number, floor: number, peer: Peer | null]} Row
 * @typedef {{device: string, is_own?: boolean, ops: Record<string, Row[]>}} Board
 */

const FIRST_OP = "softmax-topk";

/** @param {Row} row */
function chartOf([shape, variant, alone, floor, peer]) {
  // Our time in the peers' run, so that the bars agree with the gain. Runs differ, most of all on a CPU.
  const us = peer ? peer[1] / peer[2] : alone;
  const longest = Math.max(us, floor, peer?.[1] ?? 0);
  /** @type {(kind: string, name: string, time: number) => HTMLElement} */
  const race = (kind, name, time) =>
    make("div", `race ${kind}`, make("span", "", name), bar(time / longest), make("span", "", `${digits(time)} µs`));
  const share = `${Math.round((100 * floor) / us)}% of the estimated floor`;
  return make(
    "li",
    "",
    make("h2", "", shape),
    make("p", "", peer ? `${share}; ${digits(peer[2])} times the best peer's speed` : share),
    race("", "floor", floor),
    race("ours", `lanefuse: ${variant}`, us),
    peer ? race("peer", peer[0], peer[1]) : "",
  );
}

export async function startKernels() {
  /** @type {Board[]} */
  const boards = await getJson("page/boards");
  const [device, op] = ["board", "op"].map((it) => byId(it, HTMLSelectElement));
  const showOp = () => {
    const charts = (boards[device.selectedIndex].ops[op.value] ?? []).map(chartOf);
    byId("shapes", HTMLElement).replaceChildren(...(charts.length ? charts : [make("li", "", "No benchmark was timed.")]));
  };
  const showDevice = () => {
    const [names, wanted] = [Object.keys(boards[device.selectedIndex].ops), op.value || FIRST_OP];
    op.replaceChildren(...names.map((it) => new Option(it.replaceAll("-", "_"), it, false, it === wanted)));
    showOp();
  };
  device.append(...boards.map((it) => new Option(`${it.device} (${it.is_own ? "yours" : "published"})`)));
  device.onchange = showDevice;
  op.onchange = showOp;
  showDevice();
}
