// Sends the pages' forms without leaving the page. A form sends what it shows, and its answer goes into its <output>.
//
// The server may first answer with a question. What is sent is fixed before that is put.
// `data-ids` is where a button, or a box that ticks all, gets the ids of a whole group.
import { say } from "./answers.js";
import { dropDraft } from "./drafts.js";
import { refresh } from "./live.js";

const page = document.getElementById("pool");
const dialog = document.getElementById("pool-confirm");
const busy = new WeakSet();
const wholeGroups = new WeakMap();

async function ask(path, options) {
  const reply = await fetch(new URL(path, location.origin), { ...options, signal: AbortSignal.timeout(120000) });
  if (!reply.headers.get("Content-Type")?.includes("json")) throw new Error(`status ${reply.status}`);
  return reply.json();
}

async function tickedIds(form) {
  const ids = new Set((await wholeGroups.get(form))?.ids);
  for (const box of form.querySelectorAll("[name=id]")) {
    if (box.checked && !box.closest(".pool-gone")) ids.add(box.value);
    else ids.delete(box.value);
  }
  return [...ids];
}

function shownFields(form) {
  const body = new URLSearchParams(new FormData(form));
  for (const field of form.querySelectorAll(".pool-revealed")) if (!field.offsetParent) body.delete(field.name);
  return body;
}

// Resolves to what the person has filled in, or to null if they think better of it.
function put({ title, lines, verb, risk, is_risk_needed }, reason) {
  const form = dialog.querySelector("form");
  dialog.querySelector("p").textContent = title;
  dialog.querySelector("ul").replaceChildren(...lines.map((line) => Object.assign(document.createElement("li"), { textContent: line })));
  dialog.querySelector("[value=yes]").textContent = verb;
  dialog.querySelector("label span").textContent = risk;
  dialog.querySelector("label").hidden = !risk;
  Object.assign(form.elements.allow_unknown, { checked: false, required: is_risk_needed });
  form.elements.reason.value = reason;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes" ? new FormData(form) : null);
  });
}

async function send(form, button) {
  const body = shownFields(form);
  const target = button.getAttribute("formaction");
  if (button.dataset.ids || form.querySelector("[data-ids]")) {
    const ids = button.dataset.ids ? (await ask(button.dataset.ids)).ids : await tickedIds(form);
    if (!ids.length) return { error: button.dataset.ids ? "None of these is left." : "Tick at least one action." };
    body.set("id", ids.join(" "));
  }
  body.set("confirmed", "nothing");
  for (;;) {
    const answer = await ask(target, { method: "POST", headers: { "X-XSRFToken": page.dataset.token }, body });
    if (!answer.question) return answer;
    const given = await put(answer.question, body.get("reason") ?? "");
    if (!given) return { message: "" };
    body.delete("allow_unknown");
    for (const [name, value] of given) body.set(name, value);
    body.set("confirmed", answer.about);
  }
}

function startAfresh(form) {
  wholeGroups.delete(form);
  dropDraft(form);
  if (!form.dataset.draft) form.reset(); // a decision's form goes on showing what was decided
}

page.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "dialog") return;
  event.preventDefault();
  if (busy.has(form)) return;
  busy.add(form);
  const answer = await send(form, button).catch((error) => ({
    error: `Flower gave no answer (${error.message}). The page shows whether it was done once it is live again.`,
  }));
  if (answer.message) startAfresh(form);
  say(form, answer);
  if (answer.location) location.assign(answer.location);
  else await refresh();
  busy.delete(form);
});

page.addEventListener("change", ({ target: box }) => {
  if (!box.dataset.ids) return;
  for (const other of box.form.querySelectorAll("[name=id]")) other.checked = box.checked;
  if (box.checked) wholeGroups.set(box.form, ask(box.dataset.ids));
  else wholeGroups.delete(box.form);
});

// Enter in a field would press the form's first button, and Enter held down would answer the question that it opened.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.target.matches("textarea")) return;
  if (event.repeat || event.target.matches("#pool form[method=dialog] input")) event.preventDefault();
});

// A button is switched off by aria-disabled, since `disabled` would take the focus from it.
// The second click of a double click could land in the question that the first one opened.
document.addEventListener("click", (event) => {
  const button = event.target.closest("#pool button, #pool-confirm button");
  if (button && (event.detail > 1 || button.getAttribute("aria-disabled") === "true")) event.preventDefault();
});

// After Back, a filter's fields must again say what the list was filtered by.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of page.querySelectorAll("form:not([method])")) form.reset();
});

// "Tick all" may have been ticked before this script was there to do so.
for (const box of page.querySelectorAll("input[data-ids]")) box.checked = false;
document.documentElement.classList.add("pool-ready");
