// Starts the three views, and shows the one that the address names.

import { startChat } from "./chat.js";
import { byId, notify } from "./dom.js";
import { startKernels } from "./kernels.js";
import { getJson } from "./server.js";
import { followTraining } from "./training.js";

/** @param {string} usual The view for an address that names none. */
function showView(usual) {
  const links = [...document.querySelectorAll("nav a")];
  const names = links.map((it) => it.getAttribute("href")?.slice(1));
  const shown = names.find((it) => `#${it}` === location.hash) ?? usual;
  names.forEach((name, at) => {
    byId(`${name}-view`, HTMLElement).hidden = name !== shown;
    links[at].ariaCurrent = name === shown ? "page" : null;
  });
}

async function start() {
  const { model, run } = await getJson("page/about");
  const badge = byId("badge", HTMLElement);
  badge.textContent = model && `${model.name} on ${model.backend}`;
  badge.hidden = !model;
  const usual = model ? "chat" : run ? "training" : "kernels";
  addEventListener("hashchange", () => showView(usual));
  showView(usual);
  startChat(model);
  await Promise.all([startKernels(), followTraining(run)]);
}

start().catch(notify);
