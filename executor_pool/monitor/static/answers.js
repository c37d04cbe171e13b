// Shows what came of a form, for as long as that is the latest word on its row.
//
// The nearest `data-state` sums up what an answer could contradict. Once that has changed again, the answer goes.
const READING_MS = 5000;
const shown = new Map();

function stateOf(form) {
  return `${Boolean(form.closest(".pool-gone"))} ${form.closest("[data-state]")?.dataset.state}`;
}

export function say(form, { message, error }) {
  const output = form.querySelector("output");
  Object.assign(output, { textContent: error ?? message, className: error ? "pool-error" : "", role: error ? "alert" : "status" });
  shown.set(form, { at: Date.now() });
}

document.addEventListener("pool-updated", ({ detail: { askedAt } }) => {
  for (const [form, answer] of shown) {
    if (askedAt < answer.at) continue;
    if (!("state" in answer)) answer.state = stateOf(form);
    answer.isOutdated ||= answer.state !== stateOf(form);
    if (answer.isOutdated && Date.now() - answer.at > READING_MS) {
      say(form, { message: "" });
      shown.delete(form);
    }
  }
});
