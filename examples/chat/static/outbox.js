// Holds each message, with its files, until the server has it. It outlasts a reload and a closed tab.
//
// A message is {key, address, at, text, files}, and has `refusal` once the server has turned it down.
// Its key makes it safe to send again, also from two tabs.
const RETRY_MS = 1000;
const PATIENCE_MS = 120_000;

const opening = indexedDB.open("chat-outbox");
opening.onupgradeneeded = () => opening.result.createObjectStore("messages", { keyPath: "key" });
const database = new Promise((resolve, reject) => {
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});
let line = Promise.resolve();

async function stored(method, value) {
  const transaction = (await database).transaction("messages", "readwrite");
  const request = transaction.objectStore("messages")[method](value);
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export const keep = (message) => stored("put", message);
export const discard = (message) => stored("delete", message.key);

export async function kept(address) {
  return (await stored("getAll")).filter((message) => message.address === address).sort((a, b) => a.at - b.at);
}

// Sends the message after those before it. `onNews` hears how it stands, in words.
export function deliver(message, onNews) {
  line = line.then(() => sendUntilAnswered(message, onNews)).catch((error) => onNews(`This browser's storage failed: ${error}`));
}

async function sendUntilAnswered(message, onNews) {
  const body = new FormData();
  body.set("key", message.key);
  body.set("text", message.text);
  for (const file of message.files) body.append("files", file);
  for (;;) {
    const reply = await fetch(message.address, { method: "POST", body, signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
    if (reply?.ok) {
      onNews("Sent.");
      return discard(message);
    }
    const reason = await reasonOf(reply);
    if (reply && reply.status < 500 && ![408, 429].includes(reply.status)) {
      message.refusal = `Not sent. ${reason}`;
      onNews(message.refusal);
      return keep(message);
    }
    onNews(`Not sent yet. ${reason} Trying again…`);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

export async function reasonOf(reply) {
  if (!reply || [502, 504].includes(reply.status)) return "The server is out of reach.";
  if (reply.status === 413) return "It is too large.";
  const { detail } = await reply.json().catch(() => ({}));
  return typeof detail === "string" ? detail : `The server answered with status ${reply.status}.`;
}
