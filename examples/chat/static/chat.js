// The page's controls. The chat's id is in the address, so each chat has a link of its own.
import { element, scrolling, scrollToEnd, show, showUnsent } from "./log.js";
import { deliver, discard, keep, kept, reasonOf } from "./outbox.js";
import { follow } from "./stream.js";

const [form, box, picker, chosen, stop, status] = ["form", "textarea", "[type=file]", "#chosen", "#stop", "#status"].map(
  (name) => document.querySelector(name),
);
// A page that is not on HTTPS has no crypto.randomUUID.
const randomId = () => [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const chat = new URLSearchParams(location.search).get("chat") ?? randomId();
const address = `chats/${chat}`;
let [files, isConnected, lastStop] = [[], false, null];

function showStatus() {
  status.textContent = !isConnected ? "Reconnecting…" : lastStop ? "" : "Working…";
  stop.disabled = lastStop && !["awaiting_approval", "waiting"].includes(lastStop);
}

function choose(wanted) {
  files = wanted;
  const remover = (file) => {
    const onclick = () => choose(files.filter((other) => other !== file));
    return element("button", { type: "button", ariaLabel: `Remove ${file.name}`, onclick }, element("bdi", {}, file.name), " ✕");
  };
  chosen.replaceChildren(...files.map((file) => element("li", {}, remover(file))));
}

// Shows a message that the outbox holds. One that is refused stays, with the reason, until its writer takes it back.
function track(message) {
  const bubble = showUnsent(message);
  const drop = () => discard(message).then(() => bubble.remove());
  const edit = () => {
    box.value = [message.text, box.value].filter(Boolean).join("\n");
    choose([...message.files, ...files]);
    box.focus();
    drop();
  };
  const tell = (news) => scrolling(() => {
    bubble.querySelector(".note").textContent = news;
    bubble.classList.toggle("refused", Boolean(message.refusal));
    if (message.refusal) bubble.append(element("button", { onclick: edit }, "Edit"), element("button", { onclick: drop }, "Discard"));
  });
  tell(message.refusal ?? "Sending…");
  if (!message.refusal) deliver(message, tell);
}

async function send() {
  const message = { key: randomId(), address: `${address}/messages`, at: Date.now(), text: box.value.trim(), files };
  if (!message.text && !files.length) return;
  box.value = "";
  choose([]);
  await keep(message).catch(() => {}); // with the browser's storage full, it is held only while this page is open
  track(message);
  scrollToEnd();
}

function onEvent(event) {
  scrolling(() => show[event.kind]?.(event, address));
  if (["all", "stop", "message", "text", "call"].includes(event.kind)) lastStop = event.stop;
  showStatus();
}

if (/^[\da-f]{32}$/.test(chat)) {
  history.replaceState(null, "", `?chat=${chat}`);
  follow(`${address}/events`, onEvent, (isUp) => {
    isConnected = isUp;
    showStatus();
  });
  kept(`${address}/messages`).then((messages) => messages.forEach(track));
} else {
  status.textContent = "This link does not lead to a chat. Please start a new one.";
  form.inert = true;
}

form.onsubmit = (event) => {
  event.preventDefault();
  send();
};
box.onkeydown = (event) => {
  // Shift+Enter starts a line, and Enter within a composition, as of Japanese, only picks a word.
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) form.onsubmit(event);
};
document.querySelector("#attach").onclick = () => picker.click();
picker.onchange = () => {
  choose([...files, ...picker.files]);
  picker.value = "";
};
stop.onclick = async () => {
  const reply = await fetch(`${address}/stop`, { method: "POST" }).catch(() => null);
  if (!reply?.ok) status.textContent = `It could not be stopped. ${await reasonOf(reply)}`;
};
