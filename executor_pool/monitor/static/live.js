// Keeps a page up to date: it is fetched again every few seconds, and morphed into what is on screen.
//
// An element with `data-stays` holds controls. It keeps its place among its siblings, and new ones come after it.
// While the server does not send it, it stays with its buttons off, marked with that attribute's text if it has any.
// What a person typed, ticked or opened belongs to them, and so does a form's <output>. Other fields follow the server.
const PAUSE_MS = 2000;
const OLD_MS = 8000;
const PATIENCE_MS = 20000;
const UNLISTED = "No longer listed here."; // it may have ended, or only moved

const page = document.getElementById("pool");
const notice = document.getElementById("pool-stale");
let shownAt = Date.now();
let problem = "";
let pointer = null;
let asked = 0;

function carryOver(fresh) {
  const counterpart = (element) => fresh.querySelector(`#${CSS.escape(element.id)}`);
  for (const list of new Set([...page.querySelectorAll("[data-stays]")].map((item) => item.parentElement))) {
    counterpart(list)?.prepend(...[...list.children].map((item) => counterpart(item) ?? switchedOff(item)));
  }
}

function switchedOff(item) {
  const copy = item.cloneNode(true);
  copy.classList.add("pool-gone");
  for (const button of copy.querySelectorAll("button")) button.setAttribute("aria-disabled", "true");
  for (const mark of copy.querySelectorAll(".pool-mark")) mark.textContent = copy.dataset.stays || UNLISTED;
  return copy;
}

function isTheirs(node) {
  if (node.matches?.("select")) return node.selectedIndex !== Math.max(0, [...node].findIndex((option) => option.defaultSelected));
  if (node.matches?.("[type=checkbox]")) return node.checked;
  return node.matches?.("input, textarea") ? node.value !== node.defaultValue : node.matches?.("output");
}

function morph(into) {
  Idiomorph.morph(page, into, {
    callbacks: {
      beforeNodeMorphed: (old, next) => !(isTheirs(old) && old.name === next.name),
      beforeAttributeUpdated: (name) => name !== "open",
    },
  });
}

function underPointer() {
  const control = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("a, button, input, summary");
  if (!control || !page.contains(control)) return {};
  return { control, meaning: control.getAttribute("href") ?? control.getAttribute("formaction") ?? control.name };
}

// Returns false, having changed nothing, if the pointer would end up on another control than it is on.
function show(fresh) {
  const before = underPointer();
  const top = before.control?.getBoundingClientRect().top;
  const [earlier, scrolled] = [page.cloneNode(true), scrollY];
  carryOver(fresh);
  morph(fresh);
  if (before.control?.isConnected) scrollBy({ top: before.control.getBoundingClientRect().top - top, behavior: "instant" });
  const after = underPointer();
  if (after.control === before.control && after.meaning === before.meaning) return true;
  if (!before.control && after.control.matches("a, summary")) return true;
  morph(earlier);
  scrollTo({ top: scrolled, behavior: "instant" });
  return false;
}

// Returns what kept the page from being updated, if anything did.
async function update() {
  const [turn, askedAt] = [++asked, Date.now()];
  const here = location.origin + location.pathname + location.search; // without a login, which fetch refuses
  const reply = await fetch(here, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) });
  if (reply.type === "opaqueredirect" || reply.status === 401) return "Your login has ended. Reload the page.";
  const whole = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (turn !== asked) return problem;
  const fresh = whole.getElementById("pool");
  if (!fresh) return `Flower answers with status ${reply.status}. Trying again.`;
  if (!reply.ok && !page.querySelector("#trouble")) return `${whole.getElementById("trouble").textContent} Trying again.`;
  if (!show(fresh)) return "It is holding still under your pointer.";
  for (const count of whole.querySelectorAll(".pool-count")) Idiomorph.morph(document.getElementById(count.id), count);
  document.title = whole.title;
  shownAt = Date.now();
  document.dispatchEvent(new CustomEvent("pool-updated", { detail: { askedAt } }));
  return "";
}

function sayAge() {
  const seconds = Math.round((Date.now() - shownAt) / 1000);
  const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  notice.hidden = !problem && Date.now() - shownAt < OLD_MS;
  notice.textContent = `This page is ${age} old. ${problem}`;
}

export async function refresh() {
  problem = await update().catch(() => "Flower does not answer. Trying again.");
  sayAge();
}

async function keepFresh() {
  const began = Date.now();
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, Math.min(PATIENCE_MS, Math.max(PAUSE_MS, 3 * (Date.now() - began))));
}

for (const type of ["pointermove", "pointerdown", "pointerover"]) {
  addEventListener(type, ({ clientX: x, clientY: y }) => (pointer = { x, y }));
}
document.documentElement.addEventListener("pointerleave", () => (pointer = null));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(sayAge, 1000);
setTimeout(keepFresh, PAUSE_MS);
