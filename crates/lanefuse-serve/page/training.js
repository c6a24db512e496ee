// A training run's curves, which follow it while it goes on.

import { byId, digits, isExtreme, make } from "./dom.js";
import { getJson } from "./server.js";

/**
 * @typedef {[step: number, value: number][]} Curve
 * @typedef {{count: number, latest: number}} Tally
 */

const POLL_MILLISECONDS = 1000;
const HEIGHT = 190;
const MARGIN = { left: 56, right: 20, top: 10, bottom: 24 };
/** Each chart's curves, by their names here and on the server. */
const CHARTS = [
  { "Loss": "loss", "Validation loss": "val_loss" },
  { "Gradient norm": "grad_norm" },
  { "Tokens a second": "tokens_per_second" },
];
/** What the curves cannot show, by the same two names. */
const FAULTS = { "Steps whose loss or gradient is not finite": "not_finite", "Skipped updates": "skipped" };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
function draw(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.append(...children);
  return element;
}

/**
 * An axis over these values: its round ticks, and each value's place between two pixels.
 * @param {number[]} values
 * @param {number} from
 * @param {number} to
 * @param {number} finest The least distance between ticks.
 */
function axis(values, from, to, finest) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const span = most - least || Math.abs(most) || 1;
  const decade = 10 ** Math.floor(Math.log10(span / 4));
  const step = Math.max(finest, decade * ([1, 2, 5].find((it) => it * decade >= span / 5) ?? 10));
  const ticks = Array.from({ length: 6 }, (_, at) => (Math.ceil(least / step) + at) * step);
  const place = (/** @type {number} */ value) => from + ((value - least) / span) * (to - from);
  return { ticks: ticks.filter((it) => it <= least + span), place };
}

/** @param {number} tick */
function label(tick) {
  return isExtreme(tick) ? digits(tick) : tick.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 5 });
}

/**
 * @param {[string, Curve][]} curves
 * @param {number[]} span The run's first and last step, so that a curve that ends early shows it.
 * @param {number} width
 */
function chartOf(curves, span, width) {
  const points = curves.flatMap(([, curve]) => curve);
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const x = axis(span, left, right, 1);
  const y = axis(points.map((it) => it[1]), HEIGHT - MARGIN.bottom, MARGIN.top, 0);
  const levels = y.ticks.flatMap((it) => [
    draw("line", { x1: left, x2: right, y1: y.place(it), y2: y.place(it) }),
    draw("text", { x: left - 6, y: y.place(it) + 4, "text-anchor": "end" }, label(it)),
  ]);
  const steps = x.ticks.map((it) => draw("text", { x: x.place(it), y: HEIGHT - 4, "text-anchor": "middle" }, label(it)));
  const lines = curves.map(([, curve], at) => {
    const corners = curve.map(([step, value]) => `${x.place(step).toFixed(1)} ${y.place(value).toFixed(1)}`);
    return draw("path", { class: `series-${at}`, d: `M${corners.join("L")}h0` });
  });
  const latest = curves.map(([name, curve], at) => make("span", `series-${at}`, `${name} ${digits(curve[curve.length - 1][1])}`));
  const described = { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": `${curves[0][0]} by step` };
  return make("figure", "", make("figcaption", "", ...latest), draw("svg", described, ...levels, ...steps, ...lines));
}

/** @param {Record<string, Tally>} run */
function showFaults(run) {
  const lines = Object.entries(FAULTS).flatMap(([name, key]) => {
    const { count, latest } = run[key];
    return count ? [`${name}: ${count.toLocaleString("en")}, the latest at step ${latest.toLocaleString("en")}.`] : [];
  });
  const [faults, text] = [byId("faults", HTMLElement), lines.join("\n")];
  // A screen reader would say it again.
  if (faults.textContent !== text) faults.textContent = text;
}

/** @param {string} folder */
async function refresh(folder) {
  const [run, charts] = [await getJson("page/curves"), byId("charts", HTMLElement)];
  const figures = CHARTS.flatMap((chart) => {
    /** @type {[string, Curve][]} */
    const all = Object.entries(chart).map(([name, key]) => [name, run[key]]);
    const curves = all.filter(([, curve]) => curve.length);
    return curves.length ? [chartOf(curves, run.span, charts.clientWidth)] : [];
  });
  charts.replaceChildren(...figures);
  showFaults(run);
  const damage = run.damaged_lines ? `; unreadable lines: ${run.damaged_lines}` : "";
  return `${folder}: ${run.steps ? `${run.steps.toLocaleString("en")} steps` : "no step yet"}${damage}`;
}

/** @param {string | null} folder */
export async function followTraining(folder) {
  const [progress, view] = [byId("progress", HTMLElement), byId("training-view", HTMLElement)];
  if (!folder) progress.textContent = "Start the server with --run DIR to follow a training run.";
  while (folder) {
    if (!view.hidden && !document.hidden) progress.textContent = await refresh(folder).catch((it) => it.message);
    // Less long while it is hidden, so that it shows at once.
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS / (view.hidden ? 10 : 1)));
  }
}
