// Keeps the server's rendering on the screen, and turns gestures into the actions of `labctl fault` and `relink`.

const token = new URLSearchParams(location.search).get("token");
const POLL_MS = 250;
/** A shorter movement is a click. */
const DRAG_PIXELS = 6;

let selected = "";
let zoom = 1;
let isOffline = false;
/** @type {{port: string, peer: string | null, x: number, y: number} | null} */
let held = null;

/** @param {string} id @returns {HTMLElement} */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {EventTarget | null} target @param {string} name @returns {string | null} */
function attributeAround(target, name) {
  return target instanceof Element ? (target.closest(`[${name}]`)?.getAttribute(name) ?? null) : null;
}

/** @param {string} path @param {RequestInit} [options] @returns {Promise<string>} */
async function ask(path, options) {
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${token}` } });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

/** @param {unknown} news */
function say(news) {
  byId("message").textContent = news instanceof Error ? news.message : String(news);
  byId("message").classList.toggle("failed", news instanceof Error);
}

/**
 * Changes only what differs, so that focus, tooltips and a drag survive.
 * @param {Node} old
 * @param {Node} fresh
 */
function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
  const present = [...old.childNodes];
  wanted.forEach((child, nth) => {
    const there = present[nth];
    if (!there) old.appendChild(child);
    else if (there.isEqualNode(child)) return;
    else if (there instanceof Element && child instanceof Element && there.tagName === child.tagName) {
      there.getAttributeNames().filter((name) => !child.hasAttribute(name)).forEach((name) => there.removeAttribute(name));
      for (const { name, value } of child.attributes) there.setAttribute(name, value);
      patchChildren(there, child);
    } else there.replaceWith(child);
  });
}

/** @param {string} id @param {string} markup */
function show(id, markup) {
  const template = document.createElement("template");
  template.innerHTML = markup;
  patchChildren(byId(id), template.content);
}

async function refresh() {
  try {
    /** @type {Record<string, string>} */
    const parts = JSON.parse(await ask(selected ? `/view?port=${encodeURIComponent(selected)}` : "/view"));
    Object.entries(parts).forEach(([id, markup]) => show(id, markup));
    document.title = `${document.querySelector("h1")?.textContent} · labctl`;
    if (isOffline) say("");
    isOffline = false;
  } catch (error) {
    isOffline = true;
    say(error instanceof TypeError ? new Error("labctl web does not answer. This picture is old.") : error);
  }
}

/** @param {string} words */
async function act(words) {
  await ask("/act", { method: "POST", body: words }).then(say, say);
  await refresh();
}

/** @param {string} port */
function select(port) {
  selected = port;
  void refresh();
}

/** @param {number} factor */
function zoomBy(factor) {
  const canvas = byId("canvas");
  const middle = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
  zoom = Math.min(Math.max(zoom * factor, 1), 30);
  canvas.style.setProperty("--zoom", String(zoom));
  canvas.scrollLeft = middle * canvas.scrollWidth - canvas.clientWidth / 2;
}

document.addEventListener("click", ({ target }) => {
  const [action, cable, factor] = ["action", "cable", "zoom"].map((name) => attributeAround(target, `data-${name}`));
  if (action) void act(action);
  else if (factor) zoomBy(Number(factor));
  else if (cable !== null) select(cable);
});

document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  held = null;
  byId("hand").classList.remove("dragging");
  select("");
});

document.addEventListener("pointerdown", ({ target, clientX: x, clientY: y, button }) => {
  const port = attributeAround(target, "data-port");
  held = port && button === 0 ? { port, peer: attributeAround(target, "data-peer"), x, y } : null;
});

document.addEventListener("pointermove", ({ clientX: x2, clientY: y2 }) => {
  if (!held || Math.hypot(x2 - held.x, y2 - held.y) < DRAG_PIXELS) return;
  const anchor = document.querySelector(`[data-port="${CSS.escape(held.peer ?? held.port)}"]`)?.getBoundingClientRect();
  if (!anchor) return;
  const ends = { x1: anchor.x + anchor.width / 2, y1: anchor.y + anchor.height / 2, x2, y2 };
  Object.entries(ends).forEach(([name, value]) => byId("hand").firstElementChild?.setAttribute(name, String(value)));
  byId("hand").classList.add("dragging");
});

document.addEventListener("pointerup", ({ clientX, clientY }) => {
  const [start, under] = [held, document.elementFromPoint(clientX, clientY)];
  const port = attributeAround(under, "data-port");
  held = null;
  byId("hand").classList.remove("dragging");
  if (!start || !port) return;
  if (port === start.port) select(port);
  // A swap moves a plug to an empty port too, and never leaves another cable hanging.
  else void act(`${start.peer ? "swap" : "connect"} ${start.port} ${port}`);
});

byId("command").addEventListener("submit", (event) => {
  event.preventDefault();
  const words = String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("words")).trim();
  if (/^\S+:\S+$/.test(words)) select(words);
  else void act(words);
});

byId("trial").addEventListener("submit", async (event) => {
  event.preventDefault();
  const fields = [...new FormData(/** @type {HTMLFormElement} */ (event.target))].filter(([, value]) => value);
  const query = new URLSearchParams(fields.map(([name, value]) => [name, String(value)]));
  byId("start").toggleAttribute("disabled", true);
  byId("report").hidden = true;
  show("outcome", "");
  try {
    show("outcome", await ask(`/test?${query}`, { method: "POST" }));
    byId("report").hidden = false;
  } catch (error) {
    say(error);
  }
  byId("start").toggleAttribute("disabled", false);
});

for (;;) {
  if (!document.hidden) await refresh();
  // A large fabric costs more to draw.
  const pause = Math.max(POLL_MS, document.querySelectorAll(".port").length);
  await new Promise((resume) => setTimeout(resume, pause));
}
