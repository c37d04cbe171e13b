// Forms that keep what was typed when they are refused, local times, and pages that refresh themselves.
"use strict";
(() => {
  const REFRESH_MS = 2000;
  const page = document.getElementById("pool");
  let busy = 0; // a press or a request is under way, and its element must stay

  function localize(root) {
    for (const time of root.querySelectorAll("time:not([datetime])")) {
      time.dateTime = time.title = time.textContent;
      const format = "exact" in time.dataset ? "HH:mm:ss.SSS" : "YYYY-MM-DD HH:mm:ss";
      time.textContent = moment(time.dateTime).format(format);
    }
  }

  function complain(form, message) {
    const note = form.querySelector(".pool-error") ?? form.appendChild(document.createElement("p"));
    Object.assign(note, { className: "pool-error", role: "alert", textContent: message });
    note.scrollIntoView({ block: "nearest" });
  }

  async function send(form, button) {
    const target = button.getAttribute("formaction") ?? form.getAttribute("action");
    const reply = await fetch(new URL(target, location.origin), {
      method: "POST",
      headers: { "X-XSRFToken": page.dataset.token },
      body: new URLSearchParams(new FormData(form)),
    });
    if (!reply.headers.get("Content-Type")?.includes("json")) throw new Error(`status ${reply.status}`);
    return reply.json();
  }

  page.addEventListener("submit", async (event) => {
    event.preventDefault();
    const { target: form, submitter: button } = event;
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
    button.disabled = true;
    busy++;
    const answer = await send(form, button).catch((error) => ({
      error: `Flower gave no answer (${error.message}). Reload the page to see whether it was done.`,
    }));
    if (answer.error) {
      complain(form, answer.error);
      button.disabled = false;
      busy--;
      return;
    }
    sessionStorage.setItem("pool-done", answer.message);
    if (answer.location) location.assign(answer.location);
    else location.reload();
  });

  // Enter would press a form's first button, and these decisions cannot be taken back.
  page.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("input")) event.preventDefault();
  });

  // The second click of a double click would land on whatever has taken the first one's place.
  page.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.matches("button")) event.preventDefault();
  });

  page.addEventListener("change", ({ target: box }) => {
    if ("tickAll" in box.dataset) {
      for (const other of box.form.querySelectorAll("[name=id]")) other.checked = box.checked;
    } else if (box.dataset.reveals) {
      const field = document.getElementById(box.dataset.reveals);
      field.hidden = field.disabled = !box.checked;
    }
  });

  function isInUse(region) {
    const selection = getSelection();
    return (
      region.querySelector(":active, input:focus, input:checked, details[open], .pool-error") ||
      [...region.querySelectorAll("input.form-control")].some((input) => input.value) ||
      (!selection.isCollapsed && region.contains(selection.anchorNode))
    );
  }

  async function refresh() {
    const reply = await fetch(location.origin + location.pathname + location.search);
    if (!reply.ok) throw new Error(`status ${reply.status}`);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    const focused = document.activeElement.id;
    for (const region of document.querySelectorAll("[data-live]")) {
      const next = fresh.getElementById(region.id);
      if (!next || busy || isInUse(region)) continue;
      localize(next);
      region.replaceWith(next);
    }
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }

  async function keepFresh() {
    while (document.querySelector("[data-refresh]")) {
      await new Promise((resume) => setTimeout(resume, REFRESH_MS));
      if (document.hidden) continue;
      document.getElementById("pool-stale").hidden = await refresh().then(() => true, () => false);
    }
  }

  const done = sessionStorage.getItem("pool-done");
  sessionStorage.removeItem("pool-done");
  if (done) Object.assign(document.getElementById("pool-done"), { textContent: done, hidden: false });
  localize(page);
  keepFresh();
})();
