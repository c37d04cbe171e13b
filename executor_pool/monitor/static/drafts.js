// Keeps what was typed into a decision's form through Back, Forward and a reload, for as long as the tab is open.
//
// A browser restores fields by their position, which would give one call's typing to another. So the forms turn that off,
// and a draft is stored under its form's `data-draft`, which names the call and its request.
const restored = new WeakSet();
const keyOf = (form) => `pool-draft ${form.dataset.draft}`;
const fieldsOf = (form) => [...form.querySelectorAll("input:not([type=hidden]), textarea")];
const property = (field) => (field.type === "checkbox" ? "checked" : "value");

export function dropDraft(form) {
  sessionStorage.removeItem(keyOf(form));
}

function save(form) {
  const draft = Object.fromEntries(fieldsOf(form).map((field) => [field.name, field[property(field)]]));
  try {
    sessionStorage.setItem(keyOf(form), JSON.stringify(draft));
  } catch {
    // It is too large. An empty box is refused, where the original arguments would run.
    sessionStorage.setItem(keyOf(form), JSON.stringify({ ...draft, arguments: "" }));
  }
}

function restore({ persisted }) {
  for (const form of document.querySelectorAll("form[data-draft]")) {
    if (restored.has(form) && !persisted) continue;
    restored.add(form);
    const draft = JSON.parse(sessionStorage.getItem(keyOf(form))) ?? {};
    for (const field of fieldsOf(form)) if (field.name in draft) field[property(field)] = draft[field.name];
  }
}

document.addEventListener("input", ({ target: { form } }) => form?.dataset.draft && save(form));
document.addEventListener("pool-updated", restore);
addEventListener("pageshow", restore);
restore({});
