// Draws the conversation. Whatever a user, a model or a tool wrote goes in as text, and never as markup.
import { reasonOf } from "./outbox.js";

const [scroller, log, unsent] = ["main", "#log", "#unsent"].map((name) => document.querySelector(name));
const bubbles = new Map();
let height = scroller.clientHeight;
const STATUSES = { succeeded: "done", awaiting_approval: "awaits approval", unknown: "being checked" };
const NOTICES = {
  interrupted: "You stopped the answer.",
  cancelled: "This chat was closed. Please start a new one.",
  model_error: "Something went wrong. Please write again.",
};
const ORDINARY_STOPS = ["final_answer", "success", "needs_input", "awaiting_approval", "waiting"];

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Makes a change, and keeps the end in view unless the reader has scrolled up.
export function scrolling(change) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - height < 8;
  change();
  if (wasAtEnd) scrollToEnd();
}

export function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
}

// A phone's keyboard, or a growing message, takes room from the conversation.
new ResizeObserver(() => scrolling(() => (height = scroller.clientHeight))).observe(scroller);

function bubble(role, name) {
  if (!bubbles.has(name)) bubbles.set(name, log.appendChild(element("div", { className: `bubble ${role}` }, element("p"))));
  return bubbles.get(name);
}

function remove(name) {
  bubbles.get(name)?.remove();
  bubbles.delete(name);
}

// Returns the bubble of a message that the server has yet to tell of.
export function showUnsent({ key, text, files }) {
  const lines = [text, ...files.map((file) => file.name)].map((line) => element("p", {}, line));
  const made = element("div", { className: "bubble unsent", id: `unsent-${key}` }, ...lines, element("p", { className: "note" }));
  if (!bubbles.has(`message ${key}`)) unsent.append(made);
  return made;
}

function fileLink(address, { file_id, name, is_picture }) {
  const href = `${address}/files/${encodeURIComponent(file_id)}`;
  return element("a", { href }, is_picture ? element("img", { src: href, alt: name }) : element("bdi", {}, name));
}

// Such as "order A1". A model's arguments may be cut short, or no JSON at all.
function inWords(text) {
  try {
    return Object.entries(JSON.parse(text)).map(([name, value]) => `${name} ${typeof value === "object" ? JSON.stringify(value) : value}`).join(", ");
  } catch {
    return text;
  }
}

// What a call asks of the customer, as a status in words and the controls to answer with.
function asked(actionId, { role, request, summary, account, connect_url } = {}) {
  if (connect_url) return [`needs your ${account}`, element("a", { href: connect_url, target: "_blank", rel: "noreferrer" }, `Connect your ${account}`)];
  if (role !== "user") return [];
  const note = element("p", {}, summary);
  const answer = (verdict) => async () => {
    const reply = await fetch(`calls/${actionId}/${verdict}?request=${request}`, { method: "POST" }).catch(() => null);
    if (reply?.ok) controls.remove();
    else note.textContent = `${summary}\n${await reasonOf(reply)}`;
  };
  const controls = element("div", {}, note, element("button", { onclick: answer("approve") }, "Confirm"), element("button", { onclick: answer("deny") }, "Decline"));
  return ["awaits your confirmation", controls];
}

function showCall({ call_id, action_id, tool, arguments: given, status, text, prompt }) {
  const [wish, controls] = asked(action_id, prompt);
  const shown = bubble("tool", `call ${call_id}`);
  shown.dataset.about ??= inWords(given ?? "{}");
  const title = element("p", {}, element("b", {}, tool), " (", element("bdi", {}, shown.dataset.about), `): ${wish ?? STATUSES[status] ?? status ?? "running"}`);
  shown.replaceChildren(title, controls ?? element("p", {}, ["succeeded", "awaiting_approval"].includes(status) ? "" : text));
}

export const show = {
  message({ key, text, files }, address) {
    document.getElementById(`unsent-${key}`)?.remove();
    const shown = bubble("user", `message ${key ?? bubbles.size}`);
    shown.replaceChildren(element("p", {}, text), ...files.map((file) => fileLink(address, file)));
  },
  text: ({ turn, text }) => bubble("assistant", `turn ${turn}`).firstChild.append(text),
  reset: ({ turn }) => remove(`turn ${turn}`),
  call: (call) => showCall(call.role ? call : { ...call, arguments: call.text, text: "" }),
  progress: showCall,
  result: showCall,
  stop({ stop }) {
    if (!stop || ORDINARY_STOPS.includes(stop) || log.lastElementChild?.matches(".notice")) return;
    const notice = NOTICES[stop] ?? `The assistant could not finish (${stop.replaceAll("_", " ")}). Please write again.`;
    log.append(element("div", { className: "bubble notice" }, notice));
  },
  all({ messages, stop }, address) {
    log.replaceChildren();
    bubbles.clear();
    for (const message of messages) show[{ user: "message", assistant: "text", tool: "call" }[message.role]](message, address);
    show.stop({ stop });
  },
};
